//! The files of a meeting, one to a line: rank 0's roll, or the other ranks' answers.

use super::roll::{self, Answer, Roll, State, Who};
use crate::detection::Seat;
use crate::late;
use spinwire_base::fuzz::Target;

pub(crate) const RENDEZVOUS: Target = Target { name: "rendezvous", samples, run };

const SIZE: u32 = 3;

fn answer(rank: u32) -> Answer {
    let mut answer = Answer::new(Who::Ranks, Seat { rank, size: SIZE }, 0, b"a block").unwrap();
    answer.nonce = rank.into();
    answer
}

fn run(input: &[u8]) -> bool {
    let answers = Vec::from_iter(input.split(|&byte| byte == b'\n').filter_map(roll::decode));
    let called = Roll::call(&answer(0), answers.iter());
    assert!(roll::decode(&roll::encode(&called)) == Some(called.clone()));
    let read = roll::decode::<Roll>(input);
    let blocks = read.as_ref().unwrap_or(&called).blocks(SIZE, |ranks| late(ranks, "here", ""));
    assert!(blocks.iter().all(|blocks| blocks.len() == SIZE as usize));
    read.is_some() || blocks.is_ok()
}

fn samples() -> Vec<Vec<u8>> {
    let others = [1, 2].map(answer);
    let roll = Roll::call(&answer(0), others.iter());
    let states =
        [State::Missing(vec![1, 2]), State::Late(vec![0, 1, 2]), State::Refused("no".into())];
    let mut samples = Vec::from(states.map(|state| roll::encode(&Roll { state, ..roll.clone() })));
    samples.extend([roll::encode(&roll), others.map(|it| roll::encode(&it)).join(&b'\n')]);
    samples
}
