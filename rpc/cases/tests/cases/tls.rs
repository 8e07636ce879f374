//! TLS and mutual TLS, with certificates made on the spot.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use spanwire::tls::{ClientTls, Pem, ServerTls};

use crate::support::raw::Raw;
use crate::support::*;

const SHOP: &str = "spiffe://test/shop";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn pem(&self) -> Pem {
        Pem::text(self.0.pem())
    }

    /// A certificate for this name and for 127.0.0.1, and its key.
    fn issue(&self, name: &str) -> [String; 2] {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let kind = if name.contains("://") { SanType::URI } else { SanType::DnsName };
        params.subject_alt_names.push(kind(name.try_into().unwrap()));
        let key = KeyPair::generate().unwrap();
        [params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem()]
    }

    fn server(&self, name: &str) -> ServerTls {
        let [chain, key] = self.issue(name).map(Pem::text);
        ServerTls::new(chain, key).unwrap()
    }

    fn trusted(&self) -> ClientTls {
        ClientTls::trusting(self.pem()).unwrap()
    }

    fn vouch(&self, tls: ClientTls) -> ClientTls {
        let [chain, key] = self.issue(SHOP).map(Pem::text);
        tls.identity(chain, key).unwrap()
    }
}

fn whoami() -> Server {
    server(lab().on_one(async |_| {
        let call = spanwire::call();
        let peer = call.peer().unwrap();
        Ok(text(format!("{} {:?}", peer.is_encrypted(), peer.identity())))
    }))
}

async fn ask(served: &Served, tls: ClientTls) -> Result<String, Status> {
    let client: LabClient = served.channel().tls(tls).connect().unwrap();
    Ok(client.one(note(0)).await?.text)
}

#[tokio::test]
async fn handlers_and_spans_know_who_was_verified() {
    let (test, ca) = (begin(), Authority::new("ca"));
    let open = start(whoami().tls(ca.server("bank.test"))).await;
    assert_eq!(ask(&open, ca.vouch(ca.trusted())).await.unwrap(), "true None");
    let mutual =
        start(whoami().tls(ca.server("bank.test").require_clients_from(ca.pem()).unwrap())).await;
    assert_eq!(ask(&mutual, ca.vouch(ca.trusted())).await.unwrap(), format!("true Some({SHOP:?})"));
    let spans = test.spans().await;
    let identities = spans.iter().map(|span| attribute(span, keys::PEER_IDENTITY));
    assert_eq!(identities.collect::<Vec<_>>(), ["bank.test", "-", "bank.test", SHOP]);
    assert!(spans.iter().all(|span| attribute(span, keys::ENCRYPTED) == "true"));
}

#[tokio::test]
async fn large_messages_and_streams_pass_and_shutdown_is_clean() {
    let (_test, ca) = (begin(), Authority::new("ca"));
    let (served, mut faults) = start_watched(server(lab()).tls(ca.server("bank.test"))).await;
    let client: LabClient = served.channel().tls(ca.trusted()).connect().unwrap();
    assert!(client.one(sized(4 * MIB)).await == Ok(sized(4 * MIB)));
    let requests = stream::iter(0..500).map(|n| Note { n, ..sized(5000) });
    assert_eq!(
        collect(client.both(requests).await.unwrap()).await,
        (Vec::from_iter(0..500), Ok(()))
    );
    served.stop().await;
    assert_eq!(faults.recv().await, None);
}

#[tokio::test]
async fn a_client_checks_its_servers_authority_and_name() {
    let (_test, ca, other) = (begin(), Authority::new("ca"), Authority::new("other"));
    let (served, _) = start_watched(whoami().tls(ca.server("bank.test"))).await;
    assert_has(&error(ask(&served, other.trusted()).await), "TLS failed: invalid peer certificate");
    let named = |name| ca.trusted().server_name(name).unwrap();
    assert_has(
        &error(ask(&served, named("fraud.test")).await),
        "not valid for name \"fraud.test\"",
    );
    ask(&served, named("bank.test")).await.unwrap();

    let by_name = served.address.replace("127.0.0.1", "localhost");
    let client: LabClient = builder(&by_name).tls(ca.trusted()).connect().unwrap();
    assert_eq!(code(client.one(note(0)).await), Code::Unavailable);
    let address = spanwire::Address::Tcp(served.address.parse().unwrap());
    let channel =
        builder("bank.test").resolver(move || std::future::ready(Ok(vec![address.clone()])));
    channel.tls(ca.trusted()).connect::<LabClient>().unwrap().one(note(0)).await.unwrap();
}

#[tokio::test]
async fn mutual_tls_turns_away_a_client_with_no_certificate_or_a_strangers() {
    let (_test, ca, other) = (begin(), Authority::new("ca"), Authority::new("other"));
    let tls = ca.server("bank.test").require_clients_from(ca.pem()).unwrap();
    for (client, fault) in
        [(ca.trusted(), "no certificates"), (other.vouch(ca.trusted()), "invalid peer")]
    {
        let (served, mut faults) = start_watched(whoami().tls(tls.clone())).await;
        assert_has(&error(ask(&served, client).await), "received fatal alert");
        assert_has(&faults.recv().await.unwrap(), fault);
    }
}

