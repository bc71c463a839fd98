//! What a broken or hostile peer does to the frames of a real engine.

use fastrand::Rng;
use spinwire_engine::wire::Header;
use zerocopy::{FromBytes, IntoBytes};

use crate::link::Frame;

/// Most frames pass, so that the lies meet engines in every state.
pub fn tamper(rng: &mut Rng, frame: Frame) -> Vec<Frame> {
    let (mut header, mut payload) = frame.clone();
    match rng.u8(..100) {
        0 => return vec![],
        1 => return vec![frame.clone(), frame],
        2 => flip_bit(rng, header.as_mut_bytes()),
        3 | 4 => flip_bit(rng, &mut payload),
        5 => payload.resize(rng.usize(..2000), 0xff),
        6 => payload.fill(0xff),
        // Another kind of frame, naming something real.
        7..=10 => {
            header.as_mut_bytes()[0] = rng.u8(..21);
            header.as_mut_bytes()[2] = rng.u8(..128);
            payload.resize(if rng.u8(..4) == 0 { 32 } else { 0 }, 0);
            return vec![frame, (header, payload)];
        }
        11 => {
            let mut noise = [0; 48];
            rng.fill(&mut noise);
            noise[0] %= 21;
            header = Header::read_from_bytes(&noise[..16]).unwrap();
            payload = if rng.bool() { noise[16..].to_vec() } else { vec![] };
        }
        _ => {}
    }
    vec![(header, payload)]
}

fn flip_bit(rng: &mut Rng, bytes: &mut [u8]) {
    if let Some(byte) = rng.choice(bytes) {
        *byte ^= 1 << rng.u8(..8);
    }
}
