//! Where values come from: code, variables and the settings file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::{Spanned, Value};

use super::table::{Row, Settings, TABLE};
use super::unrelated::is_anothers;
use super::value::{self, nearest};
use crate::error::{Error, ErrorKind, Result};
use crate::variables;

const PREFIX: &str = "SPINWIRE_";
const FILE_VARIABLE: &str = "SPINWIRE_CONFIG";
/// The setting whose value no message may show.
const SECRET: &str = "key";
const FILE_VERSION: i64 = 1;
const FILE_BYTES: u64 = 1 << 20;

/// Where a setting got its value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set it.
    Default,
    /// The settings file.
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
    },
    /// The environment variable with this name.
    Variable(String),
    /// [`Config::set`](super::Config::set).
    Code,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.pad("default"),
            Self::File { path, line } => f.pad(&format!("{}:{line}", path.display())),
            Self::Variable(name) => f.pad(name),
            Self::Code => f.pad("code"),
        }
    }
}

/// A value for a known setting, not yet parsed. An empty one leaves the setting unset.
#[derive(Clone)]
pub(super) struct Assignment {
    pub row: usize,
    text: String,
    origin: Origin,
}

impl Assignment {
    pub fn new(name: &str, text: &str, origin: Origin) -> Result<Self> {
        let row = row_named(name).ok_or_else(|| unknown_name(name, &origin))?;
        Ok(Self { row, text: text.trim().to_owned(), origin })
    }

    /// The value as it may appear in a message.
    fn shown(&self) -> String {
        match TABLE[self.row].name {
            SECRET => "this text".into(),
            _ => format!("{:?}", self.text),
        }
    }

    pub fn apply(&self, settings: &mut Settings) -> Result<()> {
        let Self { row, text, origin } = self;
        if !text.is_empty() {
            let (Row { name, default, store, .. }, shown) = (&TABLE[*row], self.shown());
            // A key may be any text.
            let text = if *name == SECRET {
                Ok(&**text)
            } else {
                value::literal(text, default.is_empty())
            };
            text.and_then(|text| store(settings, text)).map_err(|advice| {
                refuse(format!("the setting `{name}` cannot be {shown} (from {origin}): {advice}"))
            })?;
            settings.origins[*row] = origin.clone();
        }
        Ok(())
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {} ({})", TABLE[self.row].name, self.shown(), self.origin)
    }
}

/// What the settings file says, followed by what the variables say.
pub(super) fn from_environment(
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Vec<Assignment>> {
    let (mut from_file, mut from_variables) = (Vec::new(), Vec::new());
    for (name, value) in variables {
        let name = name.to_string_lossy();
        let capitals = name.to_ascii_uppercase();
        // A misspelt name in small letters may well be somebody else's variable.
        let is_ours = name.starts_with(PREFIX)
            || capitals == FILE_VARIABLE
            || capitals.starts_with(PREFIX) && row_named(&name).is_some();
        if !is_ours
            || variables::ALL.contains(&&*capitals)
            || is_anothers(&canonical(&name), value.to_string_lossy().trim())
        {
            continue;
        }
        let text = value.to_str().map(str::trim).ok_or_else(|| {
            refuse(format!("the variable {name} is not UTF-8 text; set it again, or unset it"))
        })?;
        if text.is_empty() {
            continue;
        }
        if capitals == FILE_VARIABLE {
            from_file = read_file(Path::new(text))?;
        } else {
            from_variables.push(Assignment::new(&name, text, Origin::Variable(name.to_string()))?);
        }
    }
    refuse_repeats(&from_variables)?;
    from_file.append(&mut from_variables);
    Ok(from_file)
}

fn read_file(path: &Path) -> Result<Vec<Assignment>> {
    let unreadable = |cause: &dyn fmt::Display| {
        refuse(format!(
            "cannot read the settings file {}: {cause}; {FILE_VARIABLE} must name a TOML file in \
             UTF-8, or be unset",
            path.display()
        ))
    };
    let mut text = String::new();
    File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text)).map_err(
        |cause| match value::path(&path.to_string_lossy()) {
            Ok(_) => unreadable(&cause),
            Err(advice) => unreadable(&format_args!("{cause}; {advice}")),
        },
    )?;
    if text.len() as u64 > FILE_BYTES {
        return Err(unreadable(&"it is larger than 1 MiB"));
    }
    parse_file(path, &text)
}

