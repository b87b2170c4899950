//! A group: the children that make up one replica, and what state they are in together.
//!
//! Members are created one by one, and the leader has the label [`FORMING`] until just before the last. So a group that
//! lacks a member and has no such label may have run as a whole, and is broken. Only the process that has reserved the
//! last member's name knows better.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::object::{Child, Entry, Name, State, View},
    children::Claim,
    plan::GroupFacts,
};

/// The label of each member of a group that holds the group's key.
pub const GROUP: &str = "workload-sdk/group";
/// The label of each member of a group that holds its number. The leader has 0.
pub const MEMBER: &str = "workload-sdk/member";
pub(super) const SIZE: &str = "workload-sdk/group-size";
/// Differs each time that a group is made again.
pub(super) const INCARNATION: &str = "workload-sdk/incarnation";
pub(super) const FORMING: &str = "workload-sdk/forming";

/// What becomes of a group when one of its members is deleted, ends or restarts.
///
/// A key's first restart is immediate. Further ones wait for 2 s, doubling to 60 s, and the old members stay for that
/// time. A group that has lasted for ten minutes starts afresh.
///
/// - Each member has the label `workload-sdk/incarnation`, which differs each time that its group is made.
/// - Members are created one by one, and the leader has the label `workload-sdk/forming` until just before the last. So
///   after a crash, a group that was still being made is completed, and one that may have run as a whole is restarted.
/// - A restart is stored before the first member is removed, so that it is counted once. If that write keeps failing, the
///   group is restarted without it after 30 s. A group whose members are all deleted at once is made again too, but that
///   is no restart.
/// - A group is not begun while any of its names is taken, as by a member that has left the selector.
/// - Of the groups that a quota has refused, only one stays half made and goes on, so that they cannot each hold the room
///   that another needs.
///
/// When a rollout or a scale-down removes a group, the ranker and `retire` are given its first member, and the group is
/// protected if any member is. No precondition covers several objects, so each member is first read from the API server.
/// With eviction, one member's eviction decides for the group, and the others are then deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberLoss {
    /// All members are removed, and made again once they are gone.
    #[default]
    RestartGroup,
    /// The others stay. A member that is deleted or ends is made again, and one that restarts is left to do so.
    ReplaceMember,
}

#[derive(Clone, Copy, Default)]
pub(super) struct GroupOptions {
    pub on_loss: MemberLoss,
    pub leader_first: bool,
}

pub(super) struct Group<V> {
    /// By their numbers. Some may be terminating.
    pub members: BTreeMap<usize, Entry<V>>,
    /// The member that stands for the group: the first that is not being deleted, or else the first.
    pub speaker: Entry<V>,
    pub incarnation: Name,
    pub size: usize,
    /// [`State::Failed`] if it is broken.
    pub state: State,
    /// What has broken it.
    pub cause: Option<String>,
    pub is_ready: bool,
    pub ready_since: Option<Timestamp>,
    pub unready_since: Option<Timestamp>,
    pub is_protected: bool,
    /// Whether its leader is being updated in place, and some member still has the revision before that.
    pub has_members_behind: bool,
    is_forming: bool,
    lacks_members: bool,
}

/// What a group's state depends on, besides its members.
pub(super) struct Circumstances<'a, V> {
    pub claim: &'a Claim<V>,
    pub options: GroupOptions,
    /// `OWNER-KEY`.
    pub name: String,
    pub revision_label: &'a str,
    pub protect: &'a dyn Fn(&Child<V>) -> bool,
    /// Whether the removal of the group of this incarnation has been stored.
    pub is_going: &'a dyn Fn(&str) -> bool,
}

impl<V: View> Group<V> {
    /// `None` if there are no members.
    pub fn of(members: BTreeMap<usize, Entry<V>>, around: &Circumstances<'_, V>) -> Option<Self> {
        let living = members.values().find(|member| !member.meta().is_deleting());
        let speaker = living.or(members.values().next())?.clone();
        let labels = speaker.meta().labels();
        let mut group = Self {
            incarnation: labels.get(INCARNATION).map_or("", String::as_str).into(),
            size: labels
                .get(SIZE)
                .and_then(|size| size.parse().ok())
                .unwrap_or(0),
            state: State::Draining,
            cause: None,
            is_ready: false,
            ready_since: None,
            unready_since: None,
            is_protected: members
                .values()
                .filter_map(Entry::child)
                .any(around.protect),
            is_forming: false,
            has_members_behind: false,
            lacks_members: false,
            speaker,
            members,
        };
        if !group.speaker.meta().is_deleting() {
            group.assess(around);
        }
        Some(group)
    }

