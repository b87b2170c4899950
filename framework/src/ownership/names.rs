//! Names for new children.

use std::sync::Arc;

use ring::digest;

/// It has no vowels, so that no word comes about by chance.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// How much of its prefix a generated name has.
pub(crate) const LONGEST_PREFIX: usize = 58;

/// A name as the API server would make it from `generateName`. Choosing it here lets a create
/// whose outcome is unknown be sent again without making a second child.
pub(crate) fn generate_name(prefix: &str) -> Arc<str> {
    let suffix = std::iter::repeat_with(|| fastrand::choice(ALPHABET)).flatten();
    with_suffix(prefix, suffix.copied().map(char::from))
}

/// A name that looks generated, but is the same in every process that has the same `seed`.
pub(crate) fn derive_name(prefix: &str, seed: &str) -> Arc<str> {
    with_suffix(prefix, short_hash(seed).chars())
}

fn with_suffix(prefix: &str, suffix: impl Iterator<Item = char>) -> Arc<str> {
    let name = prefix.chars().take(LONGEST_PREFIX).chain(suffix.take(5));
    name.collect::<String>().into()
}

/// The server refuses a `generateName` that is longer than a name may be, although it uses only its start.
pub(super) fn as_generate_name(prefix: &str) -> String {
    const LONGEST: usize = 253;
    if prefix.len() <= LONGEST {
        return prefix.to_owned();
    }
    let start = &prefix[..prefix.floor_char_boundary(LONGEST - 1)];
    format!("{}-", start.trim_end_matches('.'))
}

/// Ten characters that may be part of a name or a label. Stored revisions are found by this, so it
/// must never change.
pub(crate) fn short_hash(text: &str) -> String {
    let hash = digest::digest(&digest::SHA256, text.as_bytes());
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
    hash.as_ref().iter().take(10).map(letter).collect()
}
