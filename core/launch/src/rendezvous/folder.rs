//! A directory that only this user can read, held open so that it cannot be swapped for another.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, renameat, unlinkat};
use rustix::process::geteuid;

/// The start of each job's directory's name.
pub const PREFIX: &str = "spinwire-job-";

/// What has not changed for so long was left by a job that was killed while it started.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Folder(File);

impl Folder {
    /// Makes it if need be, and empties it.
    pub fn create(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let folder = Self::open(path)?;
        folder.names()?.iter().for_each(|name| folder.remove(name));
        Ok(folder)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a directory makes NFS forget which names it found missing there.
        _ = path.parent().map(File::open);
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let directory = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let facts = directory.metadata()?;
        if facts.uid() != geteuid().as_raw() || facts.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "it is not private: its owner is user {} and its mode is {:o}, where user {} and \
                 700 are needed",
                facts.uid(),
                facts.mode() & 0o7777,
                geteuid().as_raw()
            )));
        }
        Ok(Self(directory))
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        let name = |entry: rustix::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut names =
            Dir::read_from(&self.0)?.map(|it| it.map(name)).collect::<Result<Vec<_>, _>>()?;
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(name, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// A reader sees all of it or none. No two writers may have the same `writer`.
    pub fn write(&self, name: &str, writer: u64, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("draft-{writer:x}");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let written = self.file(&draft, flags).and_then(|mut file| file.write_all(bytes));
        let renamed = written.and_then(|()| Ok(renameat(&self.0, &draft, &self.0, name)?));
        renamed.inspect_err(|_| self.remove(&draft))
    }

    pub fn remove(&self, name: &str) {
        _ = unlinkat(&self.0, name, AtFlags::empty());
    }

    fn file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}

/// Gives `None` for a file that is not there, or that another host has just removed.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESTALE)) => Ok(None),
        result => result.map(Some),
    }
}

/// Removes this user's abandoned job directories from `parent`.
pub fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let digits = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        let is_old = || {
            let age = entry.metadata().and_then(|facts| facts.modified()).map(|at| at.elapsed());
            matches!(age, Ok(Ok(age)) if age > ABANDONED_AFTER)
        };
        if digits.is_some_and(|it| it.len() == 32 && u128::from_str_radix(it, 16).is_ok())
            && is_old()
            && Folder::create(&entry.path()).is_ok()
        {
            _ = fs::remove_dir(entry.path());
        }
    }
}
