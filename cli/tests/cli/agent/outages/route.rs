//! A collector that is hidden for a while by what stands in front of it.

use crate::agent::endpoint::{Answer, Endpoint};
use crate::agent::host::{Host, happens};

const STORED: Answer =
    (200, "content-type: application/json\r\n", br#"{"spans": 0, "repository": "first"}"#);

/// Taken for a plain OTLP endpoint, it would get every log again, and all that sampling leaves out.
#[test]
fn a_collector_that_loses_its_route_or_token_for_a_while_is_still_a_collector() {
    let (host, mut requests) = (Host::new(), 0);
    let balancer = Endpoint::new(move |_| {
        requests += 1;
        match requests {
            2 | 3 => (404, "", b""),
            4 => (401, "", b""),
            _ => STORED,
        }
    });
    host.record(5);
    let agent = host.agent(&balancer.url, &[]);
    let has_blocks =
        || balancer.requests().iter().any(|it| it.status == 200 && !it.body.is_empty());
    assert!(happens(has_blocks));
    let (succeeded, said) = agent.terminate();
    assert!(succeeded && said.ends_with(" 5 shipped\n") && balancer.exports().is_empty(), "{said}");
}
