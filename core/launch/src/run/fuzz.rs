//! Each end of the protocol against another that says anything.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::SocketType;
use zerocopy::IntoBytes;

use super::protocol::{self, Ticket, encode};
use super::server::{Nodes, Report, Server};
use super::{Client, door};
use crate::{Deadline, Launcher, Notice};
use spinwire_base::fuzz::Target;
use spinwire_sys::{await_readable, socket};

pub(crate) const FROM_RANKS: Target =
    Target { name: "from_ranks", samples: requests, run: from_ranks };
pub(crate) const FROM_LAUNCHER: Target =
    Target { name: "from_launcher", samples: answers, run: from_launcher };

/// The input is a list of pieces: a channel, a length and so many bytes. No bytes mean that a
/// rank's process has ended. It is valid if a job was formed.
fn from_ranks(mut input: &[u8]) -> bool {
    let mut server = Server::new(Nodes::alone(2).unwrap()).unwrap();
    let mut channels = [(); 4].map(|_| {
        let (ours, theirs) = socket::pair(SocketType::STREAM).unwrap();
        door::send_channel(server.door(), theirs.as_fd()).unwrap();
        server.serve(|_| false).unwrap();
        UnixStream::from(ours)
    });
    while let Some(&[channel, len]) = input.split_off(..2) {
        match input.split_off(..usize::from(len)) {
            Some([]) => {
                let (rank, wait_status) = (u32::from(channel % 2), i32::from(channel % 4 > 1));
                server.announce(Report::Exited { rank, process: 1, wait_status });
            }
            Some(piece) => _ = socket::send(&channels[usize::from(channel % 4)], piece, &[]),
            None => break,
        }
        server.serve(|_| false).unwrap();
    }
    let mut is_formed = false;
    for channel in &mut channels {
        let mut answers = Vec::new();
        _ = channel.read_to_end(&mut answers);
        let mut rest = &answers[..];
        while let Some((header, _)) = protocol::decode(&mut rest) {
            is_formed |= header.kind == protocol::CARDS;
        }
        assert!(rest.is_empty(), "an answer was cut short");
    }
    is_formed
}

fn requests() -> Vec<Vec<u8>> {
    let say = |channel: u8, kind, payload: &[u8]| {
        let message = encode(kind, u32::from(channel % 2), payload);
        [&[channel, message.len() as u8], &message[..]].concat()
    };
    let join = |channel| say(channel, protocol::JOIN, protocol::VERSION.as_bytes());
    let card = |channel| say(channel, protocol::CARD, b"a card");
    let formed = [join(0), card(0), join(1), card(1)].concat();
    vec![
        [formed.clone(), say(0, protocol::LEAVE, b""), vec![1, 0]].concat(),
        [join(2), card(2), say(2, protocol::WITHDRAW, b""), formed.clone()].concat(),
        [formed, join(2), card(2), say(2, protocol::TIMED_OUT, b""), join(3)].concat(),
    ]
}

/// A rank joins a launcher that sends the input, and then hangs up.
fn from_launcher(input: &[u8]) -> bool {
    // Only as text: a made-up ticket could lead to somebody else's socket.
    if let Some(ticket) = Ticket::parse(&String::from_utf8_lossy(input)).map(|it| it.to_string()) {
        assert_eq!(Ticket::parse(&ticket).unwrap().to_string(), ticket);
    }
    let (door, ranks_door) = socket::pair(SocketType::SEQPACKET).unwrap();
    let inode = rustix::fs::fstat(&ranks_door).unwrap().st_ino;
    let ticket =
        Ticket { door: ranks_door.as_raw_fd(), inode, rank: 0, name: String::new(), size: None };
    let launch = || {
        await_readable([door.as_fd()], None);
        let mut channel = UnixStream::from(door::receive_channel(&door).unwrap().unwrap());
        _ = channel.write(input);
        channel.shutdown(std::net::Shutdown::Write).unwrap();
        channel
    };
    std::thread::scope(|scope| {
        let launcher = scope.spawn(launch);
        let joined =
            Client::join(&ticket.to_string(), None, Deadline::after(Duration::from_secs(60), None));
        let _open = launcher.join().unwrap();
        let Ok(mut client) = joined else { return false };
        if client.publish(b"a card").and_then(|()| client.fence()).is_err() {
            return false;
        }
        (0..client.size()).for_each(|rank| _ = client.look_up(rank).unwrap());
        while let Notice::Lost(rank) = client.next_loss() {
            assert!(rank < client.size());
        }
        true
    })
}

fn answers() -> Vec<Vec<u8>> {
    let cards = [0, 1].map(|rank| encode(protocol::CARD, rank, b"a card")).concat();
    let welcome = encode(protocol::WELCOME, 2, &[7; 16]);
    vec![[welcome, encode(protocol::CARDS, 2, &cards), encode(protocol::LOST, 1, &[])].concat()]
}
