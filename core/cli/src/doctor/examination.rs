//! What one rank finds out about itself and its links.

use serde::{Deserialize, Serialize};
use spinwire::diagnosis::{self, Interface, Report};
use spinwire::{Config, Endpoint, Rank};

use super::measure::Speed;
use super::rails::Rail;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Examination {
    pub rank: Rank,
    pub version: String,
    /// Tells hosts, and network namespaces, of one name apart.
    pub place: Option<String>,
    pub report: Report,
    pub interfaces: Vec<Interface>,
    pub settings: Vec<(String, String)>,
}

impl Examination {
    pub fn new(rank: Rank) -> spinwire::Result<Self> {
        let config = Config::new();
        let settings = config.settings()?.into_iter();
        Ok(Self {
            rank,
            version: spinwire::VERSION.into(),
            place: diagnosis::place(),
            report: Report::gather(&config)?,
            interfaces: diagnosis::interfaces(&config),
            settings: settings.map(|setting| (setting.name.into(), setting.value)).collect(),
        })
    }
}

/// How one use of a link went, as `from` saw it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Link {
    pub from: Rank,
    pub to: Rank,
    pub transport: Option<String>,
    /// Why it is on a slower transport than it should be.
    pub downgrade: Option<String>,
    pub failure: Option<String>,
    pub speed: Option<Speed>,
    /// It is one of the plan's, and not just a way for reports to travel.
    pub is_planned: bool,
    /// The one port that it was confined to, if any.
    pub rail: Option<Rail>,
    /// How it works, once it has been timed.
    pub explanation: Option<String>,
}

impl Link {
    pub fn new(endpoint: &Endpoint, to: Rank, outcome: Result<Option<Speed>, String>) -> Self {
        let explanation = endpoint.explain(to).ok();
        let explanation = explanation.as_ref();
        // Without the ranks' numbers, the same failure reads the same everywhere.
        let unnumbered = |words: &String| {
            let words = words.strip_prefix(&format!("rank {to} ")).unwrap_or(words);
            words.replacen("\n  ", ": ", 1).replace("\n  ", "; ")
        };
        Self {
            from: endpoint.rank(),
            to,
            transport: explanation.and_then(|link| Some(link.transport()?.name().into())),
            downgrade: explanation.and_then(diagnosis::downgrade).map(Into::into),
            failure: outcome.as_ref().err().map(unnumbered),
            explanation: explanation.filter(|_| matches!(outcome, Ok(Some(_)))).map(|it| {
                let text = it.to_string();
                text.strip_prefix(&format!("rank {to}: ")).unwrap_or(&text).into()
            }),
            speed: outcome.ok().flatten(),
            is_planned: false,
            rail: None,
        }
    }
}
