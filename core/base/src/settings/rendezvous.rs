//! The value of the setting `rendezvous`.

use std::path::PathBuf;

use super::value::{self, Parsed, Show};

/// Where ranks meet when their launcher only numbers them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rendezvous {
    Home,
    Directory(PathBuf),
    /// Where rank 0 listens.
    Root {
        host: String,
        port: u16,
    },
}

impl Rendezvous {
    pub fn parse(text: &str) -> Parsed<Self> {
        if text.is_empty() || text.contains('/') && !text.contains("://") {
            return Ok(value::path(text)?.map_or(Self::Home, Self::Directory));
        }
        // A lone word is refused, since it is as likely to be a host without its port.
        Self::root(&text.to_lowercase()).ok_or_else(|| {
            "write a directory, such as `/scratch/me` or `./meeting`, or rank 0's host and a port \
             up to 65535, such as `node7:7000` or `[fd00::7]:7000`"
                .into()
        })
    }

    /// torch.distributed has people used to writing `tcp://` in front.
    fn root(text: &str) -> Option<Self> {
        let (host, port) = text.strip_prefix("tcp://").unwrap_or(text).rsplit_once(':')?;
        let (host, port) = (host.trim(), port.trim().parse().ok().filter(|&port| port != 0)?);
        let is_host = match host.strip_prefix('[') {
            Some(address) => address.ends_with(']'),
            None => host.starts_with(char::is_alphanumeric) && !host.contains(':'),
        };
        (is_host && !host.contains('/')).then(|| Self::Root { host: host.into(), port })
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
