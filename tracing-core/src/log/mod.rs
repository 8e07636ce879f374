//! The span log: the files that every traced process writes, and how to read them.
//!
//! A folder holds [files](LogFile), a file holds [blocks](Block), and each block decodes alone.
//! `docs/span-log.md` specifies the format.
//!
//! ```no_run
//! use spanwire_trace::log::{self, Entry};
//!
//! for file in log::files(&log::default_dir()?)? {
//!     for entry in file.blocks_from(0)? {
//!         match entry? {
//!             Entry::Block(block) => println!("{} spans", block.spans()?.len()),
//!             Entry::Damaged(damage) => eprintln!("{}: {damage}", file.path.display()),
//!         }
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod appender;
mod block;
mod cap;
mod decode;
mod encode;
mod excerpt;
mod files;
mod format;
mod reader;
#[cfg(test)]
mod tests;
mod view;
mod watch;

pub(crate) use self::appender::Appender;
pub use self::block::{Block, DecodeError, Summary};
pub(crate) use self::encode::{BlockBuilder, Counts};
pub use self::excerpt::Excerpts;
pub use self::files::{LogFile, default_dir, files};
pub(crate) use self::format::{MAX_NAME, MAX_SHARED_ATTRIBUTES, MAX_SHARED_BYTES};
pub use self::reader::{Blocks, Damage, Entry};
pub use self::view::{Notes, SpanView, ValueView};
pub use self::watch::{Change, Watch};
