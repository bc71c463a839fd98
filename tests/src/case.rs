//! A test: its body, and the job that runs it.

use spinwire::Endpoint;

use crate::member::{Member, patience};
use crate::profile::Profile;

#[derive(Clone, Copy)]
enum Body {
    Job(fn(&Member, &Endpoint)),
    Processes(fn(&Member)),
}

/// A test that runs as several processes.
#[derive(Clone)]
pub struct Case {
    pub(crate) name: String,
    pub(crate) ranks: u32,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) has_deaths: bool,
    pub(crate) wrapper: Vec<String>,
    body: Body,
    is_linked: bool,
    runs_alone: bool,
    condition: fn(&Profile) -> bool,
}

impl Case {
    /// A job whose ranks have joined and passed a barrier. Afterwards the transport to every peer
    /// that a rank has exchanged messages with is checked.
    pub fn job(name: impl Into<String>, ranks: u32, body: fn(&Member, &Endpoint)) -> Self {
        Self::new(name.into(), ranks, Body::Job(body))
    }

    /// Processes that make their own endpoints. Each must call [`Member::prove`].
    pub fn processes(name: impl Into<String>, ranks: u32, body: fn(&Member)) -> Self {
        Self::new(name.into(), ranks, Body::Processes(body))
    }

    fn new(name: String, ranks: u32, body: Body) -> Self {
        Self {
            name,
            ranks,
            settings: Vec::new(),
            has_deaths: false,
            wrapper: Vec::new(),
            body,
            is_linked: true,
            runs_alone: false,
            condition: |_| true,
        }
    }

    /// Adds a setting, which overrides the profile's.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// Leaves room for this many unmatched messages, and this many bytes of them.
    pub fn pools(self, messages: u32, bytes: u32) -> Self {
        self.set("unmatched_messages", messages).set("unmatched_bytes", bytes)
    }

    /// Starts the body before any link is made.
    pub fn unlinked(self) -> Self {
        Self { is_linked: false, ..self }
    }

    /// Also runs over the `self` transport, as one rank that plays both parts.
    pub fn also_alone(self) -> Self {
        Self { runs_alone: true, ..self }
    }

    /// Lets ranks call [`Member::die`], and the launcher report it.
    pub fn with_deaths(self) -> Self {
        Self { has_deaths: true, ..self }
    }

    /// Puts a command before the launcher's. It finds the directory of notes in `SPINWIRE_TEST_BOARD`,
    /// and can fail the case by leaving its reason there in a file named `failed-*`.
    pub fn wrapped_in(self, command: &[&str]) -> Self {
        Self { wrapper: command.iter().map(|&word| word.into()).collect(), ..self }
    }

    /// Runs only under the profiles that meet a condition.
    pub fn only(self, condition: fn(&Profile) -> bool) -> Self {
        Self { condition, ..self }
    }

    pub(crate) fn applies_to(&self, profile: &Profile) -> bool {
        (self.runs_alone || !profile.is_alone()) && (self.condition)(profile)
    }

    /// One rank's part.
    pub(crate) fn play(&self, me: &Member) {
        match self.body {
            Body::Processes(body) => body(me),
            Body::Job(body) => {
                let ep = me.join();
                if self.is_linked {
                    me.link(&ep);
                }
                body(me, &ep);
                for peer in 0..ep.size() {
                    let counters = ep.peer_counters(peer).unwrap();
                    if counters.messages_sent + counters.messages_received > 0 {
                        me.prove(&ep, peer);
                    }
                }
                // Nobody closes while another rank may still be looking at its links.
                ep.barrier(patience()).unwrap();
            }
        }
    }
}
