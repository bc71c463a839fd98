//! The `spinwire-bench` command.

fn main() -> std::process::ExitCode {
    spinwire_bench::main(std::env::args_os()).into()
}