    fn assess(&mut self, around: &Circumstances<'_, V>) {
        let claim = around.claim;
        let last = format!("{}-{}", around.name, self.size.saturating_sub(1));
        let is_last_reserved = || {
            claim
                .listing()
                .writes
                .reserved
                .iter()
                .any(|reserved| **reserved.name() == *last)
        };
        self.is_forming = self.members.len() < self.size
            && !(around.is_going)(&self.incarnation)
            && self.members.keys().copied().eq(0..self.members.len())
            && (self.speaker.meta().labels().contains_key(FORMING) || is_last_reserved());

        let heals = around.options.on_loss == MemberLoss::ReplaceMember
            && !(around.is_going)(&self.incarnation);
        self.has_members_behind = self
            .members
            .values()
            .any(|member| self.is_behind(member, around));
        self.cause = self
            .stranger(around)
            .or_else(|| self.loss(around).filter(|_| !heals));
        let states = Vec::from_iter(
            self.members
                .values()
                .map(|member| (claim.state(member), member.meta().is_deleting())),
        );
        self.state = match &self.cause {
            Some(_) => State::Failed,
            None if states.contains(&(State::Draining, false)) => State::Draining,
            None => State::Active,
        };

        let is_ready = |member: &Entry<V>| {
            claim.state(member) == State::Active
                && member
                    .child()
                    .is_some_and(|member| claim.counts_as_ready(member))
        };
        let children = || self.members.values().filter_map(Entry::child);
        self.is_ready = self.state == State::Active
            && self.members.len() == self.size
            && self.members.values().all(is_ready);
        self.ready_since = children()
            .filter_map(|member| claim.counts_as_ready_since(member).or(member.created()))
            .max();
        self.unready_since = children()
            .filter_map(|member| V::counts_as_unready_since(member))
            .min();

        let has_ended = |(state, is_deleting): &(State, bool)| state.has_ended() && !is_deleting;
        let leader = self
            .members
            .get(&0)
            .filter(|leader| !claim.state(leader).has_ended());
        let waits_for_leader =
            around.options.leader_first && leader.is_some_and(|leader| !is_ready(leader));
        self.lacks_members = self.state == State::Active
            && !waits_for_leader
            && (self.members.len() < self.size || states.iter().any(has_ended));
    }

    /// A living child that has a member's name, and was not made with the others.
    fn stranger(&self, around: &Circumstances<'_, V>) -> Option<String> {
        let made_as = |member: &Entry<V>| {
            let of_revision = if self.is_behind(member, around) {
                &self.speaker
            } else {
                member
            };
            let label = |member: &Entry<V>, label: &str| member.meta().labels().get(label).cloned();
            [
                label(member, INCARNATION),
                label(member, SIZE),
                label(of_revision, around.revision_label),
            ]
        };
        let expected = made_as(&self.speaker);
        let mut living = self
            .members
            .iter()
            .filter(|(_, member)| !member.meta().is_deleting());
        let (_, stranger) =
            living.find(|(number, member)| **number >= self.size || made_as(member) != expected)?;
        Some(format!(
            "{} was not made with the other members",
            stranger.meta().name()
        ))
    }

    fn is_behind(&self, member: &Entry<V>, around: &Circumstances<'_, V>) -> bool {
        let order = self
            .speaker
            .meta()
            .in_place
            .as_ref()
            .and_then(|state| state.pending.as_ref());
        !member.meta().is_deleting()
            && order.is_some_and(|order| {
                member.meta().labels().get(around.revision_label) == Some(&order.from)
            })
    }

    /// Whether it has all its members, on one revision.
    pub fn is_whole(&self) -> bool {
        self.members.len() == self.size
            && !self.has_members_behind
            && self
                .members
                .values()
                .all(|member| !member.meta().is_deleting() && !member.state().has_ended())
    }

    fn loss(&self, around: &Circumstances<'_, V>) -> Option<String> {
        let expected = if self.is_forming {
            self.members.len()
        } else {
            self.size
        };
        (0..expected).find_map(|number| {
            let what = match self.members.get(&number) {
                None => "is gone",
                Some(member) if member.meta().is_deleting() => "was deleted",
                Some(member) if around.claim.state(member).has_ended() => "has ended",
                Some(member)
                    if member.child().is_some_and(has_restarted)
                        && around.options.on_loss == MemberLoss::RestartGroup =>
                {
                    "has restarted"
                }
                Some(_) => return None,
            };
            Some(format!("{}-{number} {what}", around.name))
        })
    }

    pub fn facts(&self) -> GroupFacts {
        GroupFacts {
            incarnation: self.incarnation.clone(),
            members_so_far: self.is_forming.then_some(self.members.len()),
            lacks_members: self.lacks_members,
        }
    }
}

/// The restarts during an update in place do not count.
fn has_restarted<V: View>(member: &Child<V>) -> bool {
    let meta = member.identity();
    let earlier = meta
        .in_place
        .as_ref()
        .map_or(0, |state| state.earlier_restarts);
    !meta.is_being_updated() && V::restart_count(member) > earlier
}
