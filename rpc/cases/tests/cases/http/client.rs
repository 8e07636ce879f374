//! Requests that are sent.

use axum::http::{Request, StatusCode};
use axum::response::Redirect;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt, service_fn};

use super::*;

fn telling() -> Router {
    Router::new().route("/tell/{id}", any(tell)).layer(ServerLayer::new().trust_callers())
}

fn gold() -> Context {
    Context::current().with_baggage("tier", "gold").unwrap()
}

#[tokio::test]
async fn hypers_client_carries_the_trace_and_records_no_secrets() {
    let test = begin();
    let url = host(telling()).await;
    let port = url.rsplit_once(':').unwrap().1;
    let layer = ClientLayer::new().routes(|_| Some("/tell/{id}")).record_paths();
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let request = Request::put(format!("http://me:secret@127.0.0.1:{port}/tell/7?key=secret"));
    let request = request.header("traceparent", SAMPLED).body(String::from("secret")).unwrap();

    let response = trace::span("job").scope(client.oneshot(request)).await.unwrap();
    assert_eq!(response.collect().await.unwrap().to_bytes(), r#"["traceparent"] None"#);
    assert_eq!(
        test.tree().await,
        "internal job\n  client PUT /tell/{id}\n    server PUT /tell/{id}"
    );
    assert_eq!(
        attributes(&test.spans().await[1]),
        format!(
            "\
http.request.body.size=6
http.request.method=PUT
http.response.body.size=20
http.response.status_code=200
network.protocol.version=1.1
server.address=127.0.0.1
server.port={port}
url.full=http://127.0.0.1:{port}/tell/7
url.scheme=http
url.template=/tell/{{id}}"
        )
    );
}

#[tokio::test]
async fn reqwest_takes_the_context_along_and_its_response_is_whole() {
    let test = begin();
    let url = host(telling().route("/secret", get(async || Redirect::to("/tell/1")))).await;
    let request = browser().get(url.clone() + "/secret?key=secret#secret");
    let sent = trace::span("job").scope(|| request.send_traced());

    let response = tokio::spawn(sent).await.unwrap().unwrap();
    assert_eq!(response.url().as_str(), url + "/tell/1");
    assert_eq!((response.content_length(), response.remote_addr().is_some()), (Some(20), true));
    assert_eq!(response.text().await.unwrap(), r#"["traceparent"] None"#);
    assert_eq!(test.tree().await, "internal job\n  client GET\n    server GET /tell/{id}");
    let spans = test.spans().await;
    assert_eq!(attribute(&spans[1], "server.address"), "127.0.0.1");
    assert!(!format!("{spans:?}").contains("secret"));
}

#[tokio::test]
async fn baggage_goes_only_to_the_hosts_that_are_named() {
    let _test = begin();
    let url = host(telling()).await + "/tell/1";
    let told = async |layer| {
        // As a proxy would, it copies a header from the request that it is serving.
        let request = browser().get(&url).header("baggage", "tier=copied");
        let http = TracedClient::new(browser_builder(), layer).unwrap();
        gold().scope(|| http.send(request)).await.unwrap().text().await.unwrap()
    };
    let only = |own: &'static str| ClientLayer::new().send_baggage_to(move |host| host == own);
    assert_eq!(told(ClientLayer::new()).await, r#"["traceparent"] None"#);
    assert_eq!(told(only("cart.internal")).await, r#"["traceparent"] None"#);
    assert_eq!(told(only("127.0.0.1")).await, r#"["traceparent", "baggage"] Some("gold")"#);
}

#[tokio::test]
async fn a_redirect_never_takes_baggage_to_a_host_that_is_not_named() {
    let _test = begin();
    let stranger = host(telling()).await.replace("127.0.0.1", "localhost") + "/tell/1";
    let url = host(Router::new().fallback(async move || Redirect::to(&stranger))).await;
    let layer = ClientLayer::new().send_baggage_to(|host| host == "127.0.0.1");

    let followed = gold().scope(|| browser().get(&url).send_traced()).await;
    assert_eq!(followed.unwrap().text().await.unwrap(), r#"["traceparent"] None"#);
    let http = TracedClient::new(browser_builder(), layer).unwrap();
    let unfollowed = gold().scope(|| http.send(browser().get(&url))).await;
    assert_eq!(unfollowed.unwrap().status(), StatusCode::SEE_OTHER);
}

#[tokio::test]
async fn a_failure_is_named_by_its_cause_and_is_kept_even_unsampled() {
    let test = begin();
    let app = Router::new()
        .route("/fine", get(async || "fine"))
        .route("/gone", get(async || (StatusCode::GONE, "gone")))
        .route("/broken", get(async || broken()))
        .route("/hang", get(pending::<()>));
    let url = host(app).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let requests = [
        browser().get(url.clone() + "/fine"),
        browser().get(url.clone() + "/gone"),
        browser().get(url.clone() + "/broken"),
        browser().get(url + "/hang?key=secret").timeout(MS * 20),
        browser().get(format!("http://{}/?key=secret", closed.local_addr().unwrap())),
    ];
    for request in requests {
        let unsampled = w3c::extract([("traceparent", UNSAMPLED)]);
        if let Ok(response) = unsampled.scope(|| request.send_traced_as("/failures")).await {
            let _ = response.bytes().await;
        }
    }
    let spans = test.spans().await;
    let failures: Vec<_> = spans.iter().map(failure).collect();
    assert_eq!(
        failures[..3],
        [
            "410: 410 Gone",
            "reqwest::error::Error: the response's body broke off",
            "reqwest::error::Error: operation timed out"
        ]
    );
    assert_has(&failures[3], "ConnectionRefused: Connection refused");
    assert!(spans.iter().all(|span| span.weight == 0.0 && &*span.name == "GET /failures"));
}

#[tokio::test]
async fn a_url_that_an_error_quotes_is_left_out() {
    let test = begin();
    let refuse = service_fn(async |request: Request<String>| {
        Err::<axum::response::Response, _>(Status::internal(format!("({}) is down", request.uri())))
    });
    let request = Request::get("https://me:secret@[::1]/secret").body(String::new()).unwrap();
    ClientLayer::new().layer(refuse).oneshot(request).await.unwrap_err();
    assert_eq!(test.tree().await, "client GET error: INTERNAL: <url> is down");
    let span = &test.spans().await[0];
    assert_eq!(["server.address", "server.port"].map(|key| attribute(span, key)), ["::1", "443"]);
}

#[tokio::test]
async fn a_request_given_up_is_cancelled_and_a_body_left_unread_is_not_timed() {
    let test = begin();
    let [entered, dropped] = Count::many();
    let hang = async move || (entered.add(), pending::<()>().await).1;
    let app = Router::new()
        .route("/hang", get(hang))
        .route("/stall", get(async move || stalled(dropped)));
    let url = host(app).await;
    tokio::select! {
        _ = browser().get(url.clone() + "/hang").send_traced() => panic!("it answered"),
        () = entered.reaches(1) => {}
    }
    let response = browser().get(url + "/stall").send_traced().await.unwrap();
    drop(trace::span("later"));
    drop(response);

    let [hung, unread, later] = &test.spans().await[..] else { panic!("expected three spans") };
    assert_eq!((events(hung), events(unread)), (vec!["cancelled"], vec![]));
    assert!(unread.start + unread.duration <= later.start);
}
