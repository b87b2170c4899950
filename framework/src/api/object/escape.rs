//! JSON for the two readers that need more escapes than `serde_json` writes.

/// For a reader that parses it as YAML, as the API server does with a server-side apply. YAML refuses these
/// characters, or takes them for the end of a line.
pub(crate) fn json_as_yaml(json: &str) -> String {
    let others = ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'];
    escape(json.into(), ('\u{7f}'..='\u{9f}').chain(others))
}

/// The API server keeps a raw field, such as a ControllerRevision's `data`, as it was sent, but writes
/// exactly these characters as escapes when it applies a patch. It would then refuse the patch for
/// changing that field.
pub(crate) fn json_as_go_writes_it(json: String) -> String {
    escape(json, ['<', '>', '&', '\u{2028}', '\u{2029}'])
}

/// The `letters` must be ones that JSON has only inside strings.
fn escape(mut json: String, letters: impl IntoIterator<Item = char>) -> String {
    for letter in letters {
        if json.contains(letter) {
            json = json.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
        }
    }
    json
}
