//! JSON for the two readers that need more escapes than `serde_json` writes.

/// For a reader that parses it as YAML, as the API server does with a server-side apply. YAML refuses these
/// characters, or takes them for the end of a line.
pub(crate) fn json_as_yaml(json: &str) -> String {
    escape(json, |letter| {
        matches!(
            letter,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    })
}

/// The API server keeps a raw field, such as a ControllerRevision's `data`, as it was sent, but writes
/// exactly these characters as escapes when it applies a patch. It would then refuse the patch for
/// changing that field.
pub(crate) fn json_as_go_writes_it(json: String) -> String {
    if json.is_ascii() && memchr::memchr3(b'<', b'>', b'&', json.as_bytes()).is_none() {
        return json;
    }
    escape(&json, |letter| {
        matches!(letter, '<' | '>' | '&' | '\u{2028}' | '\u{2029}')
    })
}

/// The characters must be ones that JSON has only inside strings.
fn escape(json: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    let mut rest = json;
    while let Some((at, letter)) = rest
        .char_indices()
        .find(|(_, letter)| needs_escape(*letter))
    {
        escaped += &format!("{}\\u{:04x}", &rest[..at], u32::from(letter));
        rest = &rest[at + letter.len_utf8()..];
    }
    escaped + rest
}
