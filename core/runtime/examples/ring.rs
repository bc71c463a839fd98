//! Passes a token round the ranks: `spinwire run -n 4 -- ring`.

use spinwire::{Endpoint, FOREVER};

fn main() -> spinwire::Result<()> {
    let ep = Endpoint::init()?;
    let (rank, size) = (ep.rank(), ep.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    let mut token = [0u64];
    if rank != 0 {
        ep.recv(previous, 7, &mut token, FOREVER)?;
    }
    ep.send(next, 7, &[token[0] + 1], FOREVER)?;
    if rank == 0 {
        ep.recv(previous, 7, &mut token, FOREVER)?;
        println!("the token passed {} ranks", token[0]);
    }
    Ok(())
}
