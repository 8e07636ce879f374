//! One call as a series of attempts: the first, its retries, and a hedge.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use prost::Message;
use spanwire_trace::transport::Ticks;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ClientCall;
use super::balance::Wish;
use super::exchange::{Attempt, Exchange};
use super::reply::Answer;
use super::retry::{self, Verdict};
use super::upload::Upload;
use crate::Status;
use crate::conn::{Failure, Fate, Side};
use crate::message::Encode;
use crate::method::Kind;
use crate::metrics::Timing;
use crate::routing::Redirect;
use crate::wire::{Extras, Pair};

const MAX_REDIRECTS: u32 = 8;
const MAX_MISSES: u32 = 8;

/// What a call sends. It owns this, so that every attempt can send it again.
pub(super) enum Body {
    One(Box<dyn Encode>),
    Many(Box<Upload>),
}

/// Runs a call until it has its reply or, for a stream of replies, until the server has begun.
pub(super) async fn run(
    mut call: ClientCall,
    mut body: Body,
    now: Instant,
    start: Ticks,
) -> Result<Answer, Status> {
    let deadline = call.context.deadline().map(Instant::from_std);
    let mut timing = Timing::new(call.method, Side::Client, start).until(deadline);
    let extras = match extras(&mut call) {
        Ok(extras) => extras,
        Err(status) => return Err(timing.fail(status, &call.context)),
    };
    let shared = &*call.channel.0;
    shared.retries.deposit(now);
    let wish = Wish { key_hash: call.key_hash, ..Wish::default() };
    let mut attempt =
        Attempt { call: &call, extras: &extras, number: 1, hedge: false, wish, now, start };
    loop {
        let mut exchange = Exchange::new(&attempt);
        let outcome = match &mut body {
            Body::One(message) => match exchange.open(&attempt, Some(&**message)).await {
                Ok(()) => match hedge_delay(&attempt) {
                    None => poll_fn(|cx| exchange.poll_answer(cx)).await,
                    Some(delay) => {
                        Box::pin(hedge(&mut exchange, &mut attempt, &**message, delay)).await
                    }
                },
                Err(failure) => Err(failure),
            },
            Body::Many(upload) => Box::pin(upload.attempt(&mut exchange, &attempt)).await,
        };
        let Err(failure) = outcome else {
            return Ok(Answer::new(exchange, timing));
        };
        let repeatable = !matches!(&body, Body::Many(upload) if !upload.is_repeatable());
        if !repeatable || !Box::pin(retry(&mut attempt, &mut exchange, &failure)).await {
            exchange.end(Some(&failure.status), false);
            return Err(timing.fail(failure.status, &call.context));
        }
    }
}

/// The parts of the request's header that every attempt shares.
#[inline]
fn extras(call: &mut ClientCall) -> Result<Vec<u8>, Status> {
    let mut baggage = call.context.outgoing_baggage().peekable();
    let trace_state = call.context.trace_state();
    if call.metadata.is_empty()
        && baggage.peek().is_none()
        && trace_state.is_empty()
        && call.key_hash.is_none()
    {
        return Ok(Vec::new());
    }
    call.metadata.check()?;
    let extras = Extras {
        metadata: std::mem::take(&mut call.metadata.0),
        baggage: baggage
            .map(|(key, value)| Pair { key: key.into(), value: value.into(), trailer: false })
            .collect(),
        trace_state: trace_state.into(),
        key_hash: call.key_hash,
        generation: 0,
    };
    Ok(extras.encode_to_vec())
}

/// If the failure may be retried, ends the attempt, waits, and makes `attempt` the next one.
async fn retry(attempt: &mut Attempt<'_>, exchange: &mut Exchange, failure: &Failure) -> bool {
    let (call, now) = (attempt.call, Instant::now());
    let shared = &*call.channel.0;
    let failed = exchange.address().cloned();
    if let Fate::Refused { redirect: Some(redirect) } = &failure.fate {
        return follow(attempt, exchange, **redirect).await;
    }
    // Connections retire as a matter of course, so this is no failure, and spends no attempt.
    if failure.fate == Fate::Missed && attempt.wish.misses < MAX_MISSES {
        exchange.annotate(format_args!("sent again: the connection was closing"));
        exchange.end(Some(&Status::cancelled("")), false);
        attempt.advance(false);
        attempt.wish.misses += 1;
        return true;
    }
    let case = retry::Case {
        failure,
        idempotent: call.idempotent,
        attempts: attempt.number - attempt.wish.redirects - attempt.wish.misses,
        max_attempts: shared.max_attempts,
        other_servers: shared.pool.has_other_than(failed.as_ref()),
        time_left: attempt.deadline().map(|deadline| deadline.saturating_duration_since(now)),
    };
    let pause = match retry::judge(&case, &shared.retries, now) {
        Verdict::After(pause) => pause,
        Verdict::Final => return false,
        Verdict::Denied(why) => {
            exchange.annotate(format_args!("not retried: {why}"));
            return false;
        }
    };
    exchange.annotate(format_args!("retrying in {} ms", pause.as_millis()));
    exchange.end(Some(&failure.status), false);
    if !pause.is_zero() {
        sleep(pause).await;
    }
    call.method.stats(Side::Client).count_retry();
    attempt.advance(false);
    attempt.wish.avoid = failed;
    attempt.wish.prefer = None;
    true
}

