//! The `spinwire` command, as a library so that the Python package can offer it too.

mod doctor;
mod info;
mod run;
mod tune;
mod units;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;

use clap::Parser;

/// Fast tagged messages between processes.
#[derive(Parser)]
#[command(name = "spinwire", bin_name = "spinwire", version)]
enum Command {
    /// Start the ranks of a job, or this node's share of them
    Run(run::Options),
    /// List the transports, devices, settings and limits that a process has here
    Info(info::Options),
    /// Test real paths and report problems, alone or as the ranks of a job
    Doctor(doctor::Options),
    /// Time shared memory on this machine, and write the settings that gain
    Tune(tune::Options),
}

/// Runs the command and returns its exit status. `args` starts with the program's name.
///
/// It forks, and takes over the process's signals. So call it from a process that has one thread,
/// and exit when it returns.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    match parse(args.into_iter().map(Into::into).collect()) {
        Ok(Command::Run(options)) => run::run(&options),
        Ok(Command::Info(options)) => info::run(&options),
        Ok(Command::Doctor(options)) => doctor::run(&options),
        Ok(Command::Tune(options)) => tune::run(&options),
        Err(usage) => {
            _ = usage.print();
            usage.exit_code() as u8
        }
    }
}

/// `mpirun` has people used to `-np`, which would be read as `-n p`. It may also be an argument of
/// the ranks' program, so it is changed only if the line makes no sense with it.
fn parse(mut args: Vec<OsString>) -> Result<Command, clap::Error> {
    Command::try_parse_from(&args).or_else(|usage| {
        *args.iter_mut().find(|word| *word == "-np").ok_or(usage)? = "-n".into();
        Command::try_parse_from(args)
    })
}

/// Writes a report to stdout, and says whether that went well. A reader may stop early.
fn print(command: &str, text: &str) -> bool {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            say(command, format_args!("cannot write the report: {cause}"));
            false
        }
        _ => true,
    }
}

/// Writes a line to stderr in one piece, since ranks write there too. A closed stderr is no error.
fn say(command: &str, words: impl Display) {
    _ = std::io::stderr().write_all(format!("spinwire {command}: {words}\n").as_bytes());
}
