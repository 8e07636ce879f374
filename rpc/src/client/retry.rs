//! Which failures are tried again, and when.

use std::time::Duration;

use tokio::time::Instant;

use super::backoff::jitter;
use super::budget::Budget;
use crate::Code;
use crate::conn::{Failure, Fate};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// With this reply metadata, a server sets the pause. Anything but a number forbids the retry.
const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// Retries add at most a fifth to a channel's calls, beyond a reserve for quiet channels.
pub(super) fn budget() -> Budget {
    Budget::new(0.2, 100.0)
}

/// A failed attempt, and what bears on trying again.
pub(super) struct Case<'a> {
    pub(super) failure: &'a Failure,
    pub(super) idempotent: bool,
    pub(super) attempts: u32,
    pub(super) max_attempts: u32,
    pub(super) other_servers: bool,
    pub(super) time_left: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    After(Duration),
    /// Another attempt would not help.
    Final,
    /// Another attempt might help, but is not allowed, for this reason.
    Denied(&'static str),
}

/// Whether the failure says more about one server than about the call.
pub(super) fn is_transient(failure: &Failure) -> bool {
    match failure.fate {
        Fate::Unsent | Fate::Missed | Fate::Refused { .. } | Fate::Lost => true,
        Fate::Answered => failure.status.code() == Code::Unavailable,
        Fate::Stopped => false,
    }
}

pub(super) fn judge(case: &Case<'_>, budget: &Budget, now: Instant) -> Verdict {
    let fate = &case.failure.fate;
    if !is_transient(case.failure) || (*fate == Fate::Answered && !case.idempotent) {
        return Verdict::Final;
    }
    if *fate == Fate::Lost && !case.idempotent {
        return Verdict::Denied("it may have run, and it is not idempotent");
    }
    if case.attempts >= case.max_attempts {
        return Verdict::Denied("no attempts are left");
    }
    let pause = if let Some(asked) = case.failure.status.metadata().get(PUSHBACK) {
        let Ok(millis) = asked.parse() else { return Verdict::Denied("the server asked for none") };
        Duration::from_millis(millis)
    } else if case.other_servers || matches!(fate, Fate::Unsent | Fate::Lost) {
        // After a broken connection, the pool does the waiting.
        Duration::ZERO
    } else {
        jitter(
            FIRST_PAUSE.saturating_mul(4u32.saturating_pow(case.attempts - 1)).min(LONGEST_PAUSE),
        )
    };
    if case.time_left.is_some_and(|left| left <= pause) {
        return Verdict::Denied("the deadline is too near");
    }
    // The budget bounds added load. A call that never left adds none, and those on a broken
    // connection all fail at once, through no fault of the servers that remain.
    let cost = match fate {
        Fate::Unsent => 0.0,
        Fate::Lost => 0.2,
        _ => 1.0,
    };
    if cost > 0.0 && !budget.withdraw(cost, now) {
        return Verdict::Denied("the budget for retries is spent");
    }
    Verdict::After(pause)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Status;

    fn verdict(fate: Fate, code: Code, change: impl FnOnce(&mut Case<'_>)) -> Verdict {
        let failure = Failure { status: Status::new(code, ""), fate };
        let mut case = Case {
            failure: &failure,
            idempotent: false,
            attempts: 1,
            max_attempts: 3,
            other_servers: true,
            time_left: None,
        };
        change(&mut case);
        judge(&case, &budget(), Instant::now())
    }

    const AT_ONCE: Verdict = Verdict::After(Duration::ZERO);
    const REFUSED: Fate = Fate::Refused { redirect: None };

    #[test]
    fn only_a_call_that_did_not_run_is_retried_by_default() {
        assert_eq!(verdict(Fate::Unsent, Code::Unavailable, |_| ()), AT_ONCE);
        assert_eq!(verdict(REFUSED, Code::ResourceExhausted, |_| ()), AT_ONCE);
        assert_eq!(verdict(Fate::Answered, Code::Unavailable, |_| ()), Verdict::Final);
        assert_eq!(
            verdict(Fate::Lost, Code::Unavailable, |_| ()),
            Verdict::Denied("it may have run, and it is not idempotent")
        );
    }

    #[test]
    fn an_idempotent_call_is_retried_when_the_fault_may_pass() {
        let idempotent = |case: &mut Case<'_>| case.idempotent = true;
        assert_eq!(verdict(Fate::Lost, Code::Unavailable, idempotent), AT_ONCE);
        assert_eq!(verdict(Fate::Answered, Code::Unavailable, idempotent), AT_ONCE);
        assert_eq!(verdict(Fate::Answered, Code::NotFound, idempotent), Verdict::Final);
        assert_eq!(verdict(Fate::Stopped, Code::Unavailable, idempotent), Verdict::Final);
    }

    #[test]
    fn the_same_server_gets_a_pause_that_must_fit_the_deadline() {
        let alone = verdict(REFUSED, Code::ResourceExhausted, |case| case.other_servers = false);
        std::assert_matches!(alone, Verdict::After(pause) if pause >= FIRST_PAUSE / 2);
        let hurried = verdict(REFUSED, Code::ResourceExhausted, |case| {
            (case.other_servers, case.time_left) = (false, Some(FIRST_PAUSE / 4));
        });
        assert_eq!(hurried, Verdict::Denied("the deadline is too near"));
        let spent = verdict(Fate::Unsent, Code::Unavailable, |case| case.attempts = 3);
        assert_eq!(spent, Verdict::Denied("no attempts are left"));
    }
}
