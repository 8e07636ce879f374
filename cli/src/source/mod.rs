//! Where a command finds traces: in this host's repository, or at a server.

mod local;
mod remote;

use std::io::Write;
use std::path::PathBuf;

use spanwire_collector::api::{self, SearchReply};
use spanwire_collector::filter::FilterError;
use spanwire_collector::repository::{Cursor, Order, Search, Selection, TimeRange};
use spanwire_trace::{Trace, TraceId};

pub(crate) use self::local::Local;
pub(crate) use self::remote::Remote;
use crate::store::Store;

#[derive(Debug, clap::Args)]
#[group(id = "source")]
#[command(next_help_heading = "Where to look")]
pub(crate) struct Arguments {
    #[command(flatten)]
    store: Store,
    /// Ask the collector at this URL, in place of this host's traces
    #[arg(long, value_name = "URL", conflicts_with_all = ["logs", "no_logs", "clickhouse"])]
    server: Option<String>,
    /// Send the token in this file [default: the one in $SPANWIRE_TOKEN, if any]
    #[arg(long, value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file, and no others
    #[arg(long, value_name = "FILE", requires = "server")]
    ca: Option<PathBuf>,
}

/// Which spans a command is about.
#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct Wanted {
    /// What one of a trace's spans must be like, such as 'service=payments and duration>500ms'
    pub(crate) filter: Vec<String>,
    /// Only spans that began since this time (2027-01-15T08:00:00Z) or this long ago (15m)
    #[arg(long, value_name = "TIME", value_parser = api::parse_time)]
    pub(crate) since: Option<u64>,
    /// Only spans that began by this time
    #[arg(long, value_name = "TIME", value_parser = api::parse_time)]
    pub(crate) until: Option<u64>,
}

pub(crate) enum Source {
    Local(Box<Local>),
    Remote(Remote),
}

impl Arguments {
    pub(crate) fn open(&self) -> anyhow::Result<Source> {
        Ok(match &self.server {
            Some(url) => {
                Source::Remote(Remote::new(url, self.token_file.as_deref(), self.ca.as_deref())?)
            }
            None => Source::Local(Box::new(Local::open(&self.store)?)),
        })
    }
}

impl Wanted {
    /// Ends the process as for any bad argument, if the filter or the range has a mistake.
    pub(crate) fn check(&self) {
        let mistake = match self.selection() {
            Err(mistake) => mistake.to_string(),
            Ok(Selection { range, .. }) if range.start > range.end => {
                "--since is later than --until, so nothing can match; swap them".into()
            }
            Ok(_) => return,
        };
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{mistake}\n")).exit();
    }

    fn selection(&self) -> Result<Selection, FilterError> {
        Ok(Selection { filter: self.filter.join(" ").parse()?, range: self.range() })
    }

    fn range(&self) -> TimeRange {
        TimeRange { start: self.since.unwrap_or(0), end: self.until.unwrap_or(u64::MAX) }
    }

    /// As parameters of the server's API.
    pub(crate) fn parameters(&self) -> Vec<(&'static str, String)> {
        let TimeRange { start, end } = self.range();
        let [start, end] = [start, end].map(api::format_time);
        vec![("filter", self.filter.join(" ")), ("start", start), ("end", end)]
    }
}

impl Source {
    /// Makes sure that every span of this host that ended before the command began can be found.
    pub(crate) fn catch_up(&mut self) {
        if let Source::Local(local) = self {
            local.catch_up();
        }
    }

    /// With its times as recorded.
    pub(crate) fn trace(&mut self, id: TraceId) -> anyhow::Result<Option<Trace>> {
        match self {
            Source::Local(local) => local.trace(id),
            Source::Remote(remote) => remote.trace(id),
        }
    }

    pub(crate) fn search(
        &self,
        wanted: &Wanted,
        order: Order,
        limit: usize,
        after: Option<Cursor>,
    ) -> anyhow::Result<SearchReply> {
        match self {
            Source::Local(local) => {
                let search = Search { selection: wanted.selection()?, order, limit, after };
                Ok(local.repository.search(&search)?.into())
            }
            Source::Remote(remote) => {
                let mut parameters = wanted.parameters();
                parameters.push(("limit", limit.to_string()));
                parameters.extend((order == Order::Slowest).then(|| ("order", "slowest".into())));
                parameters.extend(after.map(|cursor| ("after", cursor.to_string())));
                remote.json("search", &parameters)
            }
        }
    }

    /// Writes whole traces, a line each. The inner result is that of writing.
    pub(crate) fn export(
        &self,
        wanted: &Wanted,
        out: &mut dyn Write,
    ) -> anyhow::Result<std::io::Result<()>> {
        let local = match self {
            Source::Local(local) => local,
            Source::Remote(remote) => return remote.copy("export", &wanted.parameters(), out),
        };
        for trace in local.repository.traces(&wanted.selection()?)? {
            if let Err(error) = api::write_line(&trace?, &mut *out) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}

/// Where it looks, to follow "in".
impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Source::Local(local) => local.fmt(f),
            Source::Remote(remote) => remote.fmt(f),
        }
    }
}
