//! Machines of the test's own: network namespaces, each wired to a hub by a veth for each link.
//!
//! Nothing leads out of them. They are removed when they are dropped.

use std::path::Path;
use std::process::Command;

use spanwire_trace::transport::random;

use super::host::{Host, Process, SPANWIRE, Settings};

/// A host in a namespace. The hub is number 0, and its end of each link is a bridge.
pub(super) struct Machine {
    pub(super) host: Host,
    namespace: String,
    number: usize,
}

/// A separate network between all the machines, by its number.
#[derive(Clone, Copy)]
pub(super) struct Link(pub(super) u8);

impl Machine {
    pub(super) fn hub(links: &[Link]) -> Machine {
        let hub = Machine::new(0);
        for &link in links {
            hub.ip(&format!("link add {} type bridge", link.device()));
            hub.join(link);
        }
        hub
    }

    /// A new machine on these links of the `hub`.
    pub(super) fn wired(hub: &Machine, number: usize, links: &[Link]) -> Machine {
        let machine = Machine::new(number);
        for &link in links {
            let (device, there) = (link.device(), &machine.namespace);
            hub.ip(&format!(
                "link add {device}-{number} type veth peer name {device} netns {there}"
            ));
            hub.ip(&format!("link set {device}-{number} master {device} up"));
            machine.join(link);
        }
        machine
    }

    pub(super) fn address(&self, link: Link) -> String {
        format!("10.0.{}.{}", link.0, self.number + 1)
    }

    /// As [`Host::command`]. The child is `program` itself, so that signals reach it.
    pub(super) fn command(&self, program: impl AsRef<Path>, settings: Settings<'_>) -> Command {
        let mut command = self.host.command("ip", settings);
        command.args(["netns", "exec", &self.namespace]).arg(program.as_ref());
        command
    }

    pub(super) fn spanwire(&self, arguments: &[&str], settings: Settings<'_>) -> Process {
        Process::start(self.command(SPANWIRE, settings).args(arguments))
    }

    /// Pulls its cable out, or puts it back.
    pub(super) fn connect(&self, link: Link, is_connected: bool) {
        self.ip(&format!(
            "link set {} {}",
            link.device(),
            if is_connected { "up" } else { "down" }
        ));
    }

    /// The bytes that it has sent and received on a link, with all their headers.
    pub(super) fn bytes(&self, link: Link) -> [u64; 2] {
        let shown = self.ip(&format!("-json -statistics link show {}", link.device()));
        let shown: serde_json::Value = serde_json::from_slice(&shown).unwrap();
        ["tx", "rx"].map(|way| shown[0]["stats64"][way]["bytes"].as_u64().unwrap())
    }

    fn new(number: usize) -> Machine {
        let namespace = format!("spanwire-test-{:x}", random());
        ip(&format!("netns add {namespace}"));
        let machine = Machine { host: Host::new(), namespace, number };
        machine.ip("link set lo up");
        machine
    }

    fn join(&self, link: Link) {
        self.ip(&format!("address add {}/24 dev {}", self.address(link), link.device()));
        self.connect(link, true);
    }

    fn ip(&self, arguments: &str) -> Vec<u8> {
        ip(&format!("-netns {} {arguments}", self.namespace))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.namespace]).status();
    }
}

impl Link {
    fn device(self) -> String {
        format!("net{}", self.0)
    }
}

fn ip(arguments: &str) -> Vec<u8> {
    let output = Command::new("ip").args(arguments.split(' ')).output().expect("iproute2's `ip`");
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
