//! The context that all links share, with the buffers in which their frames arrive.

#![allow(unsafe_code)]

use std::time::Duration;

use spinwire_engine::Source;
use spinwire_fabric_abi::FI_RECV;

use super::context::{Completion, Context, Posted, Span};
use super::frame::{FRAME_BYTES, PIECE_TAG};
use super::provider::{Quirks, Wish};
use crate::sys::{Mapping, await_readable, describe_failure};

const BUFFERS: usize = 128;

const DOZE: Duration = Duration::from_micros(200);
/// The kernel makes this about 50 microseconds.
const BLIND_DOZE: Duration = Duration::from_micros(1);

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Arrival { buffer: u16 },
    Frame { link: u32, number: u64, era: u32 },
    Sending { link: u32 },
    Receiving { link: u32 },
    Access { lane: u32, index: u8 },
}

/// A filled buffer. It is the holder's until it is recycled.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub buffer: u16,
    pub len: u16,
}

pub(super) struct Port {
    pub context: Context<Purpose>,
    pub provider: String,
    pub quirks: Quirks,
    pub inbox: Inbox,
    /// Distinguishes the pieces that are on their way here.
    pub last_tag: u32,
    /// The last round of progress gave no completion.
    pub was_idle: bool,
}

/// It must be dropped after the context.
pub(super) struct Inbox {
    whole: Span,
    unposted: Vec<u16>,
    _memory: Mapping,
}

impl Port {
    pub fn open(wish: &Wish, links: usize) -> Result<Self, String> {
        let memory = Mapping::private(BUFFERS * FRAME_BYTES)
            .map_err(|cause| describe_failure("map buffers for libfabric", &cause))?;
        let info = wish.choose()?;
        let provider = info.provider();
        let _guard = wish.guard(Some(&provider));
        let mut context = Context::open(info, links)?;
        let whole = register(&mut context, &memory, FI_RECV)?;
        let inbox = Inbox { whole, unposted: (0..BUFFERS as u16).collect(), _memory: memory };
        let mut port = Self {
            context,
            quirks: Quirks::of(&provider),
            provider,
            inbox,
            last_tag: 0,
            was_idle: true,
        };
        port.post_buffers();
        Ok(port)
    }

    pub fn has_rma(&self) -> bool {
        self.context.info.has_rma() && !self.quirks.has_unsafe_rma
    }

    pub fn post_buffers(&mut self) {
        while let Some(&buffer) = self.inbox.unposted.last() {
            let (span, purpose) = (self.inbox.span(buffer), Purpose::Arrival { buffer });
            // SAFETY: nobody holds this buffer, and the memory outlives the context.
            if unsafe { self.context.receive(0, PIECE_TAG - 1, span, purpose) } != Posted::Yes {
                break;
            }
            self.inbox.unposted.pop();
        }
    }

    /// Frees the core for a moment. A yield could lose it for a whole time slice.
    pub fn doze(&mut self) {
        self.post_buffers();
        let may_sleep = self.context.may_sleep();
        match self.context.wait_descriptor() {
            Some(descriptor) if may_sleep => await_readable([descriptor], Some(DOZE)),
            Some(_) => {}
            None => std::thread::sleep(BLIND_DOZE),
        }
    }

    pub fn progress(&mut self, mut handle: impl FnMut(&mut Inbox, Completion<Purpose>)) -> bool {
        self.post_buffers();
        self.was_idle = !self.context.progress(|completion| handle(&mut self.inbox, completion));
        !self.was_idle
    }
}

impl Inbox {
    fn span(&self, buffer: u16) -> Span {
        let start = self.whole.start.wrapping_add(usize::from(buffer) * FRAME_BYTES);
        Span { start, len: FRAME_BYTES, ..self.whole }
    }

    /// They are good until the buffer is posted again, whatever the lifetime says.
    pub fn bytes(&self, arrival: Arrival) -> Source<'static> {
        // SAFETY: the buffer is within our memory, and links forget their arrivals when we go.
        unsafe { Source::from_raw(self.span(arrival.buffer).start, FRAME_BYTES) }
            .take(arrival.len.into())
    }

    pub fn recycle(&mut self, buffer: u16) {
        self.unposted.push(buffer);
    }
}

pub(super) fn register(
    context: &mut Context<Purpose>,
    memory: &Mapping,
    access: u64,
) -> Result<Span, String> {
    context.register(memory.start().as_ptr(), memory.len(), access).map_err(|code| {
        format!(
            "the provider {} cannot register {} bytes: {}; raise the limit of locked memory with \
             `ulimit -l`",
            context.info.provider(),
            memory.len(),
            context.info.library.explain(code)
        )
    })
}
