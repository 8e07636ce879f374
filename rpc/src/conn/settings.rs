//! The options that clients and servers have in common.

use std::time::Duration;

use super::Side;
use crate::ConfigError;
use crate::wire::{FEATURE_ZSTD, Hello};

const MIB: usize = 1024 * 1024;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) max_message: usize,
    pub(crate) max_calls: usize,
    pub(crate) max_buffered: usize,
    pub(crate) stream_window: usize,
    pub(crate) keepalive: Duration,
    pub(crate) handshake_timeout: Duration,
    pub(crate) compress: bool,
    pub(crate) traced: bool,
    pub(crate) sends_baggage: bool,
}

impl Settings {
    pub(crate) fn new(side: Side) -> Self {
        let (max_buffered, keepalive, handshake_timeout) = match side {
            Side::Client => (256 * MIB, 10, 5),
            Side::Server => (1024 * MIB, 60, 10),
        };
        Settings {
            max_message: 8 * MIB,
            max_calls: 65_536,
            max_buffered,
            stream_window: MIB / 2,
            keepalive: Duration::from_secs(keepalive),
            handshake_timeout: Duration::from_secs(handshake_timeout),
            compress: false,
            traced: true,
            sends_baggage: true,
        }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let size = |size| (1..=1024 * MIB).contains(&size);
        let sizes = "expected 1 byte to 1 GiB";
        ConfigError::unless(size(self.max_message), "max_message_size", sizes)?;
        ConfigError::unless(size(self.stream_window), "stream_window", sizes)?;
        ConfigError::unless(self.max_calls > 0, "max_calls", "expected at least 1")?;
        ConfigError::unless(
            self.max_buffered >= self.max_message,
            "max_buffered",
            "it must hold one message of `max_message_size`; raise it, or lower that",
        )?;
        Settings::check_period(self.keepalive, "keepalive")?;
        Settings::check_period(self.handshake_timeout, "connect_timeout")
    }

    /// Refuses a period that would spin, or overflow a clock.
    pub(crate) fn check_period(period: Duration, option: &'static str) -> Result<(), ConfigError> {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
        ConfigError::unless(allowed.contains(&period), option, "expected 1 ms to 365 days")
    }

    pub(crate) fn hello(&self, side: Side) -> Hello {
        // A server shares its buffer out, so that one connection is slowed before any is refused.
        let share = if side == Side::Server { self.max_buffered / 4 } else { self.max_buffered };
        Hello {
            service: super::peer::shorten(spanwire_trace::service_name()).into(),
            features: if cfg!(feature = "zstd") { FEATURE_ZSTD } else { 0 },
            max_message: self.max_message as u32,
            stream_window: self.stream_window as u32,
            connection_window: share.clamp(1, 1024 * MIB) as u32,
        }
    }
}
