//! A small disk that can be filled.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{bail, ensure};

pub(crate) struct Disk(PathBuf);

impl Disk {
    pub(crate) fn mount(name: &str, mebibytes: u64) -> anyhow::Result<Disk> {
        let (path, size) = (std::path::absolute(name)?, format!("size={mebibytes}m"));
        fs::create_dir(&path)?;
        let mount = Command::new("mount").args(["-t", "tmpfs", "-o", &size, name, name]).status();
        ensure!(mount?.success(), "cannot mount a tmpfs on {}", path.display());
        Ok(Disk(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Takes all the space that is free now.
    pub(crate) fn fill(&self) -> anyhow::Result<()> {
        let filler = File::options().create(true).append(true).open(self.0.join("filler"))?;
        match io::copy(&mut io::repeat(0), &mut io::BufWriter::with_capacity(1 << 16, filler)) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
            other => bail!("cannot fill {}: {other:?}", self.0.display()),
        }
    }

    pub(crate) fn free(&self) -> io::Result<()> {
        fs::remove_file(self.0.join("filler"))
    }
}
