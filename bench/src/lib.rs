//! `spinwire-bench` as a library, so that other packages can ship the command.

mod arguments;
mod case;
mod machine;
mod measure;
mod pair;
mod payload;
mod plot;
mod results;
mod table;
mod traffic;
mod window;

use std::ffi::OsString;
use std::io::{self, Write, stdout};
use std::{fs, iter};

use anyhow::{Context, Result};
use clap::Parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use arguments::Arguments;
use measure::Leader;
use pair::Link;
use results::{FORMAT_VERSION, Method, Results, Series};
use table::Table;

/// Runs the command and returns its exit status. `args` starts with the program's name.
///
/// It pins the calling thread to a CPU, and without a launcher it forks. So call it before starting
/// any thread, and exit afterwards.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    match Arguments::try_parse_from(&args) {
        Ok(arguments) => exit_status(run(&arguments, &command_line(&args))),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}

fn exit_status(outcome: Result<()>) -> u8 {
    let Err(error) = outcome else { return 0 };
    // A reader that has seen enough, such as `head`, needs no message.
    if error.downcast_ref::<io::Error>().is_none_or(|io| io.kind() != io::ErrorKind::BrokenPipe) {
        eprintln!("spinwire-bench: {error:#}");
    }
    1
}

fn command_line(args: &[OsString]) -> String {
    let given = args.iter().skip(1).map(|arg| arg.to_string_lossy());
    iter::once("spinwire-bench".into()).chain(given).collect::<Vec<_>>().join(" ")
}

fn run(arguments: &Arguments, command: &str) -> Result<()> {
    let results = match &arguments.from {
        Some(path) => {
            let results = Results::load(path)?;
            if arguments.plot.is_none() && arguments.prints_table() {
                table::print_saved(&results)?;
            }
            results
        }
        None => match pair::run(|link| lead(link, arguments, command), measure::follow)? {
            Some(results) => results,
            None => return Ok(()),
        },
    };
    if let Some(destination) = &arguments.json {
        let text = serde_json::to_string_pretty(&results)? + "\n";
        match destination {
            Some(path) => fs::write(path, text)
                .with_context(|| format!("cannot save to {}", path.display()))?,
            None => stdout().write_all(text.as_bytes())?,
        }
    }
    if let Some(directory) = &arguments.plot {
        plot::draw_all(&results, directory)
            .with_context(|| format!("cannot draw into {}", directory.display()))?;
    }
    Ok(())
}

fn lead(link: Link<'_>, arguments: &Arguments, command: &str) -> Result<Results> {
    let Arguments { batches, batch_us, check, .. } = *arguments;
    let method = Method { rounds: 1, batches, batch_us, checked: check };
    let (leader, peer_cpu) = Leader::greet(link, method)?;
    let machine = machine::describe(vec![link.cpu, peer_cpu]);
    let transport = link.endpoint.explain(link.peer)?.transport().context("the link is down")?;
    let mut series = Series {
        library: "spinwire".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        transport: transport.name().into(),
        points: Vec::new(),
    };
    let mut table =
        arguments.prints_table().then(|| Table::start(&series, &machine, &method)).transpose()?;

    // The bar has no thread of its own, so it is drawn only between measurements.
    let plan = arguments.plan();
    let bar = ProgressBar::new(plan.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    for (case, size) in plan {
        bar.set_message(format!("{} {size}", case.name()));
        let point = leader.measure(case, size)?;
        if let Some(table) = &mut table {
            bar.suspend(|| table.row(&point))?;
        }
        series.points.push(point);
        bar.inc(1);
    }
    leader.dismiss()?;
    let command = command.into();
    Ok(Results { format_version: FORMAT_VERSION, command, machine, method, series: vec![series] })
}
