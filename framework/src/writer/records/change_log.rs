//! The names that have changed during an owner's present pass. With it, a pass that counts its
//! children again and again looks only at those, and not at all of them each time. On request, the log
//! goes on until the next pass, but meanwhile holds only the owner's own children.

use crate::api::object::Name;

/// A reader that falls further behind than this reads everything again.
const MAX_NAMES: usize = 4096;

/// How far a reader has got.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    restarts: u64,
    position: usize,
    /// Whether it is from an earlier pass, so that the log lacks orphans and the children of namesakes.
    pub(super) is_carried_over: bool,
}

#[derive(Default)]
pub(in crate::writer) struct ChangeLog {
    /// `None` between passes, unless it is carried over.
    names: Option<Vec<Name>>,
    restarts: u64,
    is_carried_over: bool,
}

impl ChangeLog {
    pub fn begin_pass(&mut self) {
        if !std::mem::take(&mut self.is_carried_over) {
            self.restart(Vec::new());
        }
    }

    pub fn end_pass(&mut self) {
        if !self.is_carried_over {
            self.names = None;
        }
    }

    fn restart(&mut self, names: Vec<Name>) {
        self.names = Some(names);
        self.restarts += 1;
    }

    /// Returns a cursor at the same place for the next pass. Every other cursor is void then.
    pub fn carry_over(&mut self, cursor: Cursor) -> Option<Cursor> {
        self.restart(self.since(cursor)?.to_vec());
        self.is_carried_over = true;
        Some(Cursor {
            restarts: self.restarts,
            position: 0,
            is_carried_over: true,
        })
    }

    pub fn push_between_passes(&mut self, name: &Name) {
        if self.is_carried_over {
            self.push(name);
        }
    }

    pub fn push(&mut self, name: &Name) {
        match &mut self.names {
            Some(names) if names.len() == MAX_NAMES => self.restart(Vec::new()),
            Some(names) => names.push(name.clone()),
            None => {}
        }
    }

    pub fn end(&self) -> Cursor {
        Cursor {
            restarts: self.restarts,
            position: self.names.as_ref().map_or(0, Vec::len),
            is_carried_over: false,
        }
    }

    /// `None` if the log does not reach back that far. A name can occur more than once.
    pub fn since(&self, cursor: Cursor) -> Option<&[Name]> {
        let names = self.names.as_ref()?;
        (cursor.restarts == self.restarts).then(|| &names[cursor.position..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reader_gets_every_later_name_or_is_told_to_start_over() {
        let mut log = ChangeLog::default();
        let name = Name::from("p");
        log.begin_pass();
        log.push(&"earlier".into());
        let cursor = log.end();
        log.push(&name);
        assert_eq!(log.since(cursor), Some(std::slice::from_ref(&name)));
        (0..MAX_NAMES).for_each(|_| log.push(&name));
        assert_eq!(log.since(cursor), None);
        log.end_pass();
        assert_eq!(log.since(log.end()), None);
    }

    #[test]
    fn carried_cursor_misses_no_name_and_lasts_for_one_more_pass() {
        let mut log = ChangeLog::default();
        let names = ["unread", "between", "next"].map(Name::from);
        log.begin_pass();
        log.push(&"read".into());
        let cursor = log.end();
        log.push(&names[0]);
        let carried = log.carry_over(cursor).unwrap();
        log.end_pass();
        log.push_between_passes(&names[1]);
        log.begin_pass();
        log.push(&names[2]);
        assert_eq!(log.since(carried), Some(&names[..]));
        assert_eq!(log.since(cursor), None);
        log.end_pass();
        log.begin_pass();
        assert_eq!(log.since(carried), None);
    }
}
