//! Names that a user gives and that become part of a URL as they are. `what` is for the error.

pub(crate) fn check_dns_label(what: &str, name: &str) -> Result<(), String> {
    if name.len() <= 63 && is_label(name) {
        return Ok(());
    }
    Err(refusal(what, name, 63, "'-'"))
}

pub(crate) fn check_dns_subdomain(what: &str, name: &str) -> Result<(), String> {
    if name.len() <= 253 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(refusal(what, name, 253, "'-' or '.'"))
}

fn is_label(label: &str) -> bool {
    let is_plain = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
    !label.is_empty() && label.trim_matches('-') == label && label.chars().all(is_plain)
}

fn refusal(what: &str, name: &str, longest: usize, separators: &str) -> String {
    format!(
        "the {what} {name:?} must be 1 to {longest} lower-case letters and digits, \
         with {separators} only between them"
    )
}
