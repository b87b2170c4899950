//! What one owner has sent or begun for one kind of child and cannot yet see the end of.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Source, Wake,
    backoff::{Backoff, Lane, is_young},
};
use crate::{Child, Meta, Selector, object::Key, ownership::Draft};

type Name = Arc<str>;

/// The pause before each live read of a write in doubt. They only hasten what a lagging watch
/// would tell. After the last, the name stays reserved and the victim stays the victim.
const READ_PAUSES: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_secs(1),
    Duration::from_secs(4),
];
/// Reserved names are used before new ones, so only ever-changing groups can reach this.
const MAX_RESERVATIONS: usize = 512;
const MAX_DEPARTURES: usize = 64;

/// A name chosen for a child that has not been seen yet.
#[derive(Clone)]
pub(crate) struct Reservation {
    pub name: Name,
    pub lane: Lane,
    /// What was last sent under this name.
    pub sent: Option<Arc<Draft>>,
    /// Whether `sent` came from the author's `make`, and the owner's spec has stayed since.
    pub reusable: bool,
}

impl Reservation {
    pub fn new(name: Name, lane: &Lane) -> Self {
        Self {
            name,
            lane: lane.clone(),
            sent: None,
            reusable: false,
        }
    }

    /// Whether a child that arrives late under this name would count towards `lane`.
    pub fn serves(&self, lane: &Lane) -> bool {
        match (&self.lane, lane, &self.sent) {
            (Lane::Group(_), Lane::Group(group), Some(sent)) => group.matches(sent.labels()),
            _ => self.lane == *lane,
        }
    }
}

/// A write that is in flight, or that got no answer which proves it failed.
struct Doubt {
    /// The child as it was aimed at. None for a create.
    target: Option<Meta>,
    /// For a delete, the rule that chose the victim.
    rule: Option<&'static str>,
    /// Sends that may still commit. A refused retry takes back only its own.
    sends: u32,
    since: Instant,
    reads: usize,
    next_read: Option<Instant>,
}

/// A write that has turned out to have happened, for the owner's events and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deed {
    Released,
    Adopted,
    Created,
    Deleted(&'static str),
}

impl Doubt {
    /// What the write did, judging by the child as it is `now`. Nothing means gone or going.
    fn deed(&self, owner: &str, now: Option<&Meta>) -> Option<Deed> {
        let Some(now) = now else {
            return self.rule.map(Deed::Deleted);
        };
        match (
            self.target.as_ref()?.is_controlled_by(owner),
            now.is_controlled_by(owner),
        ) {
            (false, true) => Some(Deed::Adopted),
            (true, false) if self.rule.is_none() => Some(Deed::Released),
            _ => None,
        }
    }
}

/// A victim that was asked to drain. It is one only for as long as it stays in its group.
#[derive(Clone)]
pub(crate) struct Draining {
    pub uid: Name,
    pub rule: &'static str,
    pub group: Selector,
}

pub(crate) struct Ledger<V> {
    pub(super) owner: Key,
    uid: Name,
    wake: Wake,
    selector: Option<Selector>,
    generation: i64,
    reservations: VecDeque<Reservation>,
    doubts: BTreeMap<Name, Doubt>,
    /// Children born with labels that miss the selector, as they were at birth.
    altered: BTreeMap<Name, Meta>,
    pub draining: BTreeMap<Name, Draining>,
    /// Signs that the owner may be deleted, which no live read of it has answered yet.
    pub omens: usize,
    /// A predecessor's children that a live read has shown to be still its own, by UID.
    pub not_inherited: std::collections::HashSet<Name>,
    departures: VecDeque<(Child<V>, Instant)>,
    backoffs: HashMap<Lane, Backoff>,
    news: Vec<(Deed, Name)>,
}

impl<V> Ledger<V> {
    pub(super) fn new(owner: Key, uid: Name, wake: Wake) -> Self {
        Self {
            owner,
            uid,
            wake,
            selector: None,
            generation: 0,
            reservations: VecDeque::new(),
            doubts: BTreeMap::new(),
            altered: BTreeMap::new(),
            draining: BTreeMap::new(),
            omens: 0,
            not_inherited: Default::default(),
            departures: VecDeque::new(),
            backoffs: HashMap::new(),
            news: Vec::new(),
        }
    }

