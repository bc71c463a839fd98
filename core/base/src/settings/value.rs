//! Reading values as people type them, and showing them in a form that reads back the same.

use std::path::PathBuf;
use std::time::Duration;

use spinwire_engine::Config as Sizes;

/// A value, or what to write instead.
pub(super) type Parsed<T> = Result<T, String>;

/// Short enough to add to any instant.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// What reports and the manual write for a setting that has no value.
const NONE: &str = "none";

pub(super) trait Show {
    fn show(&self) -> String;
}

/// A value that is one of a few words.
pub(super) trait Choice: Copy + PartialEq + 'static {
    const WORDS: &[(&str, Self)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Adaptive,
    Spin,
}

impl Choice for Wait {
    const WORDS: &[(&str, Self)] = &[("adaptive", Self::Adaptive), ("spin", Self::Spin)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Manual,
    Background,
}

impl Choice for Progress {
    const WORDS: &[(&str, Self)] = &[("manual", Self::Manual), ("background", Self::Background)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReductionOrder {
    Hosts,
    Ranks,
}

impl Choice for ReductionOrder {
    const WORDS: &[(&str, Self)] = &[("hosts", Self::Hosts), ("ranks", Self::Ranks)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SingleCopy {
    Auto,
    Always,
    Never,
}

impl Choice for SingleCopy {
    const WORDS: &[(&str, Self)] =
        &[("auto", Self::Auto), ("always", Self::Always), ("never", Self::Never)];
}

pub(super) fn choice<T: Choice>(text: &str) -> Parsed<T> {
    let words: Vec<_> = T::WORDS.iter().map(|&(word, _)| word).collect();
    Ok(T::WORDS[position(&text.to_lowercase(), &words)?].1)
}

/// Where `word` is among `known`, or the advice to give.
pub(super) fn position(word: &str, known: &[&str]) -> Parsed<usize> {
    known.iter().position(|&name| name == word).ok_or_else(|| {
        let choices = format!("choose from {}", known.join(", "));
        match nearest(word, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`? Otherwise {choices}"),
            None => choices,
        }
    })
}

/// The known word that `word` was most likely meant to be, if any is like it.
pub(super) fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Jaro-Winkler finds cut-off words, and the edit distance finds slips in short ones.
    let likeness = |name: &str| strsim::jaro_winkler(word, name);
    known
        .filter(|name| likeness(name) > 0.8 || strsim::damerau_levenshtein(word, name) == 1)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Refuses what some settings would take for a name or a path, which it was not meant as.
pub(super) fn literal(text: &str, may_be_empty: bool) -> Parsed<&str> {
    if text.starts_with(['"', '\'', '“', '‘']) {
        return Err("leave out the quotes, which only a shell removes".into());
    }
    if may_be_empty && text.eq_ignore_ascii_case(NONE) {
        return Err("leave it unset or empty to have the default".into());
    }
    Ok(text)
}

/// The entries of a list.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

pub(super) fn is_separator(letter: char) -> bool {
    matches!(letter, ',' | ';') || letter.is_whitespace()
}

/// Whether it could name a device or an interface, and is no pattern or mistyped address.
pub(super) fn is_name(word: &str) -> bool {
    word.starts_with(char::is_alphanumeric)
        && word.contains(char::is_alphabetic)
        && !word.contains(['/', '^', '*'])
        && !word.eq_ignore_ascii_case(NONE)
}

/// Text that was pasted may have a no-break space before a unit.
fn with_plain_spaces(text: &str) -> String {
    text.replace(char::is_whitespace, " ")
}

pub(super) fn count<const LEAST: u32>(text: &str) -> Parsed<u32> {
    let most = Sizes::MAX_COUNT;
    let count = text.parse().ok().filter(|count| (LEAST..=most).contains(count));
    count.ok_or_else(|| format!("write a whole number from {LEAST} to {most}, in digits alone"))
}

pub(super) fn size(text: &str) -> Parsed<u32> {
    // With more digits, the parser's rounding can overflow.
    let is_short = text.bytes().filter(u8::is_ascii_digit).count() < 20;
    let parse = || parse_size::Config::new().with_binary().parse_size(with_plain_spaces(text)).ok();
    let bytes = is_short.then(parse).flatten();
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| "write a size below 4 GiB, such as `65536`, `64K` or `4 MiB`".into())
}

/// Reads a time such as `500 ms`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&with_plain_spaces(text).to_lowercase()).ok(),
    };
    duration.filter(|&duration| duration <= LONGEST).ok_or_else(|| {
        "write a time of up to 365 days, such as `10s`, `500 ms`, `2m`, or `2.5` for seconds".into()
    })
}

pub(super) fn duration_unless_empty(text: &str) -> Parsed<Option<Duration>> {
    (!text.is_empty()).then(|| duration(text)).transpose()
}

/// A time to wait for somebody. Elsewhere 0 often means no limit, but here nobody would be in time.
pub(super) fn patience(text: &str) -> Parsed<Duration> {
    Some(duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "write a time above 0; `365d` serves for no limit".into())
}

/// Made absolute, so that it keeps its meaning if the process changes directory.
pub(super) fn path(text: &str) -> Parsed<Option<PathBuf>> {
    if text.starts_with('~') || text.contains('$') {
        return Err("write the path in full, since only a shell expands `~` and `$`".into());
    }
    let path = (!text.is_empty()).then(|| std::path::absolute(text));
    path.transpose().map_err(|cause| format!("write an absolute path ({cause})"))
}

pub(super) fn provider(text: &str) -> Parsed<Option<String>> {
    let name = text.split(';').map(str::trim).collect::<Vec<_>>().join(";").to_lowercase();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-;".contains(letter);
    let lacks_a_layer = name.contains(';') && name.split(';').any(str::is_empty);
    if name.len() > 64 || lacks_a_layer || !name.chars().all(is_plain) {
        return Err("write one provider as `fi_info` names it, such as `tcp;ofi_rxm`".into());
    }
    Ok((!name.is_empty()).then_some(name))
}

impl Show for Option<String> {
    fn show(&self) -> String {
        self.clone().unwrap_or_default()
    }
}

impl<T: Choice> Show for T {
    fn show(&self) -> String {
        T::WORDS.iter().filter(|(_, value)| value == self).map(|&(word, _)| word).take(1).collect()
    }
}

impl Show for u32 {
    fn show(&self) -> String {
        self.to_string()
    }
}

impl Show for Duration {
    fn show(&self) -> String {
        humantime::format_duration(*self).to_string()
    }
}

impl Show for Option<Duration> {
    fn show(&self) -> String {
        self.as_ref().map(Show::show).unwrap_or_default()
    }
}

impl Show for Option<PathBuf> {
    fn show(&self) -> String {
        self.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
    }
}