#[tokio::test]
async fn tls_at_one_end_only_is_named_at_both() {
    let (_test, ca, advice) = (begin(), Authority::new("ca"), "give both ends `tls`, or neither");
    let (plain, mut faults) = start_watched(whoami()).await;
    assert_has(&error(ask(&plain, ca.trusted()).await), advice);
    assert_has(&faults.recv().await.unwrap(), advice);
    let (secure, mut faults) = start_watched(whoami().tls(ca.server("bank.test"))).await;
    assert_has(&error(secure.client().one(note(0)).await), advice);
    assert_has(&faults.recv().await.unwrap(), advice);
}

#[tokio::test]
async fn junk_and_silence_hold_up_no_one_and_silence_times_out() {
    let (_test, ca) = (begin(), Authority::new("ca"));
    let server = |limit| whoami().tls(ca.server("bank.test")).connect_timeout(limit);
    let (served, mut faults) = start_watched(server(HOUR)).await;
    let (_silent, mut junk) =
        (Raw::silent(&served.address).await, Raw::silent(&served.address).await);
    junk.send([0xff; 64]).await;
    assert_has(&faults.recv().await.unwrap(), "TLS failed");
    ask(&served, ca.trusted()).await.unwrap();
    served.stop().await;
    let impatient = start(server(MS * 20)).await;
    assert_eq!(Raw::silent(&impatient.address).await.rest().await, b"");
}

#[tokio::test]
async fn renewed_files_are_used_by_both_ends_and_half_a_renewal_breaks_nothing() {
    let (test, ca, folder) = (begin(), Authority::new("ca"), tempfile::tempdir().unwrap());
    let paths = ["chain.pem", "key.pem"].map(|name| folder.path().join(name));
    // As an editor on Windows saves them.
    let save = |file: usize, pem: &str| {
        std::fs::write(&paths[file], format!("\u{feff}\r\n{}", pem.replace('\n', "\r\n"))).unwrap();
    };
    let (old, new) = (ca.issue("old.test"), ca.issue("new.test"));
    (0..2).for_each(|file| save(file, &old[file]));
    let [chain, key] = paths.clone().map(Pem::file);
    let tls = ServerTls::new(chain.clone(), key.clone()).unwrap().require_clients_from(ca.pem());
    let served = start(whoami().tls(tls.unwrap())).await;
    let tls = ca.trusted().identity(chain, key).unwrap();
    for (file, name) in [(0, "old.test"), (1, "new.test")] {
        save(file, &new[file]);
        ask(&served, tls.clone()).await.unwrap();
        let spans = test.spans().await;
        assert!(
            spans.iter().rev().take(2).all(|span| attribute(span, keys::PEER_IDENTITY) == name)
        );
    }
}

#[test]
fn a_bad_certificate_or_key_is_named_at_the_start() {
    let (ca, folder) = (Authority::new("ca"), tempfile::tempdir().unwrap());
    let ([chain, key], [_, other]) = (ca.issue("a").map(Pem::text), ca.issue("b").map(Pem::text));
    for (chain, key, problem) in [
        (Pem::file(folder.path().join("gone.pem")), key.clone(), "gone.pem: "),
        (key.clone(), key, "it has no `BEGIN CERTIFICATE` block"),
        (chain.clone(), chain.clone(), "it has no unencrypted `PRIVATE KEY` block"),
        (chain, other, "it is not the key of the first certificate"),
    ] {
        assert_has(&ServerTls::new(chain, key).unwrap_err().to_string(), problem);
    }
}

#[cfg(feature = "grpc")]
#[tokio::test]
async fn one_tls_port_serves_both_wires_and_grpcs_never_falls_back_to_plain_text() {
    let (_test, ca) = (begin(), Authority::new("ca"));
    let served = start(whoami().tls(ca.server("bank.test"))).await;
    for scheme in ["", "grpcs://"] {
        let channel = Channel::builder(&format!("{scheme}{}", served.address)).tls(ca.trusted());
        let client: LabClient = channel.connect().unwrap();
        assert_eq!(client.one(note(0)).await, Ok(text("true None")));
    }
    let plain: LabClient = connect(&format!("grpc://{}", served.address)).unwrap();
    assert_has(
        &error(plain.one(note(0)).await),
        "it answers in TLS; start its address with `grpcs://`",
    );
    let unsecured = start(whoami()).await;
    match connect::<LabClient>(&format!("grpcs://{}", unsecured.address)) {
        Ok(client) => assert_has(&error(client.one(note(0)).await), "the peer does not speak TLS"),
        Err(error) => assert_has(&error.to_string(), "the system's authorities"),
    }
}