pub(super) fn parse_file(path: &Path, text: &str) -> Result<Vec<Assignment>> {
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|mut cause| {
        let mut place = path.display().to_string();
        // The usual message quotes the line.
        if text.to_lowercase().contains(SECRET) {
            cause.set_input(None);
            place += &format!(":{}", line_at(text, cause.span().map_or(0, |span| span.start)));
        }
        refuse(format!(
            "the settings file {place} needs lines such as `wait = \"spin\"`: {}",
            cause.to_string().trim_end()
        ))
    })?;
    let origin = |key: &Spanned<String>| Origin::File {
        path: path.to_owned(),
        line: line_at(text, key.span().start),
    };
    // The version comes first, since a newer file may hold names that are unknown here.
    let (versions, entries): (Vec<_>, Vec<_>) =
        entries.iter().partition(|(key, _)| canonical(key.get_ref()) == "version");
    for (key, version) in versions {
        check_version(version, &origin(key))?;
    }
    let assignments = entries.into_iter().map(|(key, value)| {
        let (name, origin) = (key.get_ref(), origin(key));
        let text = plain_text(value).ok_or_else(|| {
            refuse(format!(
                "{name:?} (from {origin}) is not a plain value; write each setting as \
                 `name = value`, under no [section]"
            ))
        })?;
        Assignment::new(name, &text, origin)
    });
    let assignments = assignments.collect::<Result<Vec<_>>>()?;
    refuse_repeats(&assignments)?;
    Ok(assignments)
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn check_version(version: &Value, origin: &Origin) -> Result<()> {
    match plain_text(version).and_then(|text| text.trim().parse().ok()) {
        Some(1..=FILE_VERSION) => Ok(()),
        Some(newer) if newer > FILE_VERSION => Err(refuse(format!(
            "the settings file has format version {newer} (from {origin}), but spinwire {} reads \
             only version {FILE_VERSION}; upgrade spinwire",
            env!("CARGO_PKG_VERSION")
        ))),
        _ => Err(refuse(format!(
            "the settings file has no valid format version (from {origin}); write \
             `version = {FILE_VERSION}`"
        ))),
    }
}

/// A TOML value as it would be written in a variable.
fn plain_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Boolean(truth) => Some(truth.to_string()),
        Value::Array(items) => {
            Some(items.iter().map(plain_text).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Datetime(_) | Value::Table(_) => None,
    }
}

/// One source can name a setting twice by spelling it in two ways.
fn refuse_repeats(assignments: &[Assignment]) -> Result<()> {
    let mut seen = BTreeMap::new();
    for Assignment { row, origin, .. } in assignments {
        if let Some(other) = seen.insert(row, origin) {
            let name = TABLE[*row].name;
            return Err(refuse(format!(
                "the setting `{name}` is given twice (from {other} and {origin}); remove one"
            )));
        }
    }
    Ok(())
}

pub(super) fn row_named(name: &str) -> Option<usize> {
    let name = canonical(name);
    TABLE.iter().position(|row| row.name == name)
}

fn canonical(name: &str) -> String {
    let name = name.trim().to_ascii_uppercase().replace(['-', ' '], "_");
    name.strip_prefix(PREFIX).unwrap_or(&name).to_ascii_lowercase()
}

fn unknown_name(name: &str, origin: &Origin) -> Error {
    let names = || TABLE.iter().map(|row| row.name);
    let all = names().collect::<Vec<_>>().join(", ");
    refuse(if let Origin::Variable(_) = origin {
        let advice = match nearest(&canonical(name), names().chain(["config", "rank", "size"])) {
            Some(near) => format!("did you mean {PREFIX}{}?", near.to_uppercase()),
            None => format!("unset it, or choose from {all}"),
        };
        format!("the variable {name} names no setting; {advice}")
    } else {
        let advice = match nearest(&canonical(name), names()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("choose from {all}"),
        };
        format!("no setting is named {name:?} (from {origin}); {advice}")
    })
}

fn refuse(words: String) -> Error {
    Error::new(ErrorKind::Settings, words)
}
