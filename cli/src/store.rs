//! The repository and the agent that fills it, as the command line names them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use spanwire_collector::agent::Agent;
use spanwire_collector::{
    ClickHouseOptions, ClickHouseStore, Repository, SqliteStore, StoreOptions,
};
use spanwire_trace::log;

const DATA_DIR: &str = "SPANWIRE_DATA_DIR";
/// The subfolder in which the agent keeps its place in the logs.
const AGENT: &str = "agent";
const PASSWORD: &str = "SPANWIRE_CLICKHOUSE_PASSWORD";

/// Where traces are kept.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Data {
    /// Use the traces in this folder [default: the user's data folder]
    #[arg(long = "data", id = "data", value_name = "DIR", env = DATA_DIR)]
    pub dir: Option<PathBuf>,
}

/// A store in ClickHouse, in place of the one in a folder.
#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct ClickHouse {
    /// Use the traces in ClickHouse: http[s]://[USER@]HOST:PORT[/DATABASE], with commas between shards
    #[allow(rustdoc::broken_intra_doc_links, reason = "it is also the help text")]
    #[arg(long = "clickhouse", id = "clickhouse", value_name = "URL", value_delimiter = ',')]
    pub urls: Vec<String>,
    /// Give ClickHouse the password in this file [default: the one in $SPANWIRE_CLICKHOUSE_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "clickhouse")]
    pub clickhouse_password_file: Option<PathBuf>,
    /// For ClickHouse, trust the authorities in this PEM file, and no others
    #[arg(long, value_name = "FILE", requires = "clickhouse")]
    pub clickhouse_ca: Option<PathBuf>,
}

/// An open repository, and where it is, to follow "in".
pub(crate) type Opened = (Arc<dyn Repository>, String);

/// Where traces are kept, and which span logs are read into them.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Store {
    /// The repository's folder.
    #[command(flatten)]
    pub data: Data,
    /// Its ClickHouse servers. The folder then has only the agent's place in the logs.
    #[command(flatten)]
    pub clickhouse: ClickHouse,
    /// Take in the span logs in this folder [default: $SPANWIRE_LOG_DIR, or the user's state folder]
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,
    /// Take in no span logs
    #[arg(long, conflicts_with = "logs")]
    pub no_logs: bool,
}

impl Data {
    pub(crate) fn path(&self) -> anyhow::Result<PathBuf> {
        self.dir.clone().map_or_else(SqliteStore::default_dir, Ok).context("give --data DIR")
    }
}

impl ClickHouse {
    pub(crate) fn is_given(&self) -> bool {
        !self.urls.is_empty()
    }

    /// Opens this store, or if none is given the one in `data`. It blocks.
    pub(crate) fn open_or(
        &self,
        data: &Data,
        limits: StoreOptions,
        read_only: bool,
    ) -> anyhow::Result<Opened> {
        if !self.is_given() {
            let path = data.path()?;
            return Ok((Arc::new(SqliteStore::open(&path, limits)?), path.display().to_string()));
        }
        let (urls, password, ca) =
            (self.urls.clone(), self.password()?, self.clickhouse_ca.clone());
        let store =
            ClickHouseStore::open(&ClickHouseOptions { urls, password, ca, limits, read_only })?;
        let place = store.to_string();
        Ok((Arc::new(store), place))
    }

    /// Only the end of its line is cut off: a password may end in a space.
    fn password(&self) -> anyhow::Result<Option<String>> {
        let text = match &self.clickhouse_password_file {
            Some(file) => Some(
                std::fs::read_to_string(file)
                    .with_context(|| format!("cannot use {}", file.display()))?,
            ),
            None => std::env::var_os(PASSWORD).map(|text| text.to_string_lossy().into()),
        };
        Ok(text
            .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
    }
}

/// Without its URLs, in which a password may be misplaced.
impl std::fmt::Debug for ClickHouse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClickHouse").field("shards", &self.urls.len()).finish_non_exhaustive()
    }
}

impl Store {
    pub(crate) fn log_dir(&self) -> anyhow::Result<Option<PathBuf>> {
        let dir = (!self.no_logs).then(|| self.logs.clone().map_or_else(log::default_dir, Ok));
        dir.transpose().context("give --logs DIR or --no-logs")
    }

    /// Whether `--data` alone names traces that this host's logs never went into, such as imported
    /// ones. Looking at those must not mix this host's in, for whoever gets the folder next.
    pub(crate) fn is_from_elsewhere(&self, repository: &dyn Repository) -> anyhow::Result<bool> {
        let Some(dir) = &self.data.dir else { return Ok(false) };
        let is_own = std::env::var_os(DATA_DIR).is_some_and(|own| own == *dir);
        Ok(self.logs.is_none()
            && !is_own
            && !dir.join(AGENT).exists()
            && !repository.services()?.is_empty())
    }

    /// Its cursor lives with the data, so a server and the commands beside it share the work.
    pub(crate) fn agent(&self, into: &Arc<dyn Repository>) -> anyhow::Result<Option<Agent>> {
        let Some(logs) = self.log_dir()? else { return Ok(None) };
        Ok(Some(Agent::new(&logs, &self.data.path()?.join(AGENT), into.clone())))
    }
}
