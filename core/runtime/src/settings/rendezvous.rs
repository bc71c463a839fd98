//! The value of the setting `rendezvous`.

use std::path::PathBuf;

use super::Settings;
use super::transports::Transports;
use super::value::{self, Parsed, Show};

/// Where ranks meet when their launcher only numbers them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rendezvous {
    Home,
    Directory(PathBuf),
    /// Where rank 0 listens.
    Root {
        host: String,
        port: u16,
    },
}

impl Rendezvous {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let bare = text.strip_prefix("tcp://").unwrap_or(text);
        match bare.rsplit_once(':').filter(|_| !bare.contains('/') || text.contains("://")) {
            None if bare == text => Ok(value::path(text)?.map_or(Self::Home, Self::Directory)),
            root => {
                let root = root.map(|(host, port)| (host.trim(), port.trim().parse()));
                match root {
                    Some((host, Ok(port @ 1..))) if !host.is_empty() && !host.contains('/') => {
                        Ok(Self::Root { host: host.into(), port })
                    }
                    _ => Err("write a directory, such as `/scratch/me`, or rank 0's host and a \
                              port up to 65535, such as `node7:7000` or `[fd00::7]:7000`"
                        .into()),
                }
            }
        }
    }
}

impl Show for Rendezvous {
    fn show(&self) -> String {
        match self {
            Self::Home => String::new(),
            Self::Directory(path) => path.display().to_string(),
            Self::Root { host, port } => format!("{host}:{port}"),
        }
    }
}

impl Settings {
    /// For the short-lived endpoint by which a rank meets the root, or is the root at `port`.
    pub fn for_meeting(&self, port: Option<u16>, guests: u32) -> Self {
        let mut meeting = Self::default();
        meeting.origins.clone_from(&self.origins);
        meeting.transports = Transports::parse("tcp").expect("it is a transport");
        meeting.interface = self.interface.clone();
        meeting.port = port.map(|port| port..=port);
        (meeting.key, meeting.guests) = (self.key, guests);
        meeting.connect_timeout = self.connect_timeout;
        meeting.handshake_timeout = self.handshake_timeout;
        meeting
    }
}

#[test]
fn a_root_is_told_from_a_directory() {
    let root = |host: &str| Ok(Rendezvous::Root { host: host.into(), port: 7000 });
    assert_eq!(Rendezvous::parse("node7: 7000"), root("node7"));
    assert_eq!(Rendezvous::parse("tcp://[fd00::7]:7000"), root("[fd00::7]"));
    assert_eq!(Rendezvous::parse("/run/12:30"), Ok(Rendezvous::Directory("/run/12:30".into())));
    for bad in ["node7:", ":7000", "node7:70000", "node7:0", "tcp://node7", "file:///x", "~/x"] {
        assert!(Rendezvous::parse(bad).is_err(), "{bad}");
    }
}
