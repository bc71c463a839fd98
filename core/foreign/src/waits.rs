//! Waiting for a list of requests that the program keeps in an array of its own.

use spinwire::op::{Raw, RequestId};
use spinwire::{FOREVER, Result, Status};

/// Waits for each request in turn, so that results are taken while later ones arrive. `ended` gets
/// each result, and says whether to go on. Gives the index at which it stopped, or else the length.
#[inline(always)]
pub fn wait_in_turn<T>(
    raw: Raw<'_>,
    requests: &mut [T],
    id_of: impl Fn(&T) -> Option<RequestId>,
    mut ended: impl FnMut(usize, &mut T, Result<Status>) -> bool,
) -> usize {
    for (index, request) in requests.iter_mut().enumerate() {
        if let Some(id) = id_of(request)
            && !ended(index, request, raw.wait(id, FOREVER))
        {
            return index;
        }
    }
    requests.len()
}
