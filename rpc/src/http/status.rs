//! What a response's status, or the lack of a response, means for a span and for the metrics.

use std::any::type_name;
use std::borrow::Cow;
use std::error::Error;
use std::{io, iter};

use http::StatusCode;

use crate::Code;
use crate::conn::Side;

/// Why a span counts as failed.
pub(super) struct Failure {
    /// Its `error.type`, of which there are few.
    pub(super) kind: Cow<'static, str>,
    pub(super) message: Cow<'static, str>,
}

impl Failure {
    pub(super) const PANIC: Failure =
        Failure { kind: Cow::Borrowed("panic"), message: Cow::Borrowed("panicked") };

    /// As in OpenTelemetry, a 4xx is the client's failure and not the server's.
    pub(super) fn of_status(status: StatusCode, side: Side) -> Option<Failure> {
        let first = if side == Side::Server { 500 } else { 400 };
        let message = || format!("{} {}", status.as_str(), status.canonical_reason().unwrap_or(""));
        (status.as_u16() >= first).then(|| Failure {
            kind: status.as_str().to_owned().into(),
            message: message().trim_end().to_owned().into(),
        })
    }

    /// For an error of which only the type is known.
    pub(super) fn of_type<E>(message: &'static str) -> Failure {
        Failure { kind: type_name::<E>().into(), message: message.into() }
    }

    /// Gives the deepest cause, less any URL that it quotes.
    pub(super) fn of_error<E: Error + 'static>(error: &E) -> Failure {
        let causes = || iter::successors(Some(error as &dyn Error), |&error| error.source());
        let io = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
        let cause = causes().last().unwrap_or(error).to_string();
        let words = cause.split(' ').map(|word| if word.contains("://") { "<url>" } else { word });
        Failure {
            kind: io.map_or(type_name::<E>().into(), |io| format!("{:?}", io.kind()).into()),
            message: words.collect::<Vec<_>>().join(" ").into(),
        }
    }
}

/// The code that a status is counted under in the metrics.
pub(super) fn code(status: StatusCode) -> Code {
    match status.as_u16() {
        ..400 => Code::Ok,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 | 410 => Code::NotFound,
        409 => Code::Aborted,
        412 => Code::FailedPrecondition,
        429 => Code::ResourceExhausted,
        400..=499 => Code::InvalidArgument,
        501 => Code::Unimplemented,
        502 | 503 => Code::Unavailable,
        504 => Code::DeadlineExceeded,
        _ => Code::Internal,
    }
}
