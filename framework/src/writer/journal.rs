//! What one pass did, turned into events when it ends.

use std::{collections::BTreeMap, time::Duration};

use super::records::ConfirmedWrite;
use crate::Error;

/// More children than this, of one kind and with the same kind of write, share one event.
const LISTED: usize = 10;

#[derive(Default)]
pub(crate) struct Journal {
    writes: BTreeMap<(ConfirmedWrite, String), Tally>,
    failures: Vec<Error>,
    /// Whether the pass must be retried, whatever the reconciler returned.
    pub retry: bool,
    pub has_conflict: bool,
    pub wake_after: Option<Duration>,
}

#[derive(Default)]
struct Tally {
    count: usize,
    /// The first few names, each with the rule that chose it if it was deleted.
    first: Vec<String>,
    rules: BTreeMap<&'static str, usize>,
}

pub(crate) struct Note {
    pub warning: bool,
    pub reason: &'static str,
    pub text: String,
}

impl Journal {
    pub(super) fn confirmed(&mut self, write: ConfirmedWrite, noun: String, name: &str) {
        let (write, rule) = match write {
            ConfirmedWrite::Deleted(rule) => (ConfirmedWrite::Deleted(""), Some(rule)),
            ConfirmedWrite::Evicted(rule) => (ConfirmedWrite::Evicted(""), Some(rule)),
            write => (write, None),
        };
        let tally = self.writes.entry((write, noun)).or_default();
        tally.count += 1;
        if tally.first.len() < LISTED {
            tally
                .first
                .push(rule.map_or(name.to_owned(), |rule| format!("{name} (rule: {rule})")));
        }
        if let Some(rule) = rule {
            *tally.rules.entry(rule).or_default() += 1;
        }
    }

    /// Keeps the first failure of each reason. A conflict is routine, and makes no event.
    pub(super) fn warn(&mut self, error: &Error) {
        let is_new = error.take_unreported() && !error.is_conflict();
        if is_new && self.failures.iter().all(|it| it.reason() != error.reason()) {
            self.failures.push(error.clone());
        }
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn notes(self) -> Vec<Note> {
        let mut notes = Vec::new();
        for (
            (write, noun),
            Tally {
                count,
                first,
                rules,
            },
        ) in self.writes
        {
            let (reason, verb) = match write {
                ConfirmedWrite::Created => ("SuccessfulCreate", "Created"),
                ConfirmedWrite::Updated => ("SuccessfulUpdate", "Updated"),
                ConfirmedWrite::Deleted(_) => ("SuccessfulDelete", "Deleted"),
                ConfirmedWrite::Evicted(_) => ("SuccessfulEvict", "Evicted"),
                ConfirmedWrite::Adopted => ("Adopted", "Adopted"),
                ConfirmedWrite::Released => ("Released", "Released"),
            };
            let mut note = |text| {
                notes.push(Note {
                    warning: false,
                    reason,
                    text,
                })
            };
            if count <= LISTED {
                first
                    .iter()
                    .for_each(|name| note(format!("{verb} {noun}: {name}")));
            } else if rules.is_empty() {
                note(format!(
                    "{verb} {count} {noun}s: {}, ...",
                    first[..3].join(", ")
                ));
            } else {
                let rules: Vec<_> = rules
                    .iter()
                    .map(|(rule, n)| format!("{rule} {n}"))
                    .collect();
                note(format!(
                    "{verb} {count} {noun}s (rules: {})",
                    rules.join(", ")
                ));
            }
        }
        let warnings = self.failures.iter().map(|error| Note {
            warning: true,
            reason: error.reason(),
            text: error.message().to_owned(),
        });
        notes.extend(warnings);
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(writes: impl Iterator<Item = ConfirmedWrite>) -> Vec<String> {
        let mut journal = Journal::default();
        writes
            .enumerate()
            .for_each(|(n, write)| journal.confirmed(write, "pod".into(), &format!("p{n}")));
        journal.notes().into_iter().map(|note| note.text).collect()
    }

    #[test]
    fn ten_children_get_an_event_each_and_eleven_share_one() {
        let ten = texts(std::iter::repeat_n(ConfirmedWrite::Created, 10));
        assert_eq!((ten.len(), &*ten[9]), (10, "Created pod: p9"));
        let eleven = texts(std::iter::repeat_n(ConfirmedWrite::Created, 11));
        assert_eq!(eleven, ["Created 11 pods: p0, p1, p2, ..."]);
    }

    #[test]
    fn deletions_name_their_rules() {
        assert_eq!(
            texts([ConfirmedWrite::Deleted("phase")].into_iter()),
            ["Deleted pod: p0 (rule: phase)"]
        );
        let many = [
            ConfirmedWrite::Deleted("phase"),
            ConfirmedWrite::Deleted("uid"),
        ]
        .into_iter()
        .cycle()
        .take(11);
        assert_eq!(texts(many), ["Deleted 11 pods (rules: phase 6, uid 5)"]);
    }
}
