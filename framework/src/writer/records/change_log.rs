//! The names that have changed during an owner's present pass. With it, a pass that counts its
//! children again and again looks only at those, and not at all of them each time.

use crate::api::object::Name;

/// A reader that falls further behind than this reads everything again.
const MAX_NAMES: usize = 4096;

/// How far a reader has got.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    restarts: u64,
    position: usize,
}

#[derive(Default)]
pub(super) struct ChangeLog {
    /// `None` between passes, when nobody would read it.
    names: Option<Vec<Name>>,
    restarts: u64,
}

impl ChangeLog {
    pub fn restart(&mut self) {
        self.names = Some(Vec::new());
        self.restarts += 1;
    }

    pub fn stop(&mut self) {
        self.names = None;
    }

    pub fn push(&mut self, name: &Name) {
        match &mut self.names {
            Some(names) if names.len() == MAX_NAMES => self.restart(),
            Some(names) => names.push(name.clone()),
            None => {}
        }
    }

    pub fn end(&self) -> Cursor {
        Cursor {
            restarts: self.restarts,
            position: self.names.as_ref().map_or(0, Vec::len),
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
        log.restart();
        log.push(&"earlier".into());
        let cursor = log.end();
        log.push(&name);
        assert_eq!(log.since(cursor), Some(std::slice::from_ref(&name)));
        (0..MAX_NAMES).for_each(|_| log.push(&name));
        assert_eq!(log.since(cursor), None);
        log.stop();
        assert_eq!(log.since(log.end()), None);
    }
}
