//! A real server or client, against a peer that follows a fuzzer's script.
//!
//! Time is tokio's paused clock, so waiting costs nothing.

mod client;
mod echo;
mod grpc;
mod native;
mod server;

use std::panic;
use std::sync::Once;
use std::time::Duration;

use arbitrary::Arbitrary;
use spanwire_trace::TestRecorder;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};

pub use self::client::against_client;
use self::echo::{NAMES, payload};
pub use self::grpc::Grpc;
pub use self::native::Native;
pub use self::server::against_server;

const MAX_MESSAGE: usize = 48 << 10;
const MAX_BUFFERED: usize = 192 << 10;
/// Longer than any timer of the product.
const AGES: Duration = Duration::from_secs(86_400);

/// A frame or a few that a peer may send.
pub trait Protocol: Send + Sync + 'static {
    const GRPC: bool;

    fn preface(hello: &Hello) -> Vec<u8>;

    /// It counts the streams that it has `opened`.
    fn bytes(&self, opened: &mut u8) -> Vec<u8>;

    /// Checks all that spanwire sent on a connection.
    fn check(heard: &[u8]);
}

#[derive(Debug, Clone, Arbitrary)]
pub struct Script<P> {
    /// How many bytes the pipe holds, as a power of 4, which decides where reads are cut.
    pipe: u8,
    /// Without one, the steps start where the preface should be.
    hello: Option<Hello>,
    /// Whether the peer reads what it is sent.
    listens: bool,
    /// Whether it then falls silent, in place of closing the connection.
    lingers: bool,
    steps: Vec<Step<P>>,
}

/// Its limits are powers of 2.
#[derive(Debug, Clone, Arbitrary)]
pub struct Hello {
    features: u8,
    limits: [u8; 3],
}

#[derive(Debug, Clone, Arbitrary)]
enum Step<P> {
    Send(P),
    /// The same, and it may cross what the other end does meanwhile.
    SendAndYield(P),
    Bytes(Vec<u8>),
    Wait {
        power: u8,
    },
}

impl<P: Protocol> Script<P> {
    fn pipe(&self) -> (DuplexStream, DuplexStream) {
        tokio::io::duplex(64 << (2 * (self.pipe % 6)))
    }

    /// Plays the script, and checks what the other end sent.
    async fn play(&self, io: DuplexStream) {
        let ((mut input, mut output), mut heard) = (tokio::io::split(io), Vec::new());
        let speak = async {
            output.write_all(&self.hello.as_ref().map_or_default(P::preface)).await?;
            let mut opened = 0;
            for step in self.steps.iter().take(48) {
                match step {
                    Step::Wait { power } => sleep(Duration::from_millis(1 << (power % 19))).await,
                    Step::Bytes(bytes) => output.write_all(bytes).await?,
                    Step::Send(frames) => output.write_all(&frames.bytes(&mut opened)).await?,
                    Step::SendAndYield(frames) => {
                        output.write_all(&frames.bytes(&mut opened)).await?;
                        tokio::task::yield_now().await;
                    }
                }
            }
            if self.lingers {
                sleep(AGES).await;
                return Ok(());
            }
            output.shutdown().await
        };
        let listen = async {
            if self.listens {
                input.read_to_end(&mut heard).await.unwrap();
            }
        };
        let both = timeout(AGES * 2, async { tokio::join!(speak, listen) }).await;
        assert!(both.is_ok(), "the other end never closed the connection");
        P::check(&heard);
    }
}

/// `h2` has a debug assertion that a dropped connection counts no streams, which a peer can make
/// false: <https://github.com/hyperium/h2/issues/907>. It ends only that connection's task.
fn overlook_h2s_count_of_streams() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str() != Some("assertion failed: !self.has_streams()") {
            abort(panic);
        }
    }));
}

/// Runs a conversation, which must stay within its buffers' limits and leave no call or task.
fn converse(conversation: impl Future<Output = ()>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(overlook_h2s_count_of_streams);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _spans = TestRecorder::start();
    // Most of this is for the script's own copies of what it sends and hears.
    crate::within_memory(16 << 20, || {
        runtime.block_on(async {
            timeout(AGES * 9, conversation).await.expect("a call never ended");
            sleep(AGES).await;
        });
    });
    assert_eq!(spanwire::metrics::calls_in_flight().len(), 0);
    assert_eq!(runtime.metrics().num_alive_tasks(), 0);
}
