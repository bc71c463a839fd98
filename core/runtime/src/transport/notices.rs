//! The target's answers to notices about its windows.

use std::io;

use spinwire_engine::window::{Memory, Notice, Terms};
use spinwire_engine::{Outcome, PeerId};

use super::Router;
use super::attaching::{Answer, Attachment, Grant, topic};

/// A peer's further attachments take no room here, and so go by frames.
const MOST_ATTACHMENTS: u32 = 4096;
/// Only a program that reads none of them lets so many pile up.
const MOST_DATA: usize = 1 << 16;

pub(super) fn answer(
    router: &mut Router,
    peer: PeerId,
    window: u64,
    ours: Option<Memory>,
    notice @ &Notice { topic, detail, words: [first, number, offer] }: &Notice,
) -> Result<Terms, Outcome> {
    let attachment = Attachment { peer, number: number as u32, window };
    match topic {
        Notice::REVOKED => router.attachments.note_revoked(peer, window),
        topic::ATTACH => {
            let is_as_keyed = |it: &Memory| it.len() == first && u16::from(it.rights()) == detail;
            let memory = ours.filter(is_as_keyed).ok_or(Outcome::NoWindow)?;
            return Ok(grant(router, attachment, memory, offer).into());
        }
        topic::DETACH => {
            router.attachments.remove(attachment);
            router.attaching(peer).into_iter().for_each(|carrier| carrier.release(attachment));
        }
        topic::DATA if ours.is_some() && router.attachments.data.len() < MOST_DATA => {
            router.attachments.data.push(first);
        }
        topic::BROKEN | topic::ARRIVED
            if router.attachments.for_groups.notices.len() < MOST_DATA =>
        {
            router.attachments.for_groups.notices.push((peer, window, *notice));
            router.attachments.for_groups.has_news = true;
        }
        _ => return Err(Outcome::NoWindow),
    }
    Ok(Terms::default())
}

fn grant(router: &mut Router, attachment: Attachment, memory: Memory, offer: u64) -> Answer {
    let Attachment { peer, window, .. } = attachment;
    let mut shared = router.attachments.shared.remove(&window).unwrap_or_default();
    let count = router.attachments.counts.entry(peer).or_default();
    let has_room = *count < MOST_ATTACHMENTS && !shared.attachments.contains(&attachment);
    if has_room {
        *count += 1;
        shared.attachments.push(attachment);
    }
    let granted = match router.attaching(peer).filter(|_| offer != 0 && memory.len() > 0) {
        Some(carrier) if has_room => carrier.grant(attachment, shared.granted(memory), offer),
        Some(_) => Err(io::Error::from_raw_os_error(libc::EUSERS)),
        None => Ok(Grant::default()),
    };
    let has_own_atomics = granted.as_ref().is_ok_and(|grant| grant.has_own_atomics);
    if !has_own_atomics && !std::mem::replace(&mut shared.needs_processor, true) {
        router.for_each_attaching(|carrier| carrier.withdraw_atomics(window));
    }
    router.attachments.shared.insert(window, shared);
    let failure =
        granted.as_ref().err().map_or(0, |cause| cause.raw_os_error().unwrap_or(libc::EIO));
    let skew = (memory.start().addr() % 8) as u8;
    Answer { skew, failure, grant: granted.unwrap_or_default().words }
}
