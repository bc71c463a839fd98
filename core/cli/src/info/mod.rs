//! `spinwire info`: what this process could use. Two runs differ only where the facts do.

mod provider;
mod text;

use provider::Provider;
use serde::Serialize;
use spinwire::diagnosis::Report;
use spinwire::{Config, Launch};

/// It goes up when a field of the JSON is removed or changes its meaning.
const FORMAT: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// The size of the job to give the memory footprint for
    #[arg(short = 'n', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    ranks: u32,
}

#[derive(Serialize)]
struct Info {
    format: u32,
    version: &'static str,
    #[serde(flatten)]
    report: Report,
    launcher: Launcher,
    settings: Vec<Setting>,
    footprint: Footprint,
    provider: Option<Provider>,
}

#[derive(Serialize)]
struct Launcher {
    name: String,
    reason: String,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    value: String,
    origin: String,
}

#[derive(Serialize)]
struct Footprint {
    ranks: u32,
    bytes: usize,
}

impl Info {
    fn gather(ranks: u32) -> spinwire::Result<Self> {
        let config = Config::new();
        let settings = config.settings()?.into_iter().map(|setting| Setting {
            name: setting.name,
            value: setting.value,
            origin: setting.origin.to_string(),
        });
        let (name, reason) = match Launch::detect() {
            Ok(launch) => (launch.name().into(), launch.reason().into()),
            Err(error) => ("unusable".into(), error.to_string()),
        };
        Ok(Self {
            format: FORMAT,
            version: spinwire::VERSION,
            report: Report::gather(&config)?,
            launcher: Launcher { name, reason },
            settings: settings.collect(),
            footprint: Footprint { ranks, bytes: config.footprint(ranks)? },
            provider: Provider::find(),
        })
    }
}

pub(crate) fn run(options: &Options) -> u8 {
    let text = match Info::gather(options.ranks) {
        Ok(info) if options.json => {
            serde_json::to_string_pretty(&info).expect("a report is plain data") + "\n"
        }
        Ok(info) => info.to_string(),
        Err(error) => {
            crate::say("info", error);
            return 1;
        }
    };
    u8::from(!crate::print("info", &text))
}
