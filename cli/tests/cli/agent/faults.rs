//! A real agent and collector, through crashes, a full disk, TLS and containers.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use spanwire_collector::agent::Agent;
use spanwire_collector::{Repository, SqliteStore, StoreOptions};

use super::collector::{free_address, listening, serve, stored};
use super::host::{Host, Process, assert_all, happens};

fn kill_at_random_moments(kills: usize) {
    let (host, other, address) = (Host::new(), Host::new(), free_address());
    let url = format!("http://{address}");
    let (mut collector, mut agent) = (serve(&other, &address, &[]), host.agent(&url, &[]));
    let (mut program, done) = (host.program(&[]), AtomicBool::new(false));
    let recorded = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let rounds = (0..30_000).take_while(|_| !done.load(SeqCst)).map(|_| {
                program.record(20);
                thread::sleep(Duration::from_millis(10));
                20
            });
            rounds.sum()
        });
        let mut random = SmallRng::seed_from_u64(1);
        let saved = || host.cursors().first().map(|path| fs::read(path).unwrap());
        for kill in 0..kills {
            // On a busy machine, the kills could otherwise keep anything from being shipped.
            if kill % 5 == 0 {
                let before = saved();
                let moved = happens(|| saved() != before);
                done.store(!moved, SeqCst);
                assert!(moved, "{}", agent.said());
            }
            // A new agent ships at once, so the short waits land in the middle of that.
            let longest = if random.random() { 40 } else { 600 };
            thread::sleep(Duration::from_millis(random.random_range(0..longest)));
            if random.random() {
                agent.child.kill().unwrap();
                agent = host.agent(&url, &[]);
            } else {
                collector.child.kill().unwrap();
                collector.child.wait().unwrap();
                collector = serve(&other, &address, &[]);
            }
        }
        done.store(true, SeqCst);
        load.join().unwrap()
    });
    assert_eq!(program.finish(), "");
    drop(agent);
    let (succeeded, said) = host.ship(&url, &[]);
    assert!(succeeded && said.lines().count() == 1, "{said}");
    assert!(!said.contains(&format!(" {recorded} shipped")), "nothing was shipped amid the kills");
    drop(collector);
    assert_all(&stored(&other.path("data")), recorded);
}

#[test]
fn a_few_kills_of_agent_or_collector_lose_and_repeat_nothing() {
    kill_at_random_moments(10);
}

#[test]
#[ignore = "takes most of a minute"]
fn a_hundred_kills_of_agent_or_collector_lose_and_repeat_nothing() {
    kill_at_random_moments(100);
}

#[test]
fn a_store_that_is_made_anew_is_filled_anew() {
    let host = Host::new();
    host.record(5);
    let fill = || {
        let store =
            Arc::new(SqliteStore::open(&host.path("data"), StoreOptions::default()).unwrap());
        let totals = Agent::new(&host.logs, &host.path("agent"), store.clone()).run_once().unwrap();
        (totals.shipped, store.usage().unwrap().spans)
    };
    assert_eq!([fill(), fill()], [(5, 5), (0, 5)]);
    fs::remove_dir_all(host.path("data")).unwrap();
    assert_eq!(fill(), (5, 5));
}

