//! A store that fails.

use std::sync::Arc;

use spanwire_collector::repository::*;
use spanwire_collector::server::Server;
use spanwire_trace::log::Block;
use spanwire_trace::{Span, Trace, TraceId};

use super::{Collector, grpc, otlp_json, skewed_call};

/// Gives this error for everything, except that a store that is full can tell its usage.
struct Failing(StoreError);

macro_rules! failing {
    ($($method:ident($($argument:ty),*) -> $output:ty;)*) => {
        impl Repository for Failing {
            $(fn $method(&self, $(_: $argument),*) -> Result<$output> {
                Err(self.0.clone())
            })*

            fn usage(&self) -> Result<Usage> {
                if self.0.to_string() == "full" { Ok(Usage::default()) } else { Err(self.0.clone()) }
            }

            fn notes(&self, _: &str, _: u64, _: usize) -> Result<Vec<Note>> {
                self.usage().map(|_| Vec::new())
            }
        }
    };
}

failing! {
    write(&[Span]) -> Written;
    write_blocks(&[Block]) -> Written;
    trace(TraceId) -> Option<Trace>;
    search(&Search) -> Page;
    traces(&Selection) -> Traces<'_>;
    distribution(&Selection, u64) -> Vec<Point>;
    methods(&RollupQuery) -> Vec<Series<Method>>;
    calls(&RollupQuery) -> Vec<Series<Call>>;
    services() -> Vec<String>;
    operations(Option<&str>) -> Vec<Operation>;
    hosts(Option<&str>) -> Vec<String>;
    attribute_keys(&str, usize) -> Vec<String>;
    attribute_values(&str, &str, usize) -> Vec<String>;
    post_notes(&[Note]) -> ();
    id() -> String;
    maintain() -> ();
}

#[test]
fn exporters_are_told_to_try_again_whatever_ails_the_store() {
    for (error, of_reads) in [
        (StoreError::Unavailable("full".into()), 503),
        (StoreError::Unreadable("torn".into()), 500),
    ] {
        let collector = Collector::with(|_| Server::new(Arc::new(Failing(error.clone()))));
        let health = collector.request("/health").send().unwrap().status();
        assert_eq!(health.is_success(), error.to_string() == "full");
        for (path, body) in [("/v1/traces", otlp_json(&skewed_call())), ("/v1/blocks", Vec::new())]
        {
            let reply = collector.post(path, "application/json", body).send().unwrap();
            assert_eq!(reply.status(), 503);
            assert_eq!(reply.headers()["retry-after"], "1");
            assert_eq!(reply.text().unwrap(), format!("{{\"message\":\"{error}\"}}"));
        }
        let refusal = collector.outcome(collector.export(grpc::request(&skewed_call())));
        assert_eq!(refusal, Err(spanwire::Status::unavailable(error.to_string())));
        let get = |path| collector.request(path).send().unwrap();
        let statuses =
            ["/api/v1/search", "/api/v1/export", "/health"].map(|path| get(path).status());
        assert_eq!(statuses, [of_reads, of_reads, 503]);
        assert!(get("/metrics").text().unwrap().contains("refusals_total{code=\"503\"}"));
    }
}
