//! What the author's `retire` callback has been asked, and when it may be asked again.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    Child, Meta, Selector, View,
    api::object::{Name, Uid},
    delay::doubling,
    writer::{Memory, Pauses},
};

/// The label of a child for which `retire` has been or is about to be called. It outlasts the process.
pub(super) const DRAINING: &str = "workload-sdk/draining";

/// The pause after the answer `Draining`.
pub(super) const DRAIN_POLL: Duration = Duration::from_secs(1);
/// The pause after a child's first answer `Refused`. It doubles with each further one.
const FIRST_REFUSAL_PAUSE: Duration = Duration::from_secs(5);

/// Says that `retire` has been called for a child. The call cannot be taken back, so the child stays
/// a victim whatever the ranking says later, until it refuses, becomes protected or leaves its group.
#[derive(Clone, Copy)]
pub(super) struct DrainMark {
    /// The name of the rule that chose the child.
    pub rule: &'static str,
    pub last_asked: Instant,
}

struct Marked {
    uid: Uid,
    group: Selector,
    mark: DrainMark,
}

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(super) struct Retiring<V> {
    marks: BTreeMap<Name, Marked>,
    /// Each pause holds the child as the callback saw it, since a change may change the answer.
    after_draining: Pauses<Uid, Child<V>>,
    after_refusal: Pauses<Uid, Child<V>>,
}

impl<V> Retiring<V> {
    pub fn mark_of(&self, child: &Meta) -> Option<DrainMark> {
        let marked = self.marks.get(child.name())?;
        // The child can have left its group between its live read and the making of the mark.
        (marked.uid == child.uid && marked.group.matches(child.labels())).then_some(marked.mark)
    }

    pub fn mark(&mut self, child: &Meta, rule: &'static str, group: Selector, now: Instant) {
        let mark = DrainMark {
            rule,
            last_asked: now,
        };
        let uid = child.uid.clone();
        self.marks
            .insert(child.key.name.clone(), Marked { uid, group, mark });
    }

    pub fn unmark(&mut self, child: &Meta) {
        self.marks.remove(child.name());
    }

    pub fn unmark_group(&mut self, group: &Selector) {
        self.marks.retain(|_, mark| mark.group != *group);
    }

    pub fn answered_draining(&mut self, child: &Child<V>, now: Instant) {
        let uid = child.identity().uid.clone();
        self.after_refusal.end(&uid);
        self.after_draining
            .start(uid, child.clone(), now, |_| DRAIN_POLL);
    }

    /// Returns when to ask again.
    pub fn answered_refused(&mut self, child: &Child<V>, now: Instant) -> Instant {
        self.unmark(child.identity());
        let length = |repeats| doubling(FIRST_REFUSAL_PAUSE, repeats);
        let uid = child.identity().uid.clone();
        self.after_refusal.start(uid, child.clone(), now, length)
    }

    /// The child as it was when it answered `Draining`, if it is too soon to ask again.
    pub fn recently_draining(&self, child: &Meta, now: Instant) -> Option<Child<V>> {
        Some(self.after_draining.get(&child.uid, now)?.1)
    }

    /// Whether its last answer was `Refused`, even if it is time to ask again.
    pub fn has_refused_lately(&self, child: &Meta) -> bool {
        self.after_refusal.is_recent(&child.uid)
    }

    /// When to ask again and the child as it was, if it answered `Refused` a short while ago.
    pub fn recently_refused(&self, child: &Meta, now: Instant) -> Option<(Instant, Child<V>)> {
        self.after_refusal.get(&child.uid, now)
    }
}

impl<V: View> Memory for Retiring<V> {
    fn begin_pass(&mut self, spec_changed: bool, now: Instant) {
        if spec_changed {
            self.after_refusal.end_all();
        }
        self.after_draining.begin_pass(now);
        self.after_refusal.begin_pass(now);
    }

    /// Drops the mark of a child that has left.
    fn child_changed(&mut self, name: &str, still_ours: Option<&Meta>) {
        if let Some(mark) = self.marks.get(name)
            && !still_ours.is_some_and(|child| mark.group.matches(child.labels()))
        {
            self.marks.remove(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        PodView,
        fixtures::{child, pod},
    };

    #[test]
    fn drain_mark_ends_when_the_child_leaves_its_group() {
        let mut retiring = Retiring::<PodView>::default();
        let victim = child("p", 1);
        let group: Selector = "!moved".parse().unwrap();
        retiring.mark(victim.meta(), "rule", group.clone(), Instant::now());
        retiring.child_changed("p", Some(child("p", 2).meta()));
        assert!(retiring.mark_of(victim.meta()).is_some());
        let moved = pod("p", 3, |p| p["metadata"]["labels"]["moved"] = "yes".into());
        retiring.child_changed("p", Some(moved.meta()));
        assert!(retiring.mark_of(victim.meta()).is_none());
        // A mark that is made from an older live read does not follow the child either.
        retiring.mark(victim.meta(), "rule", group, Instant::now());
        assert!(retiring.mark_of(moved.meta()).is_none());
    }
}
