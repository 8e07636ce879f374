//! Runs this binary's tests of behaviour again, with every client on gRPC.

use std::process::Command;

use crate::support::*;

const MODULES: [&str; 16] = [
    "balancing::",
    "calls::",
    "compression::each_end",
    "connections::",
    "context::",
    "deadlines::",
    "fairness::",
    "limits::",
    "metrics::",
    "middleware::",
    "retries::",
    "shutdown::",
    "spares::",
    "streams::",
    "stress::",
    "tls::",
];

const NATIVE_ONLY: [&str; 10] = [
    // These script a native peer.
    "a_client_holds_only_so_much_for_a_server_that_gives_no_credit",
    "calls_that_would_spend_half_their_time_in_the_queue_are_refused_as_not_run",
    "a_client_that_ignores_the_age_notice_is_refused_and_then_closed",
    "a_client_that_takes_no_replies_for_a_keepalive_period_is_closed",
    // These count on native credit. `grpc::calls` has their counterpart.
    "a_producer_stalls_within_a_window_while_other_calls_go_on",
    "stalled_streams_together_stay_within_the_connections_buffer",
    // gRPC does not say when a handler has begun on an upload.
    "a_stream_that_has_begun_is_never_sent_again",
    // Its 10,000 calls take seconds, to test a policy that is above both wires.
    "a_handler_that_queues_for_a_pool_keeps_succeeding_at_ten_times_its_capacity",
    // A gRPC server has no way to say that it is crowded.
    "spares_leave_half_of_a_servers_connections_to_other_clients",
    // It fixes the advice that a native client gives.
    "tls_at_one_end_only_is_named_at_both",
];

#[test]
fn calls_behave_over_grpc_as_on_the_native_wire() {
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.env(WIRE_VARIABLE, "grpc").args(MODULES).args(["--skip", "grpc::"]);
    let run = tests.args(NATIVE_ONLY.iter().flat_map(|test| ["--skip", test])).output().unwrap();
    let (out, errors) =
        (String::from_utf8_lossy(&run.stdout), String::from_utf8_lossy(&run.stderr));
    let rest = Vec::from_iter(out.lines().filter(|line| !line.ends_with("... ok"))).join("\n");
    assert!(run.status.success(), "with {WIRE_VARIABLE}=grpc:\n{rest}\n{errors}");
    assert!(out.matches("... ok").count() > 100, "{out}");
}
