//! Writing the settings file. It takes the place of the one in use, so it keeps what that says.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use toml::{Spanned, Value};

use super::Outcome;

const FILE_VARIABLE: &str = "SPINWIRE_CONFIG";

pub(super) struct Output {
    path: PathBuf,
    may_replace: bool,
    /// The text and the permissions of the file in use, which may hold a key.
    in_use: Option<(String, Permissions)>,
}

impl Output {
    /// Fails now for what would otherwise fail after all the timing.
    pub fn prepare(path: &Path, may_replace: bool) -> Outcome<Self> {
        let path = std::path::absolute(path)?;
        let exists = path.symlink_metadata().is_ok();
        if path.is_dir() {
            return Err(cannot_write(&path, io::ErrorKind::IsADirectory.into()).into());
        }
        if exists && !may_replace {
            let remedy = "name another file with --output, or replace it with --force";
            return Err(format!("{} exists; {remedy}", path.display()).into());
        }
        let changed = path.parent().filter(|_| !exists).unwrap_or(&path);
        access(changed, Access::WRITE_OK).map_err(|cause| cannot_write(&path, cause.into()))?;

        let mut variables = std::env::vars_os();
        let named = variables.find(|(name, _)| name.eq_ignore_ascii_case(FILE_VARIABLE));
        let named = named.map(|(_, path)| path.to_string_lossy().trim().to_owned());
        let in_use = named.filter(|path| !path.is_empty()).map(|path| {
            let read = || Ok((fs::read_to_string(&path)?, fs::metadata(&path)?.permissions()));
            read().map_err(|cause: io::Error| format!("cannot read {path}: {cause}"))
        });
        Ok(Self { path, may_replace, in_use: in_use.transpose()? })
    }

    /// Gives words on how to use the file.
    pub fn write(&self, notes: &[String], changes: &[(&str, String)]) -> Outcome<String> {
        let path = self.path.to_string_lossy();
        let usage = format!("export {FILE_VARIABLE}={}", shlex::try_quote(&path)?);
        let notes = [notes, &[format!("To use this file: {usage}")]].concat();
        let text = compose(self.in_use.as_ref().map(|(text, _)| &**text), &notes, changes)?;
        self.save(&text).map_err(|cause| cannot_write(&self.path, cause))?;
        let kept = self.in_use.as_ref().map_or("", |_| ", with the settings of the file in use");
        Ok(format!("Wrote {path}{kept}. To use it:\n  {usage}"))
    }

    fn save(&self, text: &str) -> io::Result<()> {
        let mode = self.in_use.as_ref().map_or(0o666, |(_, it)| it.mode() & 0o666 | 0o600);
        let create = |path: &Path| {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
            file.write_all(text.as_bytes()).inspect_err(|_| _ = fs::remove_file(path))
        };
        match fs::canonicalize(&self.path) {
            // A full disk must not cost the old file.
            Ok(old) if self.may_replace && old.is_file() => {
                let new = old.with_extension(format!("{}.new", std::process::id()));
                create(&new).and_then(|()| fs::rename(&new, old))
            }
            _ => create(&self.path),
        }
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> String {
    format!("cannot write {}: {cause}; name another file with --output", path.display())
}

/// The `old` text, with the lines that `changes` replace made into comments, and then ours.
pub(super) fn compose(
    old: Option<&str>,
    notes: &[String],
    changes: &[(&str, String)],
) -> Outcome<String> {
    let mut text = old.unwrap_or("version = 1").trim_end().to_owned();
    let entries: BTreeMap<Spanned<String>, Spanned<Value>> = toml::from_str(&text)?;
    let is_replaced = |key: &str| {
        let name = key.trim().to_lowercase().replace(['-', ' '], "_");
        changes.iter().any(|(changed, _)| name.ends_with(changed))
    };
    let replaced = entries.iter().filter(|(key, _)| is_replaced(key.get_ref()));
    let mut spans: Vec<_> = replaced.map(|(key, it)| key.span().start..it.span().end).collect();
    spans.sort_by_key(|span| span.start);
    for span in spans.into_iter().rev() {
        let comment = format!("# Before tuning: {}", text[span.clone()].replace('\n', "\n# "));
        text.replace_range(span, &comment);
    }
    text += "\n\n";
    text.extend(notes.iter().flat_map(|note| note.lines()).map(|line| format!("# {line}\n")));
    text.extend(changes.iter().map(|(name, value)| format!("{name} = \"{value}\"\n")));
    Ok(text)
}
