//! What is recorded of fields.

use std::fmt::{Debug, Formatter};

use tracing::field::Empty;

use super::*;

#[instrument(ret, fields(user.id = user, user.admin = true, login.risk = 0.5, login.method = Empty))]
fn log_in(user: u64, password: &str) -> String {
    tracing::Span::current().record("login.method", "password").record("password", password);
    "a token".into()
}

fn attributes(span: &Span) -> Vec<String> {
    span.attributes.iter().map(|(key, value)| format!("{key}={value:?}")).collect()
}

#[tokio::test]
async fn arguments_and_results_are_not_recorded_and_dotted_fields_are() {
    let (test, _bridge) = begin_bridged();
    log_in(7, "secret");
    let span = named(&test, "log_in").await;
    assert_eq!(
        attributes(&span),
        [
            "user.id=Int(7)",
            "user.admin=Bool(true)",
            "login.risk=Float(0.5)",
            "login.method=Str(\"password\")"
        ]
    );
    assert_eq!(span.events, []);
}

#[tokio::test]
async fn other_fields_are_recorded_by_name() {
    let layer = Builder::new().record_fields(|name| ["user", "return"].contains(&name)).build();
    let (test, _bridge) = (begin(), install(registry().with(layer)));
    log_in(7, "secret");
    let span = named(&test, "log_in").await;
    assert_eq!(["user", "password"].map(|key| attribute(&span, key)), ["7", "-"]);
    assert_eq!(events(&span), ["return=\"a token\""]);
}

#[tokio::test]
async fn tracing_opentelemetrys_special_fields_keep_their_meaning() {
    let (test, _bridge) = begin_bridged();
    let span = info_span!(
        "query",
        otel.name = "SELECT carts",
        otel.kind = "CLIENT",
        otel.status_description = Empty
    );
    span.record("otel.status_description", "locked");
    drop((span, info_span!("other", otel.status_code = "ERROR")));
    assert_eq!(test.tree().await, "client SELECT carts error: locked\ninternal other error: ");
    assert!(
        test.spans().await.iter().all(|span| span.attributes.is_empty() && span.events.is_empty())
    );
}

/// Counts how often it is formatted, and panics if it cannot write.
struct Long(Count);

impl Debug for Long {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        self.0.add();
        (0..10_000).for_each(|_| f.write_str("é").unwrap());
        Ok(())
    }
}

#[tokio::test]
async fn text_is_cut_and_is_made_only_if_it_is_recorded() {
    let (test, _bridge) = begin_bridged();
    let long = Long(Count::new());
    let work =
        || info_span!("work", argument = ?long, a.value = ?long).in_scope(|| info!(?long, "made"));
    unsampled().scope(work);
    assert_eq!(long.0.get(), 0);
    work();
    assert_eq!(long.0.get(), 2);
    let span = named(&test, "work").await;
    assert_eq!(attribute(&span, "a.value"), "é".repeat(510) + "…");
    assert_eq!(events(&span), [format!("made long={}…", "é".repeat(505))]);
}

#[tokio::test]
async fn a_value_that_traces_while_it_is_formatted_neither_recurses_nor_deadlocks() {
    struct Chatty(tracing::Span);

    impl Debug for Chatty {
        fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
            self.0.record("a.value", tracing::field::debug(self));
            trace::annotate("formatting");
            f.write_str("chatty")
        }
    }

    let (test, _bridge) = begin_bridged();
    let chatty = Chatty(info_span!("work", a.value = Empty));
    chatty.0.in_scope(|| {
        chatty.0.record("a.value", tracing::field::debug(&chatty));
        info!(?chatty);
    });
    drop(chatty);
    let span = named(&test, "work").await;
    assert_eq!(attribute(&span, "a.value"), "chatty");
    assert_eq!(events(&span), ["formatting", "formatting", "chatty=chatty"]);
}
