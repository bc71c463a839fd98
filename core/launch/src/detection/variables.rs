//! Reading launchers' variables.

use super::Seat;
use crate::{RANK_VARIABLE, SIZE_VARIABLE, cannot_join};
use spinwire_base::error::{Error, Result};

/// Looks a name up in an environment.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty variable counts as unset.
    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.0(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        let parse = |text: String| {
            let bad = format!("{name} is {text:?}; set it to a whole number, or unset it");
            text.parse().map_err(|_| cannot_join(bad))
        };
        self.text(name).map(parse).transpose()
    }

    /// For a variable that is only a hint.
    pub fn any_number(&self, name: &str) -> Option<u32> {
        self.number(name).ok().flatten()
    }

    /// A number that must come with the variable `sign`.
    pub fn required(&self, sign: &str, name: &str) -> Result<u32> {
        self.number(name)?.ok_or_else(|| half_set(sign, name))
    }

    /// The rank and the size that must come with the variable `sign`.
    pub fn seat(&self, sign: &str, rank: &str, size: &str) -> Result<Seat> {
        seat((rank, self.required(sign, rank)?), (size, self.required(sign, size)?))
    }

    /// A name for a launcher's job, from these variables.
    pub fn job(&self, launcher: &str, names: &[&str]) -> String {
        let parts = names.iter().filter_map(|name| self.text(name));
        parts.fold(launcher.to_owned(), |job, part| format!("{job} {part}"))
    }
}

/// Each number comes with words for where it is from.
pub(super) fn seat((rank_from, rank): (&str, u32), (size_from, size): (&str, u32)) -> Result<Seat> {
    if rank >= size {
        return Err(cannot_join(format!(
            "{rank_from} is {rank} and {size_from} is {size}; ranks count from 0, and must be \
             below the size"
        )));
    }
    Ok(Seat { rank, size })
}

pub(super) fn half_set(present: &str, absent: &str) -> Error {
    cannot_join(format!(
        "{present} is set, but {absent} is not; pass all the launcher's variables on, or set both \
         {RANK_VARIABLE} and {SIZE_VARIABLE}, or set only {SIZE_VARIABLE}=1 for a job of one"
    ))
}
