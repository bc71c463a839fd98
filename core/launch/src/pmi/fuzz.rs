//! A server that sends the input, and then hangs up.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use super::*;
use spinwire_base::fuzz::Target;

pub(crate) const PMI: Target = Target { name: "pmi", samples, run };

/// Rank 0 of 2 gathers from a server that sends `script`.
pub(super) fn gather(script: impl AsRef<[u8]>) -> Result<Vec<Vec<u8>>> {
    let (ours, mut server) = UnixStream::pair().unwrap();
    server.write_all(script.as_ref()).unwrap();
    server.shutdown(std::net::Shutdown::Write).unwrap();
    let mut client = Client::inherit(ours.as_raw_fd(), Seat { rank: 0, size: 2 })?;
    client.give("key", b"a")?;
    client.gather("key", &Deadline::after(PATIENCE, None))
}

fn run(input: &[u8]) -> bool {
    // More might not fit the socket.
    let gathered = gather(&input[..input.len().min(32 << 10)]);
    match &gathered {
        Ok(blocks) => assert_eq!(blocks.len(), 2),
        Err(error) => assert!(!error.message().contains(char::is_control), "{error:?}"),
    }
    gathered.is_ok()
}

fn samples() -> Vec<Vec<u8>> {
    let script = "cmd=response_to_init pmi_version=1 rc=0\ncmd=my_kvsname kvsname=job\n\
                  cmd=put_result rc=0 msg=success\ncmd=barrier_out\n\
                  cmd=get_result rc=0 value=YQ\nvalue=YmJi cmd=get_result\r\n";
    vec![script.into()]
}
