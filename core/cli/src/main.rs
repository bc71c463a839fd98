//! The `spinwire` command.

fn main() -> std::process::ExitCode {
    spinwire_cli::main(std::env::args_os()).into()
}
