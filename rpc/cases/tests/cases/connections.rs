//! Connections that are refused, cut, frozen and retired, and clients that outlive a runtime.

use crate::support::proxy::Proxy;
use crate::support::*;

#[tokio::test]
async fn one_client_sees_its_server_down_then_up_then_restarted() {
    let (_test, port) = (begin(), Port::new());
    let client: LabClient = connect(&port.address).unwrap();
    let refused = error(client.one(note(0)).await).to_lowercase();
    assert_has(
        &refused,
        &format!("unavailable: cannot reach {}: connection refused", port.address),
    );
    assert_has(&refused, "(next try in ");
    for n in 1..=3 {
        let served = port.serve(numbered(n)).await;
        assert_eq!(client.one(note(0)).await, Ok(note(n)));
        served.stop().await;
    }
}

#[tokio::test]
async fn three_servers_that_were_down_leave_no_stale_errors() {
    let (_test, ports) = (begin(), [Port::new(), Port::new(), Port::new()]);
    let addresses = ports.each_ref().map(|port| &*port.address).join(",");
    let client: LabClient = connect(&addresses).unwrap();
    for _ in 0..3 {
        assert_eq!(code(client.one(note(0)).await), Code::Unavailable);
    }
    let _served = join_all(ports.iter().zip(0..).map(|(port, n)| port.serve(numbered(n)))).await;
    client.one(note(0)).wait_for_ready().await.unwrap();
    reach(&client, 0..3).await;
}

#[tokio::test]
async fn a_patient_call_waits_for_its_server_until_the_deadline() {
    let (_test, port) = (begin(), Port::new());
    let client: LabClient = connect(&port.address).unwrap();
    let patient = tokio::spawn(client.one(note(1)).wait_for_ready());
    assert_eq!(code(client.one(note(0)).await), Code::Unavailable);
    assert_eq!(
        code(client.one(note(0)).wait_for_ready().timeout(MS * 20).await),
        Code::DeadlineExceeded
    );
    let _served = port.serve(lab()).await;
    assert_eq!(patient.await.unwrap(), Ok(note(1)));
}

#[tokio::test]
async fn a_frozen_network_fails_calls_and_the_client_reconnects() {
    let (_test, served) = (begin(), serve(lab()).await);
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().keepalive(MS * 200).connect().unwrap();
    client.one(note(0)).await.unwrap();
    proxy.freeze();
    assert_eq!(
        error(client.one(note(0)).timeout(HOUR).await),
        format!(
            "UNAVAILABLE: lost the connection to {}: the peer did not answer within 200ms",
            proxy.address
        )
    );
    client.one(note(0)).await.unwrap();
    assert_eq!(proxy.accepted.get(), 2);
}

#[tokio::test]
async fn a_server_cancels_the_calls_of_a_client_that_has_vanished() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let served = start(server(hanging(entered, dropped)).keepalive(MS * 200)).await;
    let proxy = Proxy::to(&served).await;
    tokio::spawn(proxy.channel().connect::<LabClient>().unwrap().one(note(0)).timeout(HOUR));
    entered.reaches(1).await;
    proxy.freeze();
    dropped.reaches(1).await;
}

#[tokio::test(start_paused = true)]
async fn keepalive_and_the_age_limit_leave_a_quiet_call_alone() {
    let _test = begin();
    let client = local(lab().on_one(async |request| Ok((sleep(HOUR).await, request).1)));
    assert_eq!(client.one(note(1)).timeout(HOUR * 2).await, Ok(note(1)));
    assert_eq!(client.up(stream::iter([note(1)])).await, Ok(note(1)));
}

#[tokio::test]
async fn a_reset_ends_a_thousand_calls_each_with_the_address_and_the_cause() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let served = start(server(hanging(entered, dropped)).untraced()).await;
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().untraced().connect().unwrap();
    let calls = join_all((0..1000).map(|n| client.one(note(n))));
    let (results, ()) = tokio::join!(calls, async {
        entered.reaches(1000).await;
        proxy.reset();
    });
    let lost = format!("unavailable: lost the connection to {}: connection reset", proxy.address);
    results.into_iter().for_each(|result| assert_has(&error(result).to_lowercase(), &lost));
    dropped.reaches(1000).await;
}

#[tokio::test]
async fn old_connections_retire_without_a_failure_so_that_a_new_replica_gets_traffic() {
    let _test = begin();
    let old = start(server(numbered(1)).max_connection_age(MS * 1400)).await;
    let (new, proxy) = (serve(numbered(2)).await, Proxy::to(&old).await);
    let client: LabClient = proxy.channel().connect().unwrap();
    let lasting = client.down(Note { n: 2000, ..sized(KIB) }).await.unwrap();
    proxy.point_at(&new);
    reach(&client, [2]).await;
    assert_eq!(collect(lasting).await, (Vec::from_iter(0..2000), Ok(())));
}

#[tokio::test]
async fn a_connection_closes_with_its_last_clone_or_call() {
    let (_test, served) =
        (begin(), start(server(lab()).max_connections(1).on_connection_error(|_, _| ())).await);
    let replies = served.client().down(Note { n: 2000, ..sized(KIB) }).await.unwrap();
    assert_eq!(code(served.client().one(note(0)).await), Code::Unavailable);
    assert_eq!(collect(replies).await.1, Ok(()));
    served.client().one(note(0)).wait_for_ready().await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_replaces_a_stale_file_and_no_other_and_is_removed() {
    let (test, folder) = (begin(), tempfile::tempdir().unwrap());
    let path = folder.path().join("lab.sock");
    let address = format!("unix:{}", path.display());
    std::fs::write(&path, "precious").unwrap();
    assert!(start_at(server(lab()), &address).await.is_err());
    std::fs::remove_file(&path).unwrap();

    tokio::net::UnixSocket::new_stream().unwrap().bind(&path).unwrap();
    let served = start_at(server(lab()), &address).await.unwrap();
    assert!(start_at(server(lab()), &address).await.is_err());
    assert_eq!(served.client().one(note(1)).await, Ok(note(1)));
    assert!(test.spans().await.iter().all(|span| attribute(span, keys::PEER_ADDRESS) == address));
    served.stop().await;
    assert!(!path.exists());
}

#[test]
fn a_client_made_outside_any_runtime_works_on_one_after_another() {
    let (_test, workers) = (begin(), Workers::new(1));
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let served = runtime().block_on(workers.start(server(lab())));
    let named = served.address.replace("127.0.0.1", "localhost");
    let clients = [served.client(), connect(&named).unwrap(), local(lab())];
    for client in clients {
        for n in 0..3 {
            assert_eq!(runtime().block_on(client.one(note(n))), Ok(note(n)));
            assert_eq!(runtime().block_on(client.up(stream::iter([note(n)]))), Ok(note(n)));
        }
    }
}

#[tokio::test]
async fn a_client_is_shared_by_runtimes_that_run_at_once() {
    let (_test, served) = (begin(), serve(lab()).await);
    let client = served.client();
    client.one(note(0)).await.unwrap();
    let other = spanwire::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(client.one(note(1)))
    });
    assert_eq!(other.await.unwrap(), Ok(note(1)));
}
