//! Two engines in static memory, joined by a link that the program supplies.
//!
//! Only `println!` needs an operating system. On a microcontroller the link would be a mailbox
//! between cores, or a serial line with framing and retries.

use core::mem::MaybeUninit;

use heapless::{Deque, Vec};
use spinwire_engine::wire::Header;
use spinwire_engine::{
    Config, Destination, Engine, Outcome, Outgoing, Pattern, PeerId, Sent, Sink, Source, Transport,
    Urgency,
};

const PAYLOAD_LIMIT: usize = 48;

type Mailbox = Deque<(Header, Vec<u8, PAYLOAD_LIMIT>), 4>;

/// One end of the link.
struct Link<'a> {
    peer: PeerId,
    outbox: &'a mut Mailbox,
    inbox: &'a mut Mailbox,
}

impl Transport for Link<'_> {
    fn send(&mut self, _: PeerId, header: Header, payload: Source<'_>, _: Urgency) -> Sent {
        let mut bytes = Vec::from_array([0; PAYLOAD_LIMIT]);
        let len = Destination::from(&mut bytes[..]).fill(payload);
        bytes.truncate(len);
        self.outbox.push_back((header, bytes)).map_or(Sent::Full, |()| Sent::Done)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let Some((header, bytes)) = self.inbox.pop_front() else { return false };
        sink.frame(self.peer, header, Source::from(&bytes[..]));
        true
    }
}

const fn config(rank: u32) -> Config {
    let mut config = Config::new(rank, 2);
    (config.guests, config.requests) = (0, 4);
    (config.unmatched_messages, config.unmatched_bytes) = (8, 512);
    config
}

const ARENA_BYTES: usize = config(0).arena_bytes();

/// Longer than a frame, so it goes by rendezvous.
const TEXT: &str = "No allocator, no clock and no system call took part in moving this sentence.";

static mut ARENAS: [[MaybeUninit<u8>; ARENA_BYTES]; 2] = [[MaybeUninit::uninit(); ARENA_BYTES]; 2];
static mut BUFFER: [u8; TEXT.len()] = [0; TEXT.len()];

fn main() {
    let (arenas, buffer) = (&raw mut ARENAS, &raw mut BUFFER);
    // SAFETY: nothing else uses these statics.
    let ([first, second], destination) = unsafe { (&mut *arenas, &mut (&mut *buffer)[..]) };
    let mut sender = Engine::new(config(0), first).unwrap();
    let mut receiver = Engine::new(config(1), second).unwrap();
    sender.connected(PeerId(1), PAYLOAD_LIMIT);
    receiver.connected(PeerId(0), PAYLOAD_LIMIT);

    let (there, back) = (&mut Mailbox::new(), &mut Mailbox::new());
    let link = &mut Link { peer: PeerId(1), outbox: there, inbox: back };
    let send = sender.send(link, Outgoing::new(1, 7, TEXT.as_bytes().into()), false).unwrap();
    let link = &mut Link { peer: PeerId(0), outbox: back, inbox: there };
    let receive = receiver.receive(link, Pattern::new(0, 7, 0), destination.into(), false).unwrap();

    while sender.progress(&mut Link { peer: PeerId(1), outbox: there, inbox: back })
        | receiver.progress(&mut Link { peer: PeerId(0), outbox: back, inbox: there })
    {}
    for result in [sender.take_result(send), receiver.take_result(receive)] {
        assert_eq!(result.unwrap().unwrap().outcome, Outcome::Done);
    }
    // SAFETY: the receive has ended, so the engine is done with the buffer.
    let received = unsafe { &*buffer };
    assert_eq!(received, TEXT.as_bytes());
    println!("{} bytes arrived; each engine has an arena of {ARENA_BYTES}", received.len());
}
