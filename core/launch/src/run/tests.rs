//! Real clients and a real server, in one process. `core/cli/tests` has them in many.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use zerocopy::IntoBytes;

use super::protocol::{self, Ticket};
use super::server::{Nodes, Report, Server};
use super::{Client, door};
use crate::{Deadline, Launcher, Notice, name_ranks};
use spinwire_base::error::Result;
use spinwire_base::message::Rank;
use spinwire_sys::socket;

const LONG: Duration = Duration::from_secs(60);

/// A server on a thread, which ends when this is dropped.
struct Launch {
    tickets: Vec<String>,
    exits: mpsc::Sender<Rank>,
}

impl Launch {
    fn new(size: u32, trusts_strangers: bool) -> Self {
        let ((exits, exited), (give, take)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let mut server = Server::new(Nodes::alone(size).unwrap()).unwrap();
            give.send((0..size).map(|rank| server.environment(rank)[0].1.clone()).collect())
                .unwrap();
            loop {
                is_readable(&server, Duration::from_millis(5));
                server.serve(|_| trusts_strangers).unwrap();
                match exited.try_recv() {
                    Ok(rank) => {
                        server.announce(Report::Exited { rank, process: 1, wait_status: 0 })
                    }
                    Err(mpsc::TryRecvError::Empty) => {}
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            }
        });
        Self { tickets: take.recv().unwrap(), exits }
    }

    fn publish(&self, rank: Rank, card: &[u8], timeout: Duration) -> Result<Client> {
        let mut client = join(&self.tickets[rank as usize], timeout)?;
        client.publish(card)?;
        Ok(client)
    }

    fn altered(&self, alter: impl FnOnce(&mut Ticket)) -> String {
        let mut ticket = Ticket::parse(&self.tickets[0]).unwrap();
        alter(&mut ticket);
        ticket.to_string()
    }
}

fn join(ticket: &str, timeout: Duration) -> Result<Client> {
    Client::join(ticket, None, Deadline::after(timeout, None))
}

fn is_readable(source: impl AsFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap();
    poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&timeout)) == Ok(1)
}

