//! A leader and its standbys, on a real etcd.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use spanwire::Code;
use spanwire_shard::Target;
use spanwire_shard::assigner::Etcd;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fleet::*;

struct EtcdProcess {
    child: Child,
    url: String,
    _folder: TempDir,
}

impl EtcdProcess {
    fn start() -> Self {
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, peer] = ports.map(|port| format!("http://{}", port.local_addr().unwrap()));
        let folder = TempDir::new().unwrap();
        let child = Command::new("etcd")
            .args(["--listen-client-urls", &url, "--advertise-client-urls", &url])
            .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
            .args(["--bcrypt-cost", "4"])
            .args(["--initial-cluster", &format!("default={peer}"), "--data-dir"])
            .arg(folder.path())
            .stderr(Stdio::null())
            .spawn()
            .expect("etcd is on PATH");
        EtcdProcess { child, url, _folder: folder }
    }

    /// Posts to its gateway, and gives the body of a reply of status 200.
    async fn post(&self, path: &str, token: &str, body: &str) -> Option<String> {
        let mut socket = TcpStream::connect(self.url.strip_prefix("http://")?).await.ok()?;
        let token =
            if token.is_empty() { "".into() } else { format!("authorization: {token}\r\n") };
        let head = format!("POST /v3/{path} HTTP/1.0\r\n{token}content-length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.ok()?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        head.starts_with("HTTP/1.0 200").then(|| body.into())
    }

    async fn assigners(&self, count: usize) -> (Vec<Running>, Target) {
        let mut assigners = Vec::new();
        for _ in 0..count {
            let assigner = quick_assigner().etcd(Etcd::new(&self.url).unwrap());
            assigners.push(Running::new(assigner.bind("127.0.0.1:0").await.unwrap()));
        }
        let addresses: Vec<_> = assigners.iter().map(|it| it.address.to_string()).collect();
        (assigners, Target::new(&addresses.join(","), NAME).unwrap())
    }
}

impl Drop for EtcdProcess {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

async fn leaders(assigners: &[Running]) -> Vec<usize> {
    let leads =
        async |it: &Running| Target::all(&it.address.to_string()).unwrap().report().await.is_ok();
    let leads = futures_util::future::join_all(assigners.iter().map(leads)).await;
    (0..leads.len()).filter(|&n| leads[n]).collect()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_standby_takes_over_with_no_failed_call_and_no_move() {
    let (etcd, database) = (EtcdProcess::start(), Arc::default());
    let (mut assigners, target) = etcd.assigners(3).await;
    let mut nodes = nodes(&target, 3, &database).await;
    let slices = nodes[0].shard.slices();
    let story = async {
        for crash in [true, false] {
            let [leader] = leaders(&assigners).await[..] else { panic!("not one leader") };
            let mut leader = assigners.remove(leader);
            if crash {
                leader.crash().await
            } else {
                leader.stop().await
            }
            until("a standby had all servers", async || {
                report(&target).await.servers.iter().filter(|it| it.state == "serving").count() == 3
            })
            .await;
            assert_eq!(nodes[0].shard.slices(), slices);
        }
        nodes[0].server.stop().await;
    };
    assert_eq!(churn(&client(&target), &database, story).await.1, []);
    assert!(!nodes[0].holds_keys());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn assignments_outlive_every_assigner_and_a_leader_without_etcd_steps_down() {
    let (etcd, database) = (EtcdProcess::start(), Arc::default());
    let (first, target) = etcd.assigners(1).await;
    let _nodes = nodes(&target, 2, &database).await;
    // Load is first reported a second on, by when the assignment has been saved several times over.
    let caller = client(&target);
    until("load was reported", async || {
        get(&caller, 1).await.is_ok() && report(&target).await.load > 0.0
    })
    .await;
    first[0].crash().await;

    // The servers do not know this one, so it can only have learned from etcd.
    let (second, target) = etcd.assigners(1).await;
    let client = client(&target);
    get(&client, 1).wait_for_ready().await.unwrap();

    drop(etcd);
    until("it stepped down", async || leaders(&second).await.is_empty()).await;
    assert_eq!(target.report().await.unwrap_err().code(), Code::Unavailable);
    get(&client, 2).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_user_logs_in_and_does_so_again_when_its_token_is_withdrawn() {
    const ROOT: &str = r#"{"name": "root", "password": "secret"}"#;
    const USER: &str = r#"{"name": "shard", "password": "sesame"}"#;
    // Reading and writing from `/spanwire/` up to `/spanwire0`.
    const RIGHTS: &str = r#"{"name": "shard", "perm":
        {"permType": "READWRITE", "key": "L3NwYW53aXJlLw==", "range_end": "L3NwYW53aXJlMA=="}}"#;
    let etcd = EtcdProcess::start();
    until("etcd answered", async || etcd.post("auth/user/add", "", ROOT).await.is_some()).await;
    for (path, body) in [
        ("auth/user/grant", r#"{"user": "root", "role": "root"}"#),
        ("auth/user/add", USER),
        ("auth/role/add", r#"{"name": "shard"}"#),
        ("auth/role/grant", RIGHTS),
        ("auth/user/grant", r#"{"user": "shard", "role": "shard"}"#),
        ("auth/enable", "{}"),
    ] {
        etcd.post(path, "", body).await.expect(path);
    }
    let mut assigners = Vec::new();
    for password in ["barley", "sesame"] {
        let etcd = Etcd::new(&etcd.url.replace("//", "//shard@")).unwrap().password(password);
        assert!(!format!("{etcd:?}").contains(password));
        assigners
            .push(Running::new(quick_assigner().etcd(etcd).bind("127.0.0.1:0").await.unwrap()));
    }
    until("the right password led", async || leaders(&assigners).await == [1]).await;

    let login = etcd.post("auth/authenticate", "", ROOT).await.unwrap();
    let token = login.split(r#""token":""#).nth(1).unwrap().split('"').next().unwrap();
    etcd.post("auth/user/changepw", token, USER).await.unwrap();
    let _nodes = nodes(&assigners[1].target(), 1, &Arc::default()).await;
    // The key `/spanwire/v1/targets/table`.
    let key = r#"{"key": "L3NwYW53aXJlL3YxL3RhcmdldHMvdGFibGU="}"#;
    until("it saved", async || etcd.post("kv/range", token, key).await.unwrap().contains("kvs"))
        .await;
}

#[test]
fn a_bad_url_is_named_without_its_password() {
    for url in ["http://me:secret@etcd:2379", "me:secret@etcd:2379"] {
        assert!(!Etcd::new(url).unwrap_err().to_string().contains("secret"));
    }
    assert_eq!(
        Etcd::new("http://127.0.0.1:1,etcd:2379").unwrap_err().to_string(),
        "cannot use etcd: \"etcd:2379\" is not a URL such as http://etcd:2379"
    );
}
