//! Seeded mixtures of everything at once. Every reply is checked, and nothing may stay in flight.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use spanwire::Hedge;

use crate::support::*;

const LARGEST: usize = 600 * KIB;

/// Mostly small, and never the same twice.
fn payload(rng: &mut SmallRng, pool: &Note) -> Note {
    let most = *[0, 64, 64, 64, 2 * KIB, 2 * KIB, 40 * KIB, LARGEST].choose(rng).unwrap();
    let (start, size) = (rng.random_range(0..251), rng.random_range(0..=most));
    Note { n: rng.random_range(0..8), data: pool.data.slice(start..start + size), ..note(0) }
}

/// Checks that the replies are the expected ones, or the start of them and then an error.
async fn check(mut replies: Streaming<Note>, expected: Vec<Note>) -> Result<(), Status> {
    for expected in expected {
        assert!(replies.recv().await? == Some(expected), "a wrong reply, or an early clean end");
    }
    assert!(replies.recv().await?.is_none(), "a reply too many");
    Ok(())
}

async fn one_call(client: &LabClient, rng: &mut SmallRng, pool: &Note) {
    let (kind, ending) = (rng.random_range(0..6), rng.random_range(0..5));
    let limit = Duration::from_micros(rng.random_range(0..4000));
    let timeout = if ending == 0 { limit } else { HOUR };
    let request = payload(rng, pool);
    let requests = Vec::from_iter((0..request.n).map(|_| payload(rng, pool)));
    let upload = stream::iter(requests.clone());
    let call = async {
        match kind {
            0 | 1 => assert!(
                client.one(request.clone()).timeout(timeout).wait_for_ready().await? == request
            ),
            2 => assert!(
                client.get(request.clone()).timeout(timeout).wait_for_ready().await? == request
            ),
            3 => {
                let expected = (0..request.n).map(|n| Note { n, ..request.clone() }).collect();
                check(
                    client.down(request.clone()).timeout(timeout).wait_for_ready().await?,
                    expected,
                )
                .await?;
            }
            4 => {
                let sum = requests.iter().map(|note| note.n + note.data.len() as u64).sum();
                assert_eq!(client.up(upload).timeout(timeout).wait_for_ready().await?, note(sum));
            }
            _ => {
                check(client.both(upload).timeout(timeout).wait_for_ready().await?, requests)
                    .await?
            }
        }
        Ok(())
    };
    match ending {
        0 => {
            // A server may also see that the call would not start in time.
            let allowed = [Code::Ok, Code::DeadlineExceeded, Code::ResourceExhausted];
            let result = call.await;
            assert!(allowed.contains(&code(result.clone())), "{result:?}");
        }
        1 => tokio::time::timeout(limit, call).await.unwrap_or(Ok(())).unwrap(),
        _ => call.await.unwrap(),
    }
}

async fn stress(seed: u64) {
    let (test, mut rng) = (begin(), SmallRng::seed_from_u64(seed));
    let mut window = || *[1, 100, 40 * KIB, 512 * KIB].choose(&mut rng).unwrap();
    let handlers = lab().on_one(async |request| {
        match request.n {
            0 => sleep(MS).await,
            1 => tokio::task::yield_now().await,
            _ => {}
        }
        Ok(request)
    });
    let age = if seed % 4 == 3 { MS * 40 } else { HOUR };
    let server = server(handlers).stream_window(window()).max_connection_age(age);
    #[cfg(feature = "zstd")]
    let server = if seed % 3 == 2 { server.compress() } else { server };
    let (served, mut faults) = start_watched(server).await;
    let channel = served.channel().stream_window(window()).hedge(Hedge::After(MS * 2));
    let channel = channel.max_message_size(MIB).max_buffered(32 * MIB);
    let (client, pool): (LabClient, _) = (channel.connect().unwrap(), sized(LARGEST + KIB));
    leaving_nothing(async {
        let callers = (0..12).map(|_| {
            let (client, pool, mut rng) =
                (client.clone(), pool.clone(), SmallRng::from_rng(&mut rng));
            spanwire::spawn(async move {
                for _ in 0..25 {
                    one_call(&client, &mut rng, &pool).await;
                }
            })
        });
        for result in join_all(callers).await {
            assert!(result.is_ok(), "seed {seed}");
        }
    })
    .await;
    served.stop().await;
    assert_eq!(faults.recv().await, None, "seed {seed}");
    let spans = trace::Trace::new(test.spans().await);
    assert_eq!(spans.walk().filter(|(depth, _)| *depth == 0).count(), 1, "seed {seed}");
}

#[tokio::test]
async fn on_one_thread() {
    for seed in 0..4 {
        stress(seed).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_four_threads() {
    for seed in 4..8 {
        stress(seed).await;
    }
}
