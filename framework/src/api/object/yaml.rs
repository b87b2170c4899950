//! JSON for a reader that parses it as YAML, as the API server does with a server-side apply.

/// Escapes the characters that JSON allows in a string, but that YAML refuses or takes for the end of a line.
pub(crate) fn json_as_yaml(json: &str) -> String {
    let mut yaml = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                yaml += &format!("\\u{:04x}", u32::from(character));
            }
            _ => yaml.push(character),
        }
    }
    yaml
}
