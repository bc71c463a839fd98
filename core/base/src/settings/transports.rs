//! The values of the settings `transports` and `require`.

use super::value::{self, Parsed, Show};
use crate::kind::TransportKind;

/// A list of transports to allow, or to exclude.
#[derive(Clone, Debug)]
pub struct Transports {
    listed: Vec<TransportKind>,
    excludes: bool,
}

impl Transports {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let text = text.to_lowercase();
        if text == "all" {
            return Ok(Self { listed: Vec::new(), excludes: true });
        }
        let excludes = text.starts_with('^');
        if !excludes && text.contains('^') || text.contains(['!', '-', '~']) {
            return Err("either allow, as in `shm,tcp`, or exclude, as in `^verbs,ofi`".into());
        }
        let names = TransportKind::ALL.map(TransportKind::name);
        let mut listed = value::words(&text.replace('^', ","))
            .map(|word| match value::position(word, &names) {
                Ok(index) => Ok(TransportKind::ALL[index]),
                Err(advice) => Err(format!("no transport is named {word:?}; {advice}")),
            })
            .collect::<Parsed<Vec<_>>>()?;
        if listed.is_empty() {
            return Err(format!("name at least one of {}", names.join(", ")));
        }
        listed.sort();
        listed.dedup();
        Ok(Self { listed, excludes })
    }

    pub(super) fn parse_unless_empty(text: &str) -> Parsed<Option<Self>> {
        (!text.is_empty()).then(|| Self::parse(text)).transpose()
    }

    /// Whether it is allowed by name, not merely left in.
    pub(super) fn names(&self, transport: TransportKind) -> bool {
        !self.excludes && self.listed.contains(&transport)
    }

    pub(super) fn allows(&self, transport: TransportKind) -> bool {
        let listed = self.listed.contains(&transport);
        // Nobody who writes `tcp` means to stop a rank from sending to itself.
        if self.excludes { !listed } else { listed || transport == TransportKind::Loopback }
    }
}

impl Show for Option<Transports> {
    fn show(&self) -> String {
        self.as_ref().map(Transports::show).unwrap_or_default()
    }
}

impl Show for Transports {
    fn show(&self) -> String {
        let names: Vec<_> = self.listed.iter().map(|transport| transport.name()).collect();
        match self.excludes {
            true if names.is_empty() => "all".into(),
            true => format!("^{}", names.join(",")),
            false => names.join(","),
        }
    }
}