/// The next rank lost, or `None` when the launcher is gone.
fn await_loss(client: &mut Client) -> Option<Rank> {
    loop {
        assert!(is_readable(client.loss_notices().unwrap(), LONG));
        match client.next_loss() {
            Notice::Nothing => {}
            Notice::Lost(rank) => return Some(rank),
            Notice::LauncherGone => return None,
        }
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("it fails");
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn a_rank_that_does_not_read_holds_up_nobody_and_misses_nothing() {
    // Together the cards are more than a socket holds.
    let (size, card) = (100, |rank: Rank| vec![rank as u8; protocol::MAX_CARD_BYTES]);
    let launch = Launch::new(size, false);
    let mut clients: Vec<_> =
        (0..size).map(|rank| launch.publish(rank, &card(rank), LONG).unwrap()).collect();
    let (mut sleeper, mut watcher) = (clients.remove(0), clients.remove(0));
    watcher.fence().unwrap();
    clients.remove(0).leave();
    drop(clients);
    let expect_losses = |client: &mut Client| {
        let mut lost: Vec<_> = (3..size).map(|_| await_loss(client).unwrap()).collect();
        lost.sort();
        assert_eq!(lost, Vec::from_iter(3..size));
    };
    expect_losses(&mut watcher);

    sleeper.fence().unwrap();
    assert!((0..size).all(|rank| sleeper.look_up(rank).unwrap() == card(rank)));
    expect_losses(&mut sleeper);
    drop(launch);
    assert_eq!(await_loss(&mut sleeper), None);
}

#[test]
fn each_job_has_its_own_key_and_cards() {
    let launch = Launch::new(2, false);
    let mut clients = [(0, "a"), (0, "b"), (1, "c"), (1, "d")]
        .map(|(rank, card)| launch.publish(rank, card.as_bytes(), LONG).unwrap());
    clients.iter_mut().for_each(|client| client.fence().unwrap());
    assert_eq!(clients[0].look_up(1).unwrap(), b"c");
    assert_eq!(clients[3].look_up(0).unwrap(), b"b");
    assert_eq!(clients[0].job_key(), clients[2].job_key());
    assert_ne!(clients[0].job_key(), clients[1].job_key());
}

#[test]
fn a_timeout_fails_that_job_for_all_and_spares_the_next() {
    let launch = Launch::new(3, false);
    let mut patient = launch.publish(0, b"", LONG).unwrap();
    let mut next = launch.publish(0, b"", LONG).unwrap();
    assert_fails(launch.publish(1, b"", Duration::ZERO).unwrap().fence(), "rank 2 of 3");
    assert_fails(patient.fence(), "when rank 1 stopped waiting");
    assert_fails(launch.publish(2, b"", LONG), "start_timeout");

    let _others = [1, 2].map(|rank| launch.publish(rank, b"", LONG).unwrap());
    next.fence().unwrap();
}

#[test]
fn a_rank_that_ends_early_is_named_or_reported_lost() {
    let launch = Launch::new(2, false);
    let mut waiting = launch.publish(0, b"", LONG).unwrap();
    drop(join(&launch.tickets[1], LONG).unwrap());
    assert_fails(waiting.fence(), "rank 1 failed during init");

    drop(launch.publish(1, b"", LONG).unwrap());
    launch.exits.send(1).unwrap();
    let mut survivor = launch.publish(0, b"", LONG).unwrap();
    survivor.fence().unwrap();
    assert_eq!(await_loss(&mut survivor), Some(1));

    let third = launch.publish(0, b"", LONG).and_then(|mut client| client.fence());
    assert_fails(third, "rank 1 exited without calling init 3 times");
}

#[test]
fn an_interrupted_rank_joins_the_same_job_again() {
    let launch = Launch::new(2, false);
    let deadline = Deadline::after(LONG, Some(std::sync::Arc::new(|| true)));
    let mut interrupted = Client::join(&launch.tickets[0], None, deadline).unwrap();
    interrupted.publish(b"old").unwrap();
    assert_fails(interrupted.fence(), "interrupted");
    drop(interrupted);
    let mut clients = [0, 1].map(|rank| launch.publish(rank, b"new", LONG).unwrap());
    clients.iter_mut().for_each(|client| client.fence().unwrap());
    assert_eq!(clients[1].look_up(0).unwrap(), b"new");
}

#[test]
fn ranks_of_two_inner_jobs_do_not_join() {
    let launch = Launch::new(2, false);
    let clients = [0, 1].map(|rank| {
        Client::join(&launch.tickets[rank], Some(29500 + rank as u16), Deadline::after(LONG, None))
    });
    for client in clients {
        let joined =
            client.and_then(|mut client| client.publish(b"").and_then(|()| client.fence()));
        assert_fails(joined, "different inner jobs");
    }
}

#[test]
fn without_the_door_only_descendants_get_in() {
    for is_descendant in [true, false] {
        let launch = Launch::new(1, is_descendant);
        let joined = join(&launch.altered(|ticket| ticket.inode += 1), LONG);
        if is_descendant {
            assert_eq!(joined.unwrap().size(), 1);
        } else {
            assert_fails(joined, "did not start this process");
        }
    }
}

#[test]
fn a_bad_ticket_is_explained() {
    let launch = Launch::new(1, false);
    assert_fails(join("yes", LONG), "unset it");
    assert_fails(join(&launch.altered(|ticket| ticket.rank = 1), LONG), "no rank 1");
}

#[test]
fn another_version_is_refused_in_words() {
    let launch = Launch::new(1, false);
    let ticket = Ticket::parse(&launch.tickets[0]).unwrap();
    let (ours, theirs) = socket::pair(rustix::net::SocketType::STREAM).unwrap();
    let door = door::inherited(ticket.door, ticket.inode).unwrap();
    door::send_channel(door, theirs.as_fd()).unwrap();
    let join = protocol::encode(protocol::JOIN, 0, (protocol::VERSION + 1).as_bytes());
    socket::send(&ours, &join, &[]).unwrap();

    assert!(is_readable(&ours, LONG));
    let mut answer = [0; 512];
    let len = socket::receive(&ours, &mut answer, drop).unwrap();
    let (header, words) = protocol::decode(&mut &answer[..len]).unwrap();
    assert_eq!(header.kind, protocol::REFUSED);
    assert!(str::from_utf8(words).unwrap().contains("command that came with the library"));
}

#[test]
fn ranks_are_named_in_runs() {
    assert_eq!(name_ranks(&[3]), "rank 3");
    assert_eq!(name_ranks(&[0, 2, 3, 4, 9]), "ranks 0, 2-4, 9");
}
