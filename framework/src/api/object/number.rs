//! Numbers in names and labels, where each must have only one spelling.

use std::str::FromStr;

/// `None` unless `text` is digits alone, with no leading zero.
pub(crate) fn plain_number<T: FromStr>(text: &str) -> Option<T> {
    let is_plain = matches!(text.as_bytes(), b"0" | [b'1'..=b'9', ..]);
    is_plain.then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_usual_spelling_is_a_number() {
        assert_eq!(
            ["0", "7", "250"].map(plain_number::<u8>),
            [0, 7, 250].map(Some)
        );
        for text in ["", "00", "07", "+7", "-0", " 7", "7 ", "7a", "256"] {
            assert_eq!(plain_number::<u8>(text), None, "{text}");
        }
    }
}
