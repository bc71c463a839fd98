//! A server and a client with no launcher. The server starts the client only for the example's
//! sake: any process that is given the address can connect, at any time.

use std::io::{Write, stdin};
use std::process::{Command, Stdio};

use spinwire::{ANY_SOURCE, ANY_TAG, Config, Endpoint, FOREVER};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    let ep = Endpoint::standalone(&Config::new())?;
    if std::env::args().any(|argument| argument == "--client") { client(&ep) } else { server(&ep) }
}

fn server(ep: &Endpoint) -> Result {
    let program = std::env::current_exe()?;
    let mut client = Command::new(program).arg("--client").stdin(Stdio::piped()).spawn()?;
    // The address carries the key, so it goes by pipe and not on the command line.
    writeln!(client.stdin.take().ok_or("no pipe")?, "{}", ep.address()?)?;

    let claim = ep.claim(ANY_SOURCE, ANY_TAG, FOREVER)?;
    let mut numbers = vec![0f64; claim.status().len / size_of::<f64>()];
    let status = claim.recv(&mut numbers)?;
    ep.send(status.source, status.tag, &[numbers.iter().sum::<f64>()], FOREVER)?;
    client.wait()?;
    Ok(())
}

fn client(ep: &Endpoint) -> Result {
    let address = stdin().lines().next().ok_or("no address")??.parse()?;
    let server = ep.connect(&address, FOREVER)?;
    ep.send(server, 1, &vec![0.5f64; 100_000], FOREVER)?;
    let mut sum = [0f64];
    ep.recv(server, 1, &mut sum, FOREVER)?;
    println!("the sum is {}", sum[0]);
    println!("{}", ep.explain(server)?);
    Ok(())
}
