//! What a server learns of a call as it starts, on either wire.

use std::time::Duration;

use prost::Message;
use spanwire_trace::Context;

use crate::wire::{Extras, Open};
use crate::{ConnectionError, Metadata};

/// The hash of a call's key, and the generation by which its client routed it.
pub(crate) type Key = Option<(u64, u64)>;

/// A call's header.
pub(crate) trait Opening {
    /// The method, as `package.Service/Method`.
    fn method(&self) -> &[u8];

    fn timeout(&self) -> Option<Duration>;

    /// How much memory the call will hold on its account.
    fn size(&self) -> usize;

    /// Continues the caller's trace from `base`, and gives the call's metadata and key.
    fn unpack(
        self,
        base: &Context,
        method: &str,
    ) -> Result<(Context, Metadata, Key), ConnectionError>;
}

impl Opening for Open<'_> {
    #[inline]
    fn method(&self) -> &[u8] {
        self.method
    }

    #[inline]
    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    #[inline]
    fn size(&self) -> usize {
        self.extras.len()
    }

    #[inline]
    fn unpack(
        self,
        base: &Context,
        method: &str,
    ) -> Result<(Context, Metadata, Key), ConnectionError> {
        let context = base.remote(self.trace, method);
        match self.extras {
            [] => Ok((context, Metadata::new(), None)),
            extras => unpack(extras, context),
        }
    }
}

/// Puts a header's rarer parts into the call's context, and returns its metadata and key.
#[cold]
fn unpack(
    extras: &[u8],
    mut context: Context,
) -> Result<(Context, Metadata, Key), ConnectionError> {
    let extras = Extras::decode(extras).map_err(|_| ConnectionError::Malformed("OPEN frame"))?;
    let items = extras.baggage.iter();
    let items = items.filter_map(|item| Some((&item.key, str::from_utf8(&item.value).ok()?)));
    context = context.with_remote_baggage(items);
    if !extras.trace_state.is_empty() {
        context = context.with_trace_state(&extras.trace_state);
    }
    Ok((context, Metadata(extras.metadata), extras.key_hash.map(|hash| (hash, extras.generation))))
}
