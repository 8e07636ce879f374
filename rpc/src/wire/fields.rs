//! The protobuf parts of the wire. Peers skip fields that they do not know, so these can grow.

use prost::Message;
use prost_types::Any;

use crate::error::Size;
use crate::routing::Redirect;
use crate::{Code, Status};

/// The sender of a [`Hello`] can read messages that are compressed with zstd.
pub(crate) const FEATURE_ZSTD: u64 = 1;
/// The server has used over half of its connections, and wants none that a client can do without.
pub(crate) const FEATURE_CROWDED: u64 = 2;

/// Longer status messages are cut.
const MAX_STATUS_MESSAGE: usize = 8 * 1024;
const MAX_STATUS_DETAILS: usize = 32 * 1024;

/// What each end says of itself in its preface.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Hello {
    #[prost(string, tag = "1")]
    pub(crate) service: String,
    #[prost(uint64, tag = "2")]
    pub(crate) features: u64,
    #[prost(uint32, tag = "3")]
    pub(crate) max_message: u32,
    #[prost(uint32, tag = "4")]
    pub(crate) stream_window: u32,
    #[prost(uint32, tag = "5")]
    pub(crate) connection_window: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Pair {
    #[prost(string, tag = "1")]
    pub(crate) key: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) value: Vec<u8>,
    /// In a reply, whether it belongs to the end of the call.
    #[prost(bool, tag = "3")]
    pub(crate) trailer: bool,
}

/// The body of a `METADATA` frame.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Pairs {
    #[prost(message, repeated, tag = "1")]
    pub(crate) pairs: Vec<Pair>,
}

/// The parts of an `OPEN` frame that most calls leave out.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Extras {
    #[prost(message, repeated, tag = "1")]
    pub(crate) metadata: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) baggage: Vec<Pair>,
    #[prost(string, tag = "3")]
    pub(crate) trace_state: String,
    #[prost(fixed64, optional, tag = "4")]
    pub(crate) key_hash: Option<u64>,
    #[prost(uint64, tag = "5")]
    pub(crate) generation: u64,
}

/// The body of an `END` or `CANCEL` frame.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct End {
    #[prost(uint32, tag = "1")]
    pub(crate) code: u32,
    #[prost(string, tag = "2")]
    pub(crate) message: String,
    #[prost(message, repeated, tag = "3")]
    pub(crate) details: Vec<Any>,
    #[prost(bool, tag = "4")]
    pub(crate) not_run: bool,
    #[prost(string, tag = "5")]
    pub(crate) redirect: String,
    /// What the server knew when it chose `redirect`.
    #[prost(uint64, tag = "6")]
    pub(crate) generation: u64,
}

impl End {
    /// The status, cut down to fit in a frame.
    pub(crate) fn of(status: &Status) -> Self {
        let message = status.message();
        let mut end = End {
            code: status.code() as u32,
            message: message[..message.floor_char_boundary(MAX_STATUS_MESSAGE)].into(),
            ..End::default()
        };
        if let Some(Redirect { to, generation }) = status.redirected() {
            (end.not_run, end.redirect, end.generation) = (true, to.to_string(), generation);
        }
        let size = status.details().iter().map(|detail| detail.encoded_len() + 4).sum();
        if size <= MAX_STATUS_DETAILS {
            end.details = status.details().to_vec();
        } else {
            let (size, limit) = (Size(size), Size(MAX_STATUS_DETAILS));
            end.message += &format!(" (details of {size} exceed the {limit} limit: left out)");
        }
        end
    }

    pub(crate) fn into_status(self) -> Status {
        Status::new(Code::from_number(self.code), self.message).with_details(self.details)
    }
}

/// The body of a `GOAWAY` frame.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct GoAway {
    /// Set when the sender is closing: streams after this one have not run, and never will.
    #[prost(uint32, optional, tag = "1")]
    pub(crate) last_stream: Option<u32>,
    #[prost(string, tag = "2")]
    pub(crate) reason: String,
}
