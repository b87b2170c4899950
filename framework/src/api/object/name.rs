//! Names that a user gives and that become part of a URL.

/// These names go into URLs as they are. `dots` makes it a DNS subdomain in place of a label.
pub(crate) fn check_name(what: &str, name: &str, dots: bool) -> Result<(), String> {
    let (longest, inner) = if dots {
        (253, "'-' or '.'")
    } else {
        (63, "'-'")
    };
    let is_label = |label: &str| {
        let plain = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
        !label.is_empty() && label.trim_matches('-') == label && label.chars().all(plain)
    };
    if name.len() <= longest && name.split(|c| dots && c == '.').all(is_label) {
        return Ok(());
    }
    Err(format!(
        "the {what} {name:?} must be 1 to {longest} lower-case letters and digits, \
         with {inner} only between them"
    ))
}
