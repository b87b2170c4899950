//! Printing what has come from a cluster.

use std::io::{self, Write};

/// A message or a template must not be able to move the cursor, or to pass for a line of its own.
pub(super) fn plain(text: &str) -> String {
    let escape = |letter: char| {
        if letter.is_control() {
            letter.escape_default().to_string()
        } else {
            letter.to_string()
        }
    };
    text.chars().map(escape).collect()
}

/// A reader that has gone away, as `head` does, changes nothing about the outcome.
pub(super) fn print(text: &str) {
    let mut out = io::stdout().lock();
    _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}

pub(super) fn print_line(line: &str) {
    print(&(plain(line) + "\n"));
}
