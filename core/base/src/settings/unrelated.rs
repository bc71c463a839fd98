//! Variables that start with our name, and that others make for their own ends.

use super::table::TABLE;

/// What modulefiles and build systems put last in the variables of any package.
const INSTALLATION_WORDS: &str = "base bin bindir build cflags cppflags cxxflags dir doc flags home \
    inc incdir include includedir install ld ldflags lib lib64 libdir libraries library libs loaded \
    man mandir module name path prefix release root share src ver version";

/// `name` is in small letters, without our prefix.
pub(super) fn is_anothers(name: &str, value: &str) -> bool {
    let ours = || TABLE.iter().map(|row| row.name).chain(["config"]);
    let words = Vec::from_iter(name.split('_'));
    // Kubernetes describes each service, and Docker each linked container.
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    let is_service = words.ends_with(&["port"]) && is_url
        || words.windows(2).any(|pair| match pair {
            ["service", "host" | "port"] => true,
            ["port", number] => number.parse::<u16>().is_ok(),
            _ => false,
        });
    let is_installation = value.starts_with('/')
        || INSTALLATION_WORDS.split_whitespace().any(|word| words.last() == Some(&word));
    // A slip of the finger, or a setting's name with another ending.
    let resembles = |setting: &str| {
        strsim::damerau_levenshtein(name, setting) <= if setting.len() > 6 { 2 } else { 1 }
            || name.starts_with(setting)
            || name.len() > 3 && setting.starts_with(name)
            || setting.split_once('_').is_some_and(|(first, _)| first == words[0])
    };
    is_service || words[0] == "test" || is_installation && !ours().any(resembles)
}
