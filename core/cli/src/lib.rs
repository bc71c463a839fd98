//! The `spinwire` command, as a library so that the Python package can offer it too.

mod run;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;

use clap::Parser;

/// Fast tagged messages between processes.
#[derive(Parser)]
#[command(name = "spinwire", bin_name = "spinwire", version)]
enum Command {
    /// Start the ranks of a job on this host
    Run(run::Options),
}

/// Runs the command and returns its exit status. `args` starts with the program's name.
///
/// It forks, and takes over the process's signals. So call it from a process that has one thread,
/// and exit when it returns.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    match Command::try_parse_from(args) {
        Ok(Command::Run(options)) => run::run(&options),
        Err(usage) => {
            _ = usage.print();
            usage.exit_code() as u8
        }
    }
}

/// Writes a line to stderr in one piece, since ranks write there too. A closed stderr is no error.
fn say(command: &str, words: impl Display) {
    _ = std::io::stderr().write_all(format!("spinwire {command}: {words}\n").as_bytes());
}
