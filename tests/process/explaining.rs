//! A wait that never ends says what is waiting.

use std::time::Duration;

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = Case::job("explaining::timeouts_and_dumps_list_the_backlog", 2, backlog);
    vec![case.pools(8, 4096).only(crate::is_unforced)]
}

/// Rank 0 sends more than there is room for, with a tag that rank 1 does not ask for.
fn backlog(me: &Member, ep: &Endpoint) {
    let messages = (0..40).map(|number| Message::new(71, 24).numbered(number));
    let lists: &[&str] = match me.sends() {
        true => &["unfinished sends: tag 71 to rank 1 (24 bytes)"],
        false => &[
            "posted receives: tag 17 from rank 0",
            "unmatched messages: tag 71 from rank 0 (24 bytes)",
            "ranks starved of room for their messages: 0",
        ],
    };
    let sends = messages.clone().filter(|_| me.sends()).map(|message| ep.start(1, message));
    let (sends, mut mistaken) = (Vec::from_iter(sends), ep.post(me.peer(), 17, 24));
    let has_lists = |text: &str| lists.iter().all(|list| text.contains(list));
    me.until_progressing(ep, "the dump", || has_lists(&ep.dump().unwrap()).then_some(()));
    let error = assert_fails(mistaken.wait(Some(Duration::from_millis(5))), ErrorKind::Timeout);
    assert!(has_lists(error.message()), "{error}");

    ep.barrier(patience()).unwrap();
    drop(mistaken);
    messages.filter(|_| me.receives()).for_each(|message| ep.get(0, message));
    ep.finish(sends);
    ep.barrier(patience()).unwrap();
    assert_eq!(ep.dump().unwrap(), format!("rank {} of 2: 0 of 4096 requests in use\n", me.rank));
}
