//! The client, which calls by key and counts where its calls land.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use harness::control::reply;
use harness::shard::{Census, Command, Tally};
use spanwire::Call;
use spanwire_shard::Target;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::sharded::{Found, Key, StoreClient};

const KEYS: u32 = 200_000;
const HOT_SHARE: f64 = 0.3;
/// How long a probe waits, which is also how late it can notice a move.
const PROBE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Client {
    store: StoreClient,
    target: Option<Target>,
    state: Arc<Mutex<(Tally, Vec<u32>)>>,
}

impl Client {
    pub fn connect(address: &str, assigned: bool) -> Result<Client> {
        let target = assigned.then(|| Target::new(address, crate::TARGET)).transpose()?;
        let store = target.as_ref().map_or_else(|| spanwire::connect(address), Target::connect)?;
        Ok(Client { store, target, state: Arc::default() })
    }

    pub async fn obey(&self, command: Command) -> Result<()> {
        match command {
            Command::Start { callers, period, skewed } => {
                for _ in 0..callers {
                    tokio::spawn(self.clone().keep_calling(period, skewed));
                }
            }
            Command::Heat(keys) => self.state().1 = keys,
            Command::Spin(threads) => {
                for _ in 0..threads {
                    std::thread::spawn(|| (0..u64::MAX).map(std::hint::black_box).max());
                }
            }
            Command::Tally => return reply(&std::mem::take(&mut self.state().0)),
            Command::KeysOf(process) => {
                let mut keys = Vec::new();
                for id in 0..KEYS {
                    keys.extend((self.read(id).await?.process == process).then_some(id));
                    if keys.len() == 2 {
                        break;
                    }
                }
                return reply(&keys);
            }
            Command::AwaitMove { key, from } => {
                while !self.read(key).timeout(PROBE).await.is_ok_and(|it| it.process != from) {
                    sleep(Duration::from_millis(1)).await;
                }
            }
            Command::Census => {
                let report = self.target.as_ref().context("there is no assigner")?.report().await;
                let report = report.map_or_default(|mut all| all.targets.remove(0));
                let count = |state| report.servers.iter().filter(|it| it.state == state).count();
                let (serving, spare) = (count("serving"), count("spare"));
                return reply(&Census { serving, spare, evictions: report.evictions });
            }
            command => bail!("{command:?} is not for a connected client"),
        }
        reply(&())
    }

    fn state(&self) -> std::sync::MutexGuard<'_, (Tally, Vec<u32>)> {
        self.state.lock().expect("no holder panics")
    }

    fn read(&self, id: u32) -> Call<Found> {
        self.store.read(Key { id }).key(id)
    }

    async fn keep_calling(self, period: Option<Duration>, skewed: bool) {
        let mut pace = period.map(interval);
        pace.iter_mut().for_each(|pace| pace.set_missed_tick_behavior(MissedTickBehavior::Skip));
        loop {
            if let Some(pace) = &mut pace {
                pace.tick().await;
            }
            let hot = fastrand::choice(&self.state().1).copied();
            let usual = fastrand::f64().powi(if skewed { 2 } else { 1 }) * f64::from(KEYS);
            let id = hot.filter(|_| fastrand::f64() < HOT_SHARE).unwrap_or(usual as u32);
            let found = self.read(id).await;
            let tally = &mut self.state().0;
            match found {
                Ok(found) if found.id == id => {
                    *tally.by_process.entry(found.process).or_default() += 1;
                    tally.hits += u64::from(found.hit);
                }
                _ => tally.errors += 1,
            }
        }
    }
}