#[test]
fn a_collector_with_tls_must_be_trusted() {
    let (host, other, address) = (Host::new(), Host::new(), free_address());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let save = |name, pem: String| {
        fs::write(other.path(name), pem).unwrap();
        other.path(name).into_os_string().into_string().unwrap()
    };
    let (certificate, key) =
        (save("c", made.cert.pem()), save("k", made.signing_key.serialize_pem()));
    let _collector = serve(&other, &address, &["--cert", &certificate, "--key", &key]);
    host.record(5);
    let ship = |scheme, pem| {
        let trusted = [("OTEL_EXPORTER_OTLP_CERTIFICATE", &*save("trusted", pem))];
        host.ship(&format!("{scheme}://{address}"), &trusted)
    };
    let (succeeded, said) = ship("https", stranger.cert.pem());
    assert!(!succeeded && said.contains("certificate"), "{said}");
    assert!(!ship("http", made.cert.pem()).0);
    let as_saved_on_windows = format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n"));
    assert_eq!(ship("https", as_saved_on_windows), (true, "spanwire: spans: 5 shipped\n".into()));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_gives_503_and_recovers_by_itself() {
    use super::host::SPANWIRE;

    let (host, other, address) = (Host::new(), Host::new(), free_address());
    let disk = other.path("disk");
    fs::create_dir(&disk).unwrap();
    let script = r#"mount -t tmpfs -o size=32m small "$1" &&
        exec "$0" serve --data "$1/data" --listen "$2""#;
    let mut command = other.command("unshare", &[]);
    command.args(["--mount", "sh", "-c", script, SPANWIRE]).arg(&disk).arg(&address);
    let collector = listening(Process::start(&mut command));
    // The mount exists only in the collector's namespace.
    let inside = format!("/proc/{}/root{}", collector.child.id(), disk.display());
    let (ballast, data) = (Path::new(&inside).join("ballast"), Path::new(&inside).join("data"));

    // The agent's cursor is on that disk too.
    let state = format!("{inside}/state");
    let agent = host.agent(&format!("http://{address}"), &[("SPANWIRE_AGENT_STATE", &state)]);
    let (mut program, mut recorded) = (host.program(&[]), 0);
    let full = fs::write(&ballast, vec![1; 33 << 20]).unwrap_err();
    assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
    assert!(happens(|| {
        program.record(100);
        recorded += 100;
        thread::sleep(Duration::from_millis(20));
        agent.said().contains("answered 503")
    }));

    fs::remove_file(ballast).unwrap();
    agent.wait_to_say("shipping works again");
    let (succeeded, said) = agent.terminate();
    assert!(succeeded && said.ends_with(&format!("spans: {recorded} shipped\n")), "{said}");
    // Stopped, so that the copy is of one moment.
    collector.signal("STOP");
    assert!(
        host.command("cp", &[])
            .arg("-r")
            .arg(data)
            .arg(host.path("copy"))
            .status()
            .unwrap()
            .success()
    );
    assert_all(&stored(&host.path("copy")), recorded);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs root, to change users and namespaces"]
fn services_of_different_users_that_are_each_pid_1_share_a_folder() {
    use std::os::unix::fs::{PermissionsExt, chown};

    use super::host::{Program, SPANWIRE};

    const GROUP: u32 = 61_000;
    let (host, other, address) = (Host::new(), Host::new(), free_address());
    let _collector = serve(&other, &address, &[]);
    // As Kubernetes prepares a volume for an `fsGroup`.
    fs::create_dir(&host.logs).unwrap();
    for folder in [host.home.path(), &host.logs] {
        chown(folder, None, Some(GROUP)).unwrap();
        fs::set_permissions(folder, fs::Permissions::from_mode(0o2770)).unwrap();
    }
    let container = |user: u32, program: &Path, settings| {
        // The build folder may be closed to other users. A process makes the copy, because one
        // that this process had open while it forked could not be run.
        let copy = host.path(&format!("program-{user}"));
        assert!(host.command("cp", &[]).arg(program).arg(&copy).status().unwrap().success());
        let mut command = host.command("unshare", settings);
        command.args(["--pid", "--fork", "--kill-child", "setpriv", "--pdeathsig=keep"]);
        command.args([format!("--reuid={user}"), format!("--regid={user}")]);
        command.arg(format!("--groups={GROUP}")).arg(copy);
        command
    };
    let this = std::env::current_exe().unwrap();
    let mut services = [
        (61_001, &[("OTEL_SERVICE_NAME", "cart"), ("SPANWIRE_LOG_MAX", "1MiB")][..]),
        (61_002, &[("OTEL_SERVICE_NAME", "bank"), ("SPANWIRE_LOG_MAX", "1MiB")]),
    ]
    .map(|(user, settings)| Program::start(container(user, &this, settings)));
    let mut agent = container(61_003, Path::new(SPANWIRE), &[]);
    agent.args(["agent", "--once", "--to", &format!("http://{address}")]);

    // Enough that each removes old logs, the other's too.
    for _ in 0..5 {
        services.iter_mut().for_each(|service| service.record(1000));
        assert_eq!(Process::start(&mut agent).wait().1, "spanwire: spans: 2000 shipped\n");
    }
    assert_eq!(services.map(Program::finish), ["", ""]);
    assert!(host.files().iter().map(|file| file.len).sum::<u64>() <= 1 << 20);
    let spans = stored(&other.path("data"));
    for service in ["cart", "bank"] {
        let own: Vec<_> = spans.iter().filter(|span| span.service() == service).cloned().collect();
        assert_all(&own, 5000);
        assert_eq!(own[0].resource.attribute("process.pid").unwrap().as_int(), Some(1));
    }
}
