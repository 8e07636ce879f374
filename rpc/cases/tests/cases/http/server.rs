//! Requests that are served.

use axum::extract::Path;
use axum::http::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tower::{Layer, ServiceExt, service_fn};

use super::*;

async fn status(Path(code): Path<u16>) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}

async fn explode() {
    std::panic::resume_unwind(Box::new(()))
}

#[tokio::test]
async fn a_request_is_named_by_its_route_and_is_the_parent_of_its_handlers_calls() {
    let test = begin();
    let lab: LabClient = spanwire::local(numbered(7));
    let order = async move |_: String| lab.one(note(0)).await.unwrap().n.to_string();
    let orders = Router::new().route("/{id}", any(order));
    let url = host(Router::new().nest("/orders", orders).layer(ServerLayer::new())).await;

    let request = browser().post(url + "/orders/secret?token=secret").bearer_auth("secret");
    assert_eq!(request.body("secret").send().await.unwrap().text().await.unwrap(), "7");
    assert_eq!(
        test.tree().await,
        "\
server POST /orders/{id}
  client lab.Lab/One
    server lab.Lab/One"
    );
    assert_eq!(
        attributes(&test.spans().await[0]),
        "\
http.request.body.size=6
http.request.method=POST
http.response.body.size=1
http.response.status_code=200
http.route=/orders/{id}
network.protocol.version=1.1"
    );
    assert_has(
        &spanwire::metrics::render(spanwire::metrics::Format::Prometheus),
        "spanwire_server_calls_total{method=\"POST /orders/{id}\",code=\"OK\"} 1\n",
    );
}

#[tokio::test]
async fn callers_cannot_make_up_span_names() {
    let test = begin();
    let app = Router::new().route("/known", any(async || ()));
    let url = host(app.layer(ServerLayer::new().record_paths())).await;
    for (method, path) in [("GET", "/wp-admin?q=secret"), ("BREW", "/known"), ("get", "/pot")] {
        browser().request(method.parse().unwrap(), url.clone() + path).send().await.unwrap();
    }
    let keys = ["http.request.method", "http.request.method_original", "url.path"];
    let line =
        |span: &Span| format!("{}: {}", span.name, keys.map(|key| attribute(span, key)).join(" "));
    assert_eq!(
        test.spans().await.iter().map(line).collect::<Vec<_>>(),
        ["GET: GET - /wp-admin", "HTTP /known: _OTHER BREW /known", "HTTP: _OTHER get /pot"]
    );
}

