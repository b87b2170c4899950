//! Whether all of a manager's stores describe the same history of the cluster.
//!
//! When storage is restored from a backup, one store may list the restored objects while another
//! still holds the lost ones, and a reconcile on both would create or delete far too much. So an
//! informer that suspects a restore starts a new *round*, in which every informer lists again.
//! Nothing is reconciled until the round is complete. The first lists are round 0.
//!
//! A restored server accepts a watch from a version that it has not reached, and sends no events. It may
//! also pass our version before we reconnect, so comparing versions is not enough: any outage starts a round.
//!
//! A standby keeps its stores filled, but completes no round. Its takeover starts one, since it must see all that the
//! last leader wrote. In that round alone, a watch that catches up with storage is as good as a list.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::Error;

/// The error of a call that rests on what a store held before the present round.
pub(crate) fn being_relisted() -> Error {
    Error::conflict("the caches are being listed again")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Round(u64);

#[derive(Default)]
struct State {
    round: Round,
    informers: usize,
    /// How many of them have listed in this round.
    listed: usize,
    is_standing_by: bool,
    /// The round that began when a standby became the leader.
    takeover: Option<Round>,
}

impl State {
    fn completed(&self) -> Option<Round> {
        (self.listed == self.informers && !self.is_standing_by).then_some(self.round)
    }

    fn start_round(&mut self) {
        self.round.0 += 1;
        self.listed = 0;
    }
}

#[derive(Default)]
pub(crate) struct SyncGate {
    state: Mutex<State>,
    /// A `watch` channel would wake the waiters in a random order, and no simulation would replay exactly.
    changed: Notify,
}

impl SyncGate {
    /// The present round, if every informer has listed in it.
    pub fn completed(&self) -> Option<Round> {
        self.state.lock().completed()
    }

    /// Waits until [`completed`](Self::completed) is no longer `known`, and returns it.
    pub async fn changed_from(&self, known: Option<Round>) -> Option<Round> {
        self.wait_for(|it| Some(it.completed()).filter(|now| *now != known))
            .await
    }

    pub fn stand_by(&self) {
        self.modify(|state| state.is_standing_by = true);
    }

    pub fn is_standing_by(&self) -> bool {
        self.state.lock().is_standing_by
    }

    pub fn take_over(&self) {
        self.modify(|state| {
            state.is_standing_by = false;
            state.start_round();
            state.takeover = Some(state.round);
        });
    }

    /// Whether nothing but a takeover has come between these two rounds.
    pub(super) fn is_takeover(&self, before: Round, after: Round) -> bool {
        self.state.lock().takeover == Some(after) && before.0 + 1 == after.0
    }

    pub(super) fn add_informer(&self) {
        self.modify(|state| state.informers += 1);
    }

    pub(super) fn round(&self) -> Round {
        self.state.lock().round
    }

    pub(super) fn any_listed(&self) -> bool {
        self.state.lock().listed > 0
    }

    pub fn start_round(&self) {
        self.modify(State::start_round);
    }

    /// One informer has taken in a list that was requested in `round`, or is excused from that.
    pub(super) fn listed_in(&self, round: Round) {
        self.modify(|state| state.listed += usize::from(state.round == round));
    }

    /// Waits until a round after this one has begun.
    pub(super) async fn round_after(&self, round: Round) {
        self.wait_for(|it| (it.round != round).then_some(())).await;
    }

    /// Waits before a retry. A takeover ends the wait, since it shows that the server is back.
    pub(super) async fn pause(&self, longest: Duration) {
        if !self.is_standing_by() {
            return sleep(longest).await;
        }
        let takeover = self.wait_for(|it| (!it.is_standing_by).then_some(()));
        let _ = timeout(longest, takeover).await;
    }

    fn modify(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }

    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        loop {
            // This hears of every change from here on, although it is not polled yet.
            let changed = self.changed.notified();
            let found = find(&self.state.lock());
            match found {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_from_an_earlier_round_does_not_complete_the_present_one() {
        let gate = SyncGate::default();
        gate.add_informer();
        gate.add_informer();
        let first = gate.round();
        gate.listed_in(first);
        gate.start_round();
        gate.listed_in(first);
        gate.listed_in(gate.round());
        assert_eq!(gate.completed(), None);
        gate.listed_in(gate.round());
        assert_eq!(gate.completed(), Some(gate.round()));
    }
}
