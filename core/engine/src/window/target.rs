//! The target's end of the frames. A put or an atomic takes effect on arrival, and each answer
//! waits in its peer's queue, whose length the origin may not pass.

use zerocopy::IntoBytes;

use super::{Notice, READ, Signal, Terms, Traffic, Update, WRITE, origin};
use crate::memory::Source;
use crate::peer::PeerId;
use crate::request::Outcome;
use crate::tables::{Checked, Step, Tables};
use crate::transport::Transport;
use crate::wire::{Header, Operands, flag, kind, op};

/// Short enough that both ends of a ring copy at once.
pub(super) const PIECE_BYTES: usize = 32 << 10;

/// The latest put from a peer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Incoming {
    access: u64,
    window: u64,
    /// The offsets that are yet to be written.
    at: u64,
    end: u64,
    /// Once part of an access is refused, so is the rest.
    refusal: Option<Outcome>,
}

pub(crate) struct Answer {
    access: u64,
    content: Content,
}

#[derive(Clone, Copy)]
enum Content {
    Verdict(Outcome),
    Word(u64),
    Bytes { window: u64, at: u64, end: u64 },
    Notice { window: u64, notice: Notice },
    Terms(Terms),
}

pub(crate) fn on_access(
    tables: &mut Tables<'_>,
    id: PeerId,
    header: Header,
    payload: Source<'_>,
) -> Checked {
    let Operands { window, offset, words } =
        payload.read().ok_or("it sent an access of the wrong length")?;
    let memory = tables.windows.find(window).ok_or(Outcome::NoWindow);
    let traffic = tables.windows.traffic.make(id.index()).ok_or("it asked for a window")?;
    let (access, incoming) = (header.word, &mut traffic.incoming);
    if incoming.access != access {
        *incoming = Incoming { access, ..Incoming::default() };
    }
    let memory = incoming.refusal.map_or(memory, Err);
    traffic.counts.accesses_served += u64::from(!matches!(header.channel, op::FLUSH | op::NOTICE));
    let result = match header.channel {
        op::PUT => {
            (incoming.window, incoming.at) = (window, offset);
            incoming.end = offset.wrapping_add(words[0]);
            memory.and_then(|memory| memory.locate(offset, words[0], WRITE)).map(|_| None)
        }
        op::PUT_SHORT => {
            let bytes = words.as_bytes().get(..header.immediate as usize);
            let bytes = bytes.ok_or("it put more bytes than it sent")?;
            memory.and_then(|memory| memory.put(offset, bytes.into())).map(|()| None)
        }
        op::SIGNAL => {
            let update = Signal { offset: 0, value: words[0] }.update();
            memory.and_then(|memory| memory.update(offset, &update)).map(|_| None)
        }
        op::FLUSH => memory.map(|_| None),
        op::GET => {
            let bytes = Content::Bytes { window, at: offset, end: offset.wrapping_add(words[0]) };
            memory.and_then(|memory| memory.locate(offset, words[0], READ)).map(|_| Some(bytes))
        }
        op::ATOMIC => {
            let update = Update::from_code(header.immediate, words);
            let update = update.ok_or("it sent an atomic of an unknown kind")?;
            memory.and_then(|memory| memory.update(offset, &update)).map(Content::Word).map(Some)
        }
        op::NOTICE => {
            let (topic, detail) = (header.immediate as u16, (header.immediate >> 16) as u16);
            let notice = Notice { topic, detail, words: [offset, words[0], words[1]] };
            Ok(Some(Content::Notice { window, notice }))
        }
        _ => return Err("it sent an access of an unknown kind"),
    };
    incoming.refusal = result.err();
    if header.has(flag::AWAITED) {
        let content = result.map_or_else(Content::Verdict, |content| {
            content.unwrap_or(Content::Verdict(Outcome::Done))
        });
        let answer = Answer { access, content };
        traffic.answers.push_back(answer).map_err(|_| "it had too many accesses open")?;
        tables.peers.mark_busy(id);
    }
    Ok(())
}

pub(crate) fn on_write(
    tables: &mut Tables<'_>,
    id: PeerId,
    access: u64,
    bytes: Source<'_>,
) -> Checked {
    const UNANNOUNCED: &str = "it put more bytes than it announced";
    let incoming = tables.windows.traffic.get(id.index()).ok_or(UNANNOUNCED)?.incoming;
    let Incoming { window, at, end, refusal, .. } = incoming;
    if incoming.access != access || bytes.len() as u64 > end.wrapping_sub(at) {
        return Err(UNANNOUNCED);
    }
    // The window may have been closed since the last piece.
    let put = || tables.windows.find(window).ok_or(Outcome::NoWindow)?.put(at, bytes);
    let (refusal, at) = (refusal.or_else(|| put().err()), at.wrapping_add(bytes.len() as u64));
    tables.windows.with(id).incoming = Incoming { at, refusal, ..incoming };
    tables.payload_steps += 1;
    Ok(())
}

/// Sends the next frame of the oldest answer.
pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let Some(&Answer { access, content }) = tables.windows.with(id).answers.front() else {
        return Step::Idle;
    };
    let limit = tables.peers[id].payload_limit.min(PIECE_BYTES) as u64;
    let (verdict, bytes, rest) = match &content {
        Content::Verdict(outcome) => (*outcome, Source::EMPTY, None),
        Content::Word(old) => (Outcome::Done, old.as_bytes().into(), None),
        Content::Terms(terms) => (Outcome::Done, terms.as_bytes().into(), None),
        &Content::Bytes { window, at, end } => {
            let (len, memory) = (limit.min(end - at), tables.windows.find(window));
            let rest = (at + len < end).then_some(Content::Bytes { window, at: at + len, end });
            match memory.ok_or(Outcome::NoWindow).and_then(|memory| memory.source(at, len)) {
                Ok(bytes) => (Outcome::Done, bytes, rest),
                Err(refusal) => (refusal, Source::EMPTY, None),
            }
        }
        &Content::Notice { window, notice } => {
            if notice.topic == Notice::REVOKED {
                origin::on_revoked(tables, id, window);
            }
            let answer = transport.on_notice(id, window, tables.windows.find(window), &notice);
            replace_first(tables, id, Some(answer.map_or_else(Content::Verdict, Content::Terms)));
            // Our accesses may have had their turn, and some may have waited for those that ended.
            return if notice.topic == Notice::REVOKED { Step::Yielded } else { Step::Advanced };
        }
    };
    let header = Header { immediate: verdict.code(), ..Header::new(kind::ANSWER, access) };
    if tables.offer(transport, id, header.with_flag(flag::LAST, rest.is_none()), bytes).is_none() {
        return Step::Blocked;
    }
    tables.payload_steps += u64::from(rest.is_some());
    replace_first(tables, id, rest);
    Step::Advanced
}

/// A peer that is gone gets no answers, but its last notices may say why it has left.
pub(crate) fn hand_over_notices(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
) {
    for answer in tables.windows.traffic.get(id.index()).iter().flat_map(|it| &it.answers) {
        if let Content::Notice { window, notice } = &answer.content {
            _ = transport.on_notice(id, *window, None, notice);
        }
    }
}

fn replace_first(tables: &mut Tables<'_>, id: PeerId, content: Option<Content>) {
    let Traffic { answers, answered, .. } = tables.windows.with(id);
    *answered += u64::from(content.is_none());
    match answers.front_mut().zip(content) {
        Some((answer, content)) => answer.content = content,
        None => _ = answers.pop_front(),
    }
}