/// Sends the headers of a caller who wants to be sampled, with a great weight and baggage.
async fn insist(layer: ServerLayer, traceparent: &str) -> String {
    let url = host(Router::new().route("/", get(tell)).layer(layer)).await;
    let request = browser().get(url).header("traceparent", traceparent.as_bytes());
    let request = request.header("tracestate", "ot=th:fc,rojo=1").header("baggage", "tier=gold");
    request.send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn a_public_edge_starts_its_own_trace_and_only_links_to_the_callers() {
    let test = begin();
    for traceparent in [SAMPLED, UNSAMPLED] {
        assert_eq!(insist(ServerLayer::new(), traceparent).await, "[] None");
    }
    for span in test.wait_for(2).await {
        assert_ne!(span.trace_id.to_string(), TRACE);
        assert_eq!((span.parent_id, span.weight, &*span.trace_state), (None, 1.0, ""));
        let links = span.links.iter().map(|link| format!("{} {}", link.trace_id, link.span_id));
        assert_eq!(links.collect::<Vec<_>>(), [format!("{TRACE} 00f067aa0ba902b7")]);
    }
}

#[tokio::test]
async fn a_trusted_callers_trace_goes_on_with_its_weight_and_baggage() {
    let test = begin();
    let told = insist(ServerLayer::new().trust_callers(), SAMPLED).await;
    assert_eq!(told, r#"["traceparent", "tracestate", "baggage"] Some("gold")"#);
    let span = &test.spans().await[0];
    assert_eq!(span.trace_id.to_string(), TRACE);
    assert_eq!(span.parent_id, "00f067aa0ba902b7".parse().ok());
    assert_eq!((span.weight, span.links.len()), (64.0, 0));
    assert_has(&span.trace_state, "rojo=1");
}

#[tokio::test]
async fn a_malformed_traceparent_starts_a_new_trace() {
    let test = begin();
    let malformed = ["", "junk", &SAMPLED.to_uppercase(), &SAMPLED[1..], "é", &"0".repeat(9000)];
    for layer in [ServerLayer::new(), ServerLayer::new().trust_callers()] {
        for traceparent in malformed {
            insist(layer.clone(), traceparent).await;
        }
    }
    let spans = test.spans().await;
    assert_eq!(spans.len(), 12);
    for span in spans {
        assert_eq!(attribute(&span, "http.response.status_code"), "200");
        assert_eq!((span.parent_id, span.links.len(), &*span.trace_state), (None, 0, ""));
    }
}

#[tokio::test]
async fn only_a_servers_own_faults_fail_its_span() {
    let test = begin();
    let explained = async || {
        trace::fail("the disk is full");
        StatusCode::INSUFFICIENT_STORAGE
    };
    let app = Router::new()
        .route("/status/{code}", get(status))
        .route("/explained", get(explained))
        .route("/broken", get(async || broken()))
        .route("/panic", get(explode));
    let url = host(app.layer(ServerLayer::new())).await;
    for path in ["status/404", "status/503", "status/599", "explained", "broken", "panic"] {
        if let Ok(response) = browser().get(format!("{url}/{path}")).send().await {
            let _ = response.bytes().await;
        }
    }
    assert_eq!(
        test.spans().await.iter().map(failure).collect::<Vec<_>>(),
        [
            "-",
            "503: 503 Service Unavailable",
            "599: 599",
            "507: the disk is full",
            "axum_core::error::Error: the response's body broke off",
            "panic: panicked",
        ]
    );
}

#[tokio::test]
async fn a_span_lasts_until_its_body_ends_and_is_current_while_the_body_is_made() {
    let test = begin();
    let release = Count::new();
    let chunk = move |n| async move {
        release.reaches(n).await;
        trace::span("chunk").scope(|| Ok::<_, Status>("12345"))
    };
    let report = async move || Body::from_stream(stream::iter(0..2).then(chunk));
    let url = host(Router::new().route("/", get(report)).layer(ServerLayer::new())).await;

    let response = browser().get(url).send().await.unwrap();
    assert_eq!(test.wait_for(1).await.iter().map(summary).collect::<Vec<_>>(), ["internal chunk"]);
    release.add();
    assert_eq!(response.text().await.unwrap(), "1234512345");
    assert_eq!(test.tree().await, "server GET /\n  internal chunk\n  internal chunk");
    let span = &test.spans().await[0];
    assert_eq!((attribute(span, "http.response.body.size"), events(span)), ("10".into(), vec![]));
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_the_span_before_or_during_the_body() {
    let test = begin();
    let [entered, dropped] = Count::many();
    let hang = async move || {
        entered.add();
        trace::span("wait").scope(pending::<()>()).await;
    };
    let app = Router::new()
        .route("/hang", get(hang))
        .route("/stall", get(async move || stalled(dropped)));
    let url = host(app.layer(ServerLayer::new())).await;

    tokio::select! {
        _ = browser().get(url.clone() + "/hang").send() => panic!("it answered"),
        () = entered.reaches(1) => {}
    }
    drop(browser().get(url + "/stall").send().await.unwrap());
    assert_eq!(test.tree().await, "server GET /hang\n  internal wait\nserver GET /stall");
    let line = |span: &Span| {
        format!("{} {:?}", attribute(span, "http.response.status_code"), events(span))
    };
    assert_eq!(
        spans_of(&test, SpanKind::Server).await.iter().map(line).collect::<Vec<_>>(),
        [r#"- ["cancelled"]"#, r#"200 ["cancelled"]"#]
    );
}

#[tokio::test]
async fn a_body_that_hyper_has_no_need_to_finish_is_not_a_cancellation() {
    let test = begin();
    let dropped = Count::new();
    let app = Router::new()
        .route("/text", get(async || "text"))
        .route("/sized", get(async move || ([("content-length", "5")], stalled(dropped))))
        .route("/same", get(async move || (StatusCode::NOT_MODIFIED, stalled(dropped))));
    let url = host(app.layer(ServerLayer::new())).await;
    for (method, path) in [("HEAD", "/text"), ("GET", "/sized"), ("GET", "/same")] {
        let request = browser().request(method.parse().unwrap(), url.clone() + path);
        request.send().await.unwrap().bytes().await.unwrap();
    }
    let spans = test.spans().await;
    assert_eq!(spans.iter().map(|span| span.events.len()).collect::<Vec<_>>(), [0, 0, 0]);
}

#[tokio::test]
async fn a_full_span_still_has_its_status() {
    let test = begin();
    let chatter = async || (0..200).for_each(|n| trace::set(&n.to_string(), n));
    let url = host(Router::new().route("/", get(chatter)).layer(ServerLayer::new())).await;
    browser().get(url).send().await.unwrap();
    assert_eq!(attribute(&test.spans().await[0], "http.response.status_code"), "200");
}

#[tokio::test]
async fn an_unsampled_request_is_kept_if_it_fails_or_is_very_slow() {
    let test = begin();
    let nap = async |Path(ms): Path<u32>| {
        if ms > 0 {
            sleep(MS * ms).await;
        }
    };
    let app = Router::new()
        .route("/status/{code}", get(status))
        .route("/panic", get(explode))
        .route("/nap/{ms}", get(nap))
        .layer(ServerLayer::new().trust_callers().record_paths());
    let send = |path: &str| {
        let request = Request::get(path).header("traceparent", UNSAMPLED).body(Body::empty());
        tokio::spawn(app.clone().oneshot(request.unwrap()))
    };
    for path in ["/status/200", "/status/404", "/status/500", "/panic"] {
        let _ = send(path).await;
    }
    let line =
        |span: &Span| format!("{} {} {}", attribute(span, "url.path"), span.weight, failure(span));
    assert_eq!(
        test.spans().await.iter().map(line).collect::<Vec<_>>(),
        ["/status/500 0 500: 500 Internal Server Error", "/panic 0 panic: panicked"]
    );

    for _ in 0..1000 {
        send("/nap/0").await.unwrap().unwrap();
    }
    send("/nap/150").await.unwrap().unwrap();
    assert_eq!(line(test.spans().await.last().unwrap()), "/nap/150 0 -");
}

#[tokio::test]
async fn a_plain_hyper_server_names_its_routes_itself() {
    let test = begin();
    let layer =
        ServerLayer::new().routes(|uri| uri.path().starts_with("/files/").then_some("/files/*"));
    let service = layer.layer(service_fn(async |request: Request<_>| match request.uri().path() {
        "/refuse" => Err(Status::internal("secret")),
        _ => Ok(Response::new(String::from("a file"))),
    }));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
        }
    });

    assert!(browser().get(url.clone() + "/files/a").send().await.is_ok());
    assert!(browser().get(url + "/refuse").send().await.is_err());
    assert_eq!(
        test.tree().await,
        "server GET /files/*\nserver GET error: the service gave no response"
    );
}