/// As `retry`, for a redirect. That adds no work to servers, so it has a limit but no budget.
async fn follow(attempt: &mut Attempt<'_>, exchange: &mut Exchange, redirect: Redirect) -> bool {
    let (Redirect { to, generation }, before) = (redirect, attempt.wish.redirects);
    if before >= MAX_REDIRECTS {
        exchange.annotate(format_args!("not followed: redirected {MAX_REDIRECTS} times already"));
        return false;
    }
    exchange.annotate(format_args!("redirected to {to}"));
    attempt.wish.avoid = exchange.address().cloned();
    exchange.end(Some(&Status::redirect(to, generation)), false);
    // Servers that pass a call back and forth need time to agree.
    if before > 1 {
        let pause = Instant::now() + Duration::from_millis(1 << before);
        sleep_until(attempt.deadline().map_or(pause, |deadline| deadline.min(pause))).await;
    }
    attempt.advance(false);
    let wish = &mut attempt.wish;
    (wish.prefer, wish.generation, wish.redirects) = (Some(to.into()), generation, before + 1);
    true
}

#[inline]
fn hedge_delay(attempt: &Attempt<'_>) -> Option<Duration> {
    let call = attempt.call;
    let (hedge, budget) = call.channel.0.hedge.as_ref()?;
    let allowed = call.idempotent && call.method.kind == Kind::Unary;
    if !allowed || attempt.number > 1 || call.channel.0.max_attempts < 2 {
        return None;
    }
    budget.deposit(attempt.now);
    hedge.delay(call.method.stats(Side::Client))
}

/// Waits for `first`, and races a second attempt against it after `delay`. Leaves the attempt that
/// decides the call in `first`, and cancels the other.
async fn hedge(
    first: &mut Exchange,
    attempt: &mut Attempt<'_>,
    message: &dyn Encode,
    delay: Duration,
) -> Result<(), Failure> {
    if let Ok(outcome) = timeout(delay, poll_fn(|cx| first.poll_answer(cx))).await {
        return outcome;
    }
    let call = attempt.call;
    if !call
        .channel
        .0
        .hedge
        .as_ref()
        .is_some_and(|(_, budget)| budget.withdraw(1.0, Instant::now()))
    {
        first.annotate(format_args!("not hedged: the budget for hedges is spent"));
        return poll_fn(|cx| first.poll_answer(cx)).await;
    }
    call.method.stats(Side::Client).count_hedge();
    attempt.advance(true);
    attempt.wish.avoid = first.address().cloned();
    let mut second = Exchange::new(attempt);
    let (second_is_done, outcome) = {
        let mut hedged = pin!(async {
            second.open(attempt, Some(message)).await?;
            poll_fn(|cx| second.poll_answer(cx)).await
        });
        let (second_is_done, outcome) = poll_fn(|cx| match first.poll_answer(cx) {
            Poll::Ready(outcome) => Poll::Ready((false, outcome)),
            Poll::Pending => hedged.as_mut().poll(cx).map(|outcome| (true, outcome)),
        })
        .await;
        match outcome {
            Err(failure) if !second_is_done && retry::is_transient(&failure) => {
                first.end(Some(&failure.status), false);
                (true, hedged.await)
            }
            outcome => (second_is_done, outcome),
        }
    };
    if second_is_done {
        if let Err(failure) = &outcome
            && !first.has_ended()
            && (retry::is_transient(failure) || failure.fate == Fate::Stopped)
        {
            second.end(Some(&failure.status), false);
            return poll_fn(|cx| first.poll_answer(cx)).await;
        }
        std::mem::swap(first, &mut second);
    }
    second.annotate(format_args!("cancelled: the other attempt answered first"));
    outcome
}
