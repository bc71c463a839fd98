//! A board of files, on a file system that all ranks see.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use super::board::Board;
use super::folder::{self, Folder, if_present};
use super::roll::Nonce;
use crate::{cannot_join, late};
use spinwire_base::error::{Error, Result};
use spinwire_base::message::Rank;
use spinwire_sys::describe_failure;

pub struct Directory {
    pub path: PathBuf,
    folder: Option<Folder>,
    /// Why the ranks meet here, for errors, if that is not plain.
    why: String,
}

impl Directory {
    pub fn new(parent: &Path, job: &str) -> Self {
        // A job's name may hold any text, and other users may have a job of the same name.
        let name = Sha256::digest(format!("{} {job}", geteuid().as_raw()));
        Self {
            path: parent.join(format!("{}{name:.32x}", folder::PREFIX)),
            folder: None,
            why: String::new(),
        }
    }

    pub fn because(self, why: &str) -> Self {
        Self { why: format!(" (chosen since {why})"), ..self }
    }

    /// `None` if the directory or the file is not there.
    fn within<T>(&self, action: impl FnOnce(&Folder) -> io::Result<T>) -> Result<Option<T>> {
        let outcome = self.folder.as_ref().map_or(Ok(None), |folder| if_present(action(folder)));
        outcome.map_err(|cause| self.failure(&cause))
    }

    /// If this rank could not make it, neither can rank 0, and there is nothing to wait for.
    fn check_parent(&self) -> io::Result<()> {
        let nearest = self.path.ancestors().skip(1).find(|path| path.exists());
        let wanted = Access::WRITE_OK | Access::EXEC_OK;
        Ok(nearest.map_or(Ok(()), |path| accessat(CWD, path, wanted, AtFlags::EACCESS))?)
    }

    fn failure(&self, cause: &io::Error) -> Error {
        let action = format!("meet in the directory {}{}", self.path.display(), self.why);
        cannot_join(match cause.raw_os_error() {
            Some(libc::EMFILE) => describe_failure(&action, cause),
            _ => format!(
                "cannot {action}: {cause}; {}set `rendezvous` to a directory that you can write \
                 and that all ranks see, or to rank 0's host:port",
                if self.path.is_symlink() || self.path.exists() { "remove it, or " } else { "" }
            ),
        })
    }
}

impl Board for Directory {
    fn put_up(&mut self) -> Result<()> {
        if self.folder.is_none() {
            self.path.parent().into_iter().for_each(folder::sweep);
        }
        self.folder = Some(Folder::create(&self.path).map_err(|cause| self.failure(&cause))?);
        Ok(())
    }

    fn find(&mut self) -> Result<bool> {
        let found = if_present(Folder::open(&self.path)).and_then(|found| match found {
            None => self.check_parent().map(|()| None),
            found => Ok(found),
        });
        self.folder = found.map_err(|cause| self.failure(&cause))?;
        Ok(self.folder.is_some())
    }

    fn names(&mut self) -> Result<Vec<String>> {
        self.within(Folder::names).map(Option::unwrap_or_default)
    }

    fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        self.within(|folder| folder.read(name))
    }

    fn write(&mut self, name: &str, writer: Nonce, bytes: &[u8]) -> Result<bool> {
        Ok(self.within(|folder| folder.write(name, writer, bytes))?.is_some())
    }

    fn remove(&mut self, name: &str) {
        self.folder.iter().for_each(|folder| folder.remove(name));
    }

    fn take_down(&mut self) {
        self.names().into_iter().flatten().for_each(|name| self.remove(&name));
        _ = std::fs::remove_dir(&self.path);
    }

    fn late(&self, ranks: &[Rank]) -> Error {
        let way = format!("in the directory {}{}", self.path.display(), self.why);
        let advice = "; if the ranks do not all see that directory, set `rendezvous` to one that \
                      they do, or to rank 0's host:port";
        late(ranks, &way, advice)
    }
}
