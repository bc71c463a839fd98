//! The conditions that cases run under.

use std::env;
use std::process::Command;

/// Whether large messages are copied straight out of the sender's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pulls {
    /// Every one is.
    Always,
    /// None is.
    Never,
    /// The library chooses.
    Either,
}

/// A transport, and how to make a job use it.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The first part of each test's name.
    pub name: String,
    /// The transport that must carry the messages.
    pub transport: String,
    /// What the `pulled` counter must show.
    pub pulls: Pulls,
    /// Settings, by their names in code.
    pub settings: Vec<(String, String)>,
    /// Shell words before each rank's command. They may use `$RANK`.
    pub prefix: String,
    /// Multiplies deadlines and divides counts.
    pub slowdown: u32,
}

impl Profile {
    /// Default settings, under which `transport` is expected.
    pub fn new(name: &str, transport: &str) -> Self {
        Self {
            name: name.into(),
            transport: transport.into(),
            pulls: Pulls::Either,
            settings: Vec::new(),
            prefix: String::new(),
            slowdown: 1,
        }
    }

    /// Adds a setting.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Shared memory with default settings, then with each way of moving large messages forced.
    pub fn shared_memory() -> Vec<Self> {
        let forced =
            |name, value, pulls| Self { pulls, ..Self::new(name, "shm").set("single_copy", value) };
        vec![
            Self::new("shm", "shm"),
            forced("shm-pulled", "always", Pulls::Always),
            forced("shm-piped", "never", Pulls::Never),
        ]
    }

    /// TCP over loopback.
    pub fn tcp() -> Self {
        Self { pulls: Pulls::Never, ..Self::new("tcp", "tcp").set("transports", "tcp") }
    }

    /// One rank that sends to itself.
    pub fn alone() -> Self {
        Self::new("self", "self")
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.transport == "self"
    }

    pub(crate) fn from_variables() -> Option<Self> {
        let variable = |name| env::var(format!("SPINWIRE_TEST_{name}")).ok();
        let transport = variable("TRANSPORT")?;
        let pulls = match variable("PULLS").as_deref() {
            Some("always") => Pulls::Always,
            Some("never") => Pulls::Never,
            Some("either") | None => Pulls::Either,
            Some(other) => panic!("SPINWIRE_TEST_PULLS is '{other}'; use always, never or either"),
        };
        let slowdown = variable("SLOWDOWN").map_or(Some(1), |text| text.parse().ok());
        Some(Self {
            name: variable("NAME").unwrap_or(transport.clone()),
            transport,
            pulls,
            settings: inherited_settings().collect(),
            prefix: variable("PREFIX").unwrap_or_default(),
            slowdown: slowdown
                .filter(|&slowdown| slowdown > 0)
                .expect("SPINWIRE_TEST_SLOWDOWN must be a whole number, 1 or more"),
        })
    }

    /// Passes the profile on to a child, in place of the settings that it would inherit.
    pub(crate) fn export(&self, command: &mut Command) {
        let variable = |name: &str| format!("SPINWIRE_{}", name.to_uppercase());
        for (name, _) in inherited_settings() {
            command.env_remove(variable(&name));
        }
        command
            // Unless a profile says otherwise, no test listens outside its host.
            .env("SPINWIRE_INTERFACE", "lo")
            .envs(self.settings.iter().map(|(name, value)| (variable(name), value)))
            .env("SPINWIRE_TEST_NAME", &self.name)
            .env("SPINWIRE_TEST_TRANSPORT", &self.transport)
            .env("SPINWIRE_TEST_PULLS", format!("{:?}", self.pulls).to_lowercase())
            .env("SPINWIRE_TEST_SLOWDOWN", self.slowdown.to_string());
    }
}

fn inherited_settings() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str()?.strip_prefix("SPINWIRE_")?.to_lowercase();
        (!name.starts_with("test_")).then_some((name, value.into_string().ok()?))
    })
}
