//! `spinwire tune`: times what links cannot measure for themselves, and writes a settings file.
//!
//! A `pair` of processes runs the `cases` under one `choice` of settings after another. The `search`
//! changes one thing at a time, `evidence` says whether that gained, and `file` keeps the result.

mod cases;
mod choice;
mod evidence;
mod file;
mod pair;
mod search;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::path::PathBuf;

use choice::{Choice, KNOBS};
use clap::builder::PossibleValuesParser;
use file::Output;
use pair::Pair;
use spinwire::{Config, Origin};

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The settings file to write
    #[arg(short, long, value_name = "FILE", default_value = "spinwire.toml")]
    output: PathBuf,

    /// Replace that file if it exists
    #[arg(long)]
    force: bool,

    /// The two CPUs to run on [default: those of the first two cores]
    #[arg(long, value_name = "A,B", value_parser = pair::parse_cores)]
    cores: Option<[usize; 2]>,

    /// Try only these
    #[arg(long, value_name = "NAMES", value_delimiter = ',', ignore_case = true, value_parser = PossibleValuesParser::new(KNOBS.iter().map(|knob| knob.name)))]
    only: Vec<String>,
}

pub(crate) fn run(options: &Options) -> u8 {
    u8::from(tune(options).inspect_err(|error| crate::say("tune", error)).is_err())
}

fn tune(options: &Options) -> Outcome<()> {
    let settings = Config::new().settings()?;
    let start = Choice::of(&settings);
    let output = Output::prepare(&options.output, options.force)?;
    let cores = pair::choose_cores(options.cores)?;
    let place = format!("{}, CPUs {} and {}", processor(), cores[0], cores[1]);
    let tell = |line: &str| _ = crate::print("tune", &format!("{line}\n"));
    tell(&format!("Timing shared memory on {place}. Keep them free of other work."));

    let is_wanted = |name| options.only.iter().any(|only| only.eq_ignore_ascii_case(name));
    let knobs = KNOBS.iter().filter(|knob| options.only.is_empty() || is_wanted(knob.name));
    let in_force = start.in_force()?;
    let mut pair = Pair::start(cores)?;
    let found = search::run(&start, &in_force, knobs, |choice| pair.time(choice), tell)?;
    drop(pair);

    let changes = found.choice.changes_from(&start);
    let mut notes = vec![format!("Tuned by spinwire {} on {place}.", spinwire::VERSION)];
    notes.extend(found.gains);
    if changes.is_empty() {
        notes.push("Nothing gained beyond the noise, so no setting is changed.".into());
        tell(&notes[notes.len() - 1]);
    }
    for (name, value) in &changes {
        tell(&format!("{name} = \"{value}\""));
        let setting = settings.iter().find(|setting| setting.name == *name);
        if let Some(Origin::Variable(variable)) = setting.map(|setting| &setting.origin) {
            tell(&format!("Unset {variable}, which would override the file."));
        }
    }
    tell(&output.write(&notes, &changes)?);
    Ok(())
}

fn processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    let name = field("model name").unwrap_or(std::env::consts::ARCH);
    // A virtual machine's name may not tell one generation from the next.
    match (field("cpu family").or(field("CPU implementer")), field("model").or(field("CPU part"))) {
        (Some(family), Some(model)) => format!("{name} (family {family}, model {model})"),
        _ => name.into(),
    }
}
