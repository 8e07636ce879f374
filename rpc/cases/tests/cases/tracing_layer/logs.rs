//! Trace IDs in log lines.

use spanwire::tracing::with_trace_ids;

use super::*;

#[tokio::test]
async fn a_plain_line_ends_with_the_ids_even_when_it_is_unsampled() {
    let (_test, log) = (begin(), Log::default());
    let logs = tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false);
    let _logs = install(logs.with_writer(log.writer()).map_writer(with_trace_ids).finish());
    info!("outside");
    unsampled().scope(|| warn!(n = 1, "two\nlines"));
    assert_eq!(
        log.take(),
        [
            " INFO outside\n",
            " WARN two trace_id=4bf92f3577b34da6a3ce929d0e0e4736 span_id=00f067aa0ba902b7\nlines n=1\n"
        ]
    );
}

#[tokio::test]
async fn a_json_line_names_its_span() {
    let (test, log) = (begin(), Log::default());
    let logs = fmt::layer().json().with_writer(log.writer()).map_writer(with_trace_ids);
    let _bridge = install(registry().with(logs).with(layer()));
    info_span!("work").in_scope(|| info!("a \"brace\": }}\n"));

    let [line] = &log.take()[..] else { panic!("expected one write") };
    let (line, span): (serde_json::Value, _) = (line.parse().unwrap(), named(&test, "work").await);
    assert_eq!(line["fields"]["message"], "a \"brace\": }\n");
    assert_eq!(line["trace_id"], span.trace_id.to_string());
    assert_eq!(line["span_id"], span.span_id.to_string());
}
