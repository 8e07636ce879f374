//! The signals that stop a server: SIGTERM and Ctrl-C.

use std::io;

/// Public only for the `spanwire` command.
#[derive(Debug)]
pub struct Signals {
    #[cfg(unix)]
    both: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    both: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlShutdown),
}

impl Signals {
    /// Starts to catch them.
    #[cfg(unix)]
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Signals { both: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    /// Starts to catch them.
    #[cfg(windows)]
    pub fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        Ok(Signals { both: (ctrl_c()?, ctrl_shutdown()?) })
    }

    /// Waits for either.
    pub async fn next(&mut self) {
        let (interrupt, terminate) = &mut self.both;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
