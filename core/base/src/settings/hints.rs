//! The value of the setting `cache_hints`.

use std::collections::BTreeMap;

use super::value::{self, Choice, Parsed, Show};

/// No payload in a ring is longer.
const MOST_BYTES: u32 = 64 << 10;

/// One way in which a shared-memory ring steers the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Prefetch,
    Stream,
    Demote,
    Reply,
    Claim,
    Bypass,
    Baton,
    Own,
}

impl Choice for Hint {
    const WORDS: &[(&str, Self)] = &[
        ("prefetch", Self::Prefetch),
        ("stream", Self::Stream),
        ("demote", Self::Demote),
        ("reply", Self::Reply),
        ("claim", Self::Claim),
        ("bypass", Self::Bypass),
        ("baton", Self::Baton),
        ("own", Self::Own),
    ];
}

impl Hint {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::WORDS.iter().map(|&(_, hint)| hint)
    }

    fn is_switch(self) -> bool {
        matches!(self, Self::Claim | Self::Own)
    }

    fn parse(self, text: &str) -> Parsed<u32> {
        let size = value::size(text).ok().filter(|&bytes| bytes <= MOST_BYTES);
        let (parsed, advice) = match (self, text) {
            (_, "off" | "false" | "no") => return Ok(0),
            (_, "on" | "true" | "yes" | "1") if self.is_switch() => return Ok(1),
            _ if self.is_switch() => ((text == "0").then_some(0), "`on` or `off`"),
            // From 0 bytes would be always, where 0 turns the other hints off.
            (Self::Bypass, _) => {
                (size.filter(|&bytes| bytes > 0), "a size from 1 to 64 KiB, or `off`")
            }
            _ => (size, "a size of up to 64 KiB, or `off`"),
        };
        parsed.ok_or_else(|| format!("for `{}` write {advice}, not {text:?}", self.show()))
    }

    /// Its name and this value, in their standard forms.
    pub fn spell(self, value: u32) -> (String, String) {
        let value = match value {
            0 => "off".into(),
            _ if self.is_switch() => "on".into(),
            bytes => bytes.to_string(),
        };
        (self.show(), value)
    }
}

/// The hints that replace the processor's own. Each is a count of bytes or 1 for on, and 0 for off.
#[derive(Clone, Debug, Default)]
pub struct HintOverrides(pub BTreeMap<Hint, u32>);

impl HintOverrides {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let (text, mut overrides) = (text.to_lowercase(), BTreeMap::new());
        if text == "auto" {
            return Ok(Self(overrides));
        }
        let malformed = || "write `auto`, or a list such as `prefetch=4096, claim=off`".to_owned();
        // A size may hold a space, so an entry ends only where the next one's name begins.
        let (mut name, mut rest) = text.split_once(['=', ':']).ok_or_else(malformed)?;
        loop {
            let next = rest.split_once(['=', ':']);
            let (given, next_name) = match next {
                Some((both, _)) => {
                    both.trim_end().rsplit_once(value::is_separator).ok_or_else(malformed)?
                }
                None => (rest, ""),
            };
            let word = name.trim_matches(value::is_separator);
            let hint: Hint = value::choice(word)
                .map_err(|advice| format!("no hint is named {word:?}; {advice}"))?;
            let parsed = hint.parse(given.trim_matches(value::is_separator))?;
            if overrides.insert(hint, parsed).is_some() {
                return Err(format!("`{word}` is given twice; remove one"));
            }
            let Some((_, after)) = next else { return Ok(Self(overrides)) };
            (name, rest) = (next_name, after);
        }
    }
}

impl Show for HintOverrides {
    fn show(&self) -> String {
        let entries = self.0.iter().map(|(hint, &value)| hint.spell(value));
        let entries: Vec<_> = entries.map(|(name, value)| format!("{name}={value}")).collect();
        if entries.is_empty() { "auto".into() } else { entries.join(",") }
    }
}
