//! The order in which waiting owners get a worker: one line for each priority, each first in, first out.

use std::collections::BTreeMap;

use crate::api::object::Key;

/// A line that has been passed over this often goes next, so that none starves.
const MOST_TIMES_PASSED_OVER: u32 = 7;

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// One of the owner's children has changed.
    Children,
    /// The owner is new or has changed, or something that it reads has.
    Owner,
    /// Nothing is known to have changed: the caches have been listed, or a timer is due.
    Background,
    /// The owner's last pass left children to create or remove.
    Bulk,
}

const PRIORITIES: [Priority; 4] = [
    Priority::Children,
    Priority::Owner,
    Priority::Background,
    Priority::Bulk,
];

/// Where one key waits.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub priority: Priority,
    ticket: u64,
}

#[derive(Default)]
struct Line {
    by_ticket: BTreeMap<u64, Key>,
    times_passed_over: u32,
}

#[derive(Default)]
pub(crate) struct Lines {
    lines: [Line; PRIORITIES.len()],
    tickets: u64,
}

impl Lines {
    pub fn push(&mut self, key: Key, priority: Priority) -> Place {
        self.tickets += 1;
        let ticket = self.tickets;
        self.lines[priority as usize].by_ticket.insert(ticket, key);
        Place { priority, ticket }
    }

    pub fn remove(&mut self, place: Place) {
        self.lines[place.priority as usize]
            .by_ticket
            .remove(&place.ticket);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(|line| line.by_ticket.is_empty())
    }

    /// The next key, of the `lowest` priority or a higher one.
    pub fn pop(&mut self, lowest: Priority) -> Option<(Key, Priority)> {
        let mut chosen: Option<(Priority, &mut Line)> = None;
        for (priority, line) in PRIORITIES.into_iter().zip(&mut self.lines) {
            if priority > lowest || line.by_ticket.is_empty() {
                continue;
            }
            line.times_passed_over += 1;
            if chosen.is_none() || line.times_passed_over > MOST_TIMES_PASSED_OVER {
                chosen = Some((priority, line));
            }
        }
        let (priority, line) = chosen?;
        line.times_passed_over = 0;
        Some((line.by_ticket.pop_first()?.1, priority))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_urgent_line_gets_most_turns_and_every_line_gets_some() {
        let mut lines = Lines::default();
        for priority in PRIORITIES.into_iter().rev().cycle().take(400) {
            lines.push(Key::new("n", "k"), priority);
        }
        let order: Vec<_> = (0..80)
            .map(|_| lines.pop(Priority::Bulk).unwrap().1)
            .collect();
        assert_eq!(order[..7], [Priority::Children; 7]);
        for turns in order.windows(10) {
            assert!(PRIORITIES.iter().all(|it| turns.contains(it)), "{turns:?}");
        }
    }
}
