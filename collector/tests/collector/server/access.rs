//! Who is let in.

use serde_json::json;
use spanwire_collector::server::{ListenError, Server, Token};

use super::{Collector, answer};

const READS: [&str; 5] = ["/api/v1/search", "/api/services", "/api/v3/services", "/metrics", "/x"];

#[test]
fn with_no_token_only_loopback_names_are_answered() {
    let collector = Collector::start();
    let status = |host: &str| answer(collector.request("/api/v1/services").header("host", host)).0;
    for host in ["localhost", "LOCALHOST:4318", "127.0.0.1:9", "127.0.0.2", "[::1]:4318"] {
        assert_eq!(status(host), 200, "{host}");
    }
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com", "0.0.0.0", ""] {
        assert_eq!(status(host), 403, "{host}");
    }
}

#[test]
fn with_no_token_pages_of_other_sites_are_refused() {
    let collector = Collector::start();
    let from = |origin: &str| {
        answer(collector.post("/v1/traces", "application/json", "{}").header("origin", origin))
    };
    assert_eq!(from(&format!("http://{}", collector.address)), (200, json!({})));
    for origin in ["https://example.com", "http://127.0.0.1:1", "null"] {
        let message = format!("pages from {origin:?} may not use this collector");
        assert_eq!(from(origin), (403, json!({"message": message})));
    }
}

#[test]
fn a_token_guards_everything_but_the_health_check() {
    let collector =
        Collector::with(|store| Server::new(store).token("s3cret\r\n".parse().unwrap()));
    let statuses = |credentials: Option<&str>| {
        let writes =
            ["/v1/traces", "/v1/blocks"].map(|to| collector.post(to, "application/json", ""));
        let requests = READS.map(|path| collector.request(path)).into_iter().chain(writes);
        let requests = requests.map(|request| request.header("host", "traces.example.com"));
        let requests =
            requests.map(|r| credentials.iter().fold(r, |r, c| r.header("authorization", *c)));
        requests.map(|request| request.send().unwrap().status().as_u16()).collect::<Vec<_>>()
    };
    for wrong in [None, Some("Bearer s3cre"), Some("Bearer s3cret!"), Some("Basic s3cret")] {
        assert_eq!(statuses(wrong), [401; 7], "{wrong:?}");
    }
    assert_eq!(statuses(Some("bearer s3cret")), [200, 200, 200, 200, 404, 400, 200]);
    assert_eq!(collector.get("/health"), json!({"status": "ok"}));
    assert_eq!(
        collector.request("/metrics").send().unwrap().headers()["www-authenticate"],
        "Bearer"
    );
}

#[test]
fn a_token_is_one_word_and_is_never_printed() {
    assert!(["", " \n", "two words", "é"].iter().all(|text| text.parse::<Token>().is_err()));
    let token: Token = "\u{feff}abc\n".parse().unwrap();
    assert_eq!((token.expose(), &*format!("{token:?}")), ("abc", "Token(..)"));
}

#[test]
fn other_addresses_need_a_token() {
    let collector = Collector::start();
    for address in ["0.0.0.0:0", "[::]:0"] {
        let bound = collector._runtime.block_on(Server::new(collector.store.clone()).bind(address));
        std::assert_matches!(bound.err(), Some(ListenError::NeedsToken(_)), "{address}");
    }
}