    /// A new spec may cure whatever held creation back, and outdates what was made from the old.
    pub(super) fn follow(&mut self, selector: Option<Selector>, generation: i64) {
        self.selector = selector;
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.backoffs.clear();
            self.reservations
                .iter_mut()
                .for_each(|reservation| reservation.reusable = false);
        }
    }

    pub(super) fn wake(&self) {
        (self.wake)();
    }

    pub(super) fn selects(&self, meta: &Meta) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches(meta.labels()))
    }

    pub fn backoff(&mut self, lane: &Lane) -> &mut Backoff {
        self.backoffs.entry(lane.clone()).or_default()
    }

    pub fn take_news(&mut self) -> Vec<(Deed, Name)> {
        std::mem::take(&mut self.news)
    }

    /// Names in doubt come first: while one is unused, any other create may be one too many.
    pub(super) fn reserved(&self) -> Vec<Reservation> {
        let mut reserved: Vec<_> = self.reservations.iter().rev().cloned().collect();
        reserved.sort_by_key(|held| !self.doubts.contains_key(&held.name));
        reserved
    }

    pub fn reserve(&mut self, reservation: Reservation) {
        self.reservations
            .retain(|held| held.name != reservation.name);
        if self.reservations.len() == MAX_RESERVATIONS
            && let Some(oldest) = self.reservations.pop_front()
        {
            self.doubts.remove(&oldest.name);
        }
        self.reservations.push_back(reservation);
    }

    /// The name is taken, so no earlier create of it can commit while its holder exists.
    pub fn unreserve(&mut self, name: &str) -> Option<Reservation> {
        let at = self
            .reservations
            .iter()
            .position(|held| *held.name == *name)?;
        self.doubts.remove(name);
        self.reservations.remove(at)
    }

    /// Settles the create that `child` answers, if there is one.
    pub(super) fn arrived(&mut self, child: &Meta, source: Source) -> bool {
        let Some(reservation) = self.unreserve(child.name()) else {
            return false;
        };
        let fits = (self.selector.is_none() || self.selects(child)) && reservation.lane.fits(child);
        if !fits && source == Source::Birth {
            self.altered.insert(reservation.name.clone(), child.clone());
        }
        // An author who never looks at this kind again must not make the list grow.
        if self.news.len() < MAX_RESERVATIONS {
            self.news.push((Deed::Created, reservation.name));
        }
        true
    }

    pub fn altered(&self) -> Vec<Meta> {
        self.altered.values().cloned().collect()
    }

    /// Keeps a young child in sight, so that deleting it quickly does not hide its failure.
    pub(super) fn departed(&mut self, child: &Child<V>, born: Instant, now: Instant) {
        // A Pod that is being deleted ends as Failed if its containers are killed.
        if is_young(born, now) && !child.is_deleting() {
            if self.departures.len() == MAX_DEPARTURES {
                self.departures.pop_front();
            }
            self.departures.push_back((child.clone(), born));
            self.omens += 1;
        }
    }

    /// A child has lost its controller. One that is claimed by selector is noticed as an orphan.
    pub(super) fn orphaned(&mut self) {
        self.omens += usize::from(self.selector.is_none());
    }

    pub(super) fn departures(&self) -> Vec<(Child<V>, Instant)> {
        self.departures.iter().cloned().collect()
    }

    /// Called before a write is sent, so that a cancelled one stays in doubt by itself.
    pub fn sending(
        &mut self,
        name: &Name,
        target: Option<&Meta>,
        rule: Option<&'static str>,
        now: Instant,
    ) {
        let version = |target: Option<&Meta>| target.map(|meta| meta.version);
        let earlier = self.doubts.remove(name);
        let earlier = earlier.filter(|doubt| version(doubt.target.as_ref()) == version(target));
        let doubt = Doubt {
            target: target.cloned(),
            rule: earlier.as_ref().and_then(|doubt| doubt.rule).or(rule),
            sends: earlier
                .as_ref()
                .map_or(0, |doubt| doubt.sends)
                .saturating_add(1),
            since: earlier
                .filter(|it| it.next_read.is_some())
                .map_or(now, |doubt| doubt.since),
            reads: 0,
            next_read: Some(now + READ_PAUSES[0]),
        };
        self.doubts.insert(name.clone(), doubt);
    }

    /// The latest send under `name` is proven not to have committed.
    pub fn refused(&mut self, name: &str) {
        if let Some(doubt) = self.doubts.get_mut(name) {
            doubt.sends -= 1;
            if doubt.sends == 0 {
                self.doubts.remove(name);
            }
        }
    }

    /// The latest send under `name` went through and left the child as `now`.
    pub fn applied(&mut self, name: &Name, rule: Option<&'static str>, now: Option<&Meta>) {
        // An earlier delete can no longer commit, so only this write's own rule counts.
        let doubt = self
            .doubts
            .remove(name)
            .map(|doubt| Doubt { rule, ..doubt });
        let deed = doubt.and_then(|it| it.deed(&self.uid, now.filter(|_| rule.is_none())));
        self.news.extend(deed.map(|deed| (deed, name.clone())));
    }

    /// The children with a delete in doubt, each with the rule that chose it.
    pub fn doomed(&self) -> BTreeMap<Name, &'static str> {
        self.doubts
            .iter()
            .filter_map(|(name, doubt)| Some((name.clone(), doubt.rule?)))
            .collect()
    }

    pub(super) fn due_reads(&self, now: Instant) -> Vec<Key> {
        let due = self
            .doubts
            .iter()
            .filter(|(_, it)| it.next_read.is_some_and(|at| at <= now));
        due.map(|(name, _)| self.owner.sibling(name)).collect()
    }

    pub(super) fn next_read(&self) -> Option<Instant> {
        self.doubts
            .values()
            .filter_map(|doubt| doubt.next_read)
            .min()
    }

    /// Plans the next live read. One that failed does not count, and waits as long as the doubt
    /// is old.
    pub fn was_read(&mut self, name: &str, succeeded: bool, now: Instant) {
        let Some(doubt) = self.doubts.get_mut(name) else {
            return;
        };
        doubt.reads += usize::from(succeeded);
        let pause = match succeeded {
            true => READ_PAUSES.get(doubt.reads).copied(),
            false => Some((now - doubt.since).clamp(READ_PAUSES[0], crate::delay::LONGEST)),
        };
        doubt.next_read = pause.map(|pause| now + pause);
    }

    pub(super) fn doubts_since(&self) -> impl Iterator<Item = Instant> {
        self.doubts
            .values()
            .filter(|doubt| doubt.next_read.is_some())
            .map(|doubt| doubt.since)
    }

    /// Drops whatever the children's current state has settled.
    pub(super) fn tidy<'a>(&mut self, current: impl Fn(&Name) -> Option<&'a Meta>, now: Instant) {
        let alive =
            |name: &Name, uid: &Name| current(name).filter(|it| it.uid == *uid && !it.deleting);
        // A child first seen without our reference never `arrived`, yet its name is taken. Left
        // reserved, it would pass for the next child to be created.
        self.reservations.retain(|held| {
            let taken = current(&held.name).is_some();
            if taken
                && self
                    .doubts
                    .get(&held.name)
                    .is_some_and(|it| it.target.is_none())
            {
                self.doubts.remove(&held.name);
            }
            !taken
        });
        self.doubts.retain(|name, doubt| {
            let Some(Meta { uid, version, .. }) = &doubt.target else {
                return true;
            };
            // Once the version has moved, the write's precondition can no longer hold.
            let open = current(name).is_some_and(|it| it.uid == *uid && it.version == *version);
            let deed = doubt.deed(&self.uid, alive(name, uid)).filter(|_| !open);
            self.news.extend(deed.map(|deed| (deed, name.clone())));
            open
        });
        self.altered.retain(|name, at_birth| {
            alive(name, &at_birth.uid).is_some_and(|it| it.looks_like(at_birth))
        });
        self.draining.retain(|name, mark| {
            alive(name, &mark.uid)
                .is_some_and(|it| it.is_controlled_by(&self.uid) && mark.group.matches(it.labels()))
        });
        self.departures.retain(|(_, born)| is_young(*born, now));
        self.backoffs.retain(|_, backoff| !backoff.is_spent(now));
    }
}
