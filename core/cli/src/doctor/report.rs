//! The file that a user can send to whoever helps them.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::Serialize;

use super::examination::{Examination, Link};
use super::summary::Summary;

/// It goes up when a field is removed or changes its meaning.
const FORMAT: u32 = 1;

/// Settings show no key, and nothing here is an endpoint's address, which would hold one.
#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    page: Vec<&'a str>,
    ranks: &'a [Examination],
    links: &'a [Link],
}

/// Saves it where it is `asked` for, or else under a new name if the job has several hosts. Says
/// whether all that was asked for was done.
pub(super) fn save(summary: &Summary, page: &str, asked: Option<&Path>) -> bool {
    let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let (path, file) = match asked {
        Some(path) => (path.into(), File::create(path)),
        None if summary.hosts.len() < 2 => return true,
        None => {
            let path = PathBuf::from(format!("spinwire-doctor-{seconds}.json"));
            (path.clone(), File::create_new(path))
        }
    };
    let (ranks, links) = (&summary.examinations, &summary.links);
    let report = Report { format: FORMAT, page: page.lines().collect(), ranks, links };
    let text = serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n";
    let saved = file.and_then(|mut file| file.write_all(text.as_bytes()));
    let (path, host) = (path.display(), summary.hosts.first().map_or("", |host| &host.label));
    match &saved {
        Ok(()) => {
            crate::say("doctor", format!("the report is in {path} on {host}; it holds no key"))
        }
        Err(cause) => {
            crate::say("doctor", format!("cannot save {path}: {cause}; name a file with --report"))
        }
    }
    saved.is_ok() || asked.is_none()
}
