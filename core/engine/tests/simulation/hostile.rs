//! What a broken or hostile peer does to the frames of a real engine.

use fastrand::Rng;
use spinwire_engine::wire::Header;
use zerocopy::{FromBytes, IntoBytes};

use crate::link::{Frame, pick};
use crate::windows::SECRET;

const KINDS: u8 = 23;
const ACCESS: u8 = 17;
pub const ANSWER: u8 = 22;

/// Most frames pass, so that the lies meet engines in every state.
pub fn tamper(rng: &mut Rng, frame: Frame) -> Vec<Frame> {
    let (mut header, mut payload) = frame.clone();
    let kind = header.as_bytes()[0];
    match rng.u8(..100) {
        0 => return vec![],
        1 => return vec![frame.clone(), frame],
        2 => flip_bit(rng, header.as_mut_bytes()),
        3 | 4 => flip_bit(rng, &mut payload),
        5 => payload.resize(rng.usize(..2000), 0xff),
        6 => payload.fill(0xff),
        // Another kind of frame, naming something real.
        7..=10 => {
            header.as_mut_bytes()[0] = rng.u8(..KINDS);
            header.as_mut_bytes()[2..4].copy_from_slice(rng.u16(..1024).as_bytes());
            payload.resize(if rng.u8(..4) == 0 { 32 } else { 0 }, 0);
            return vec![frame, (header, payload)];
        }
        11 => {
            let mut noise = [0; 48];
            rng.fill(&mut noise);
            noise[0] %= KINDS;
            header = Header::read_from_bytes(&noise[..16]).unwrap();
            payload = if rng.bool() { noise[16..].to_vec() } else { vec![] };
        }
        // Something else of a real window. These are well formed, so the link outlives them.
        12..=25 if kind == ACCESS => header.as_mut_bytes()[1] = rng.u8(..7),
        26..=45 if kind == ACCESS => {
            let operand = &mut payload[pick(rng, &[8, 16])..][..8];
            let (old, step) = (u64::read_from_bytes(operand).unwrap(), 1 << rng.u8(..13));
            let near = [old.wrapping_add(step), old.wrapping_sub(step), step.wrapping_neg()];
            operand.copy_from_slice(pick(rng, &near).as_bytes());
        }
        // Another verdict, another access, or more to come.
        12..=20 if kind == ANSWER => header.as_mut_bytes()[pick(rng, &[3, 4, 8, 11])] ^= 2,
        _ => {}
    }
    vec![(header, payload)]
}

/// No frame that answers an access may carry bytes that peers have no right to.
pub fn check_for_secrets((header, payload): &Frame) {
    let leaks = header.as_bytes()[0] == ANSWER && payload.windows(8).any(|it| it == [SECRET; 8]);
    assert!(!leaks, "a read was outside an open window with the right");
}

fn flip_bit(rng: &mut Rng, bytes: &mut [u8]) {
    if let Some(byte) = rng.choice(bytes) {
        *byte ^= 1 << rng.u8(..8);
    }
}
