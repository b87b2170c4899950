//! One owner's stored revisions: listing, storing and dropping them, and the marks that they carry.

use std::{cmp::Reverse, time::Duration};

use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    format::{
        COURSE, Course, Data, ROLLED_OUT, SHARES, SharesRecord, StoredRevision, id_of, name_for,
        name_for_sealed_copy,
    },
    key,
    memory::RolloutMemory,
    revision::{AnyTemplate, Revision},
};
use crate::{
    Child, Children, Error, View,
    api::object::Name,
    delay::jittered,
    ownership::Claimant,
    plan::{KnownRevision, Rollout, Shares, StoredShares, UNKNOWN, WANTED},
    replicas::{blueprint::Blueprint, call::Call},
    writer::Writer,
};

pub(super) const FAILED: &str = "FailedRevision";
const KEY_READ_EVERY: Duration = Duration::from_secs(300);

/// A revision that children can be made from.
pub(crate) struct Chosen<K> {
    pub id: String,
    pub template: Box<dyn AnyTemplate<K>>,
}

impl<K> Chosen<K> {
    pub(in crate::replicas) fn blueprint<'a, V>(&'a self, call: &'a Call<'a, V>) -> Blueprint<'a, V>
    where
        V: View<Resource = K>,
        K: Serialize,
    {
        Blueprint::new(call, self.template.as_template(), Some(&self.id))
    }
}

pub(crate) struct History(Children<(), StoredRevision>);

impl History {
    /// The revisions of the owner that `children` are written for.
    pub async fn of<V: View>(children: &Writer<V>) -> Result<Self, Error> {
        let unregistered = || {
            let message = "a rollout needs `stores_revisions` to be called on the Controller";
            Error::invalid("UnregisteredView", message)
        };
        let revisions = children.beside().map_err(|error| match &*children.owner.key.namespace {
            "" => {
                let message = "the revisions of cluster-scoped children need a watched namespace; \
                               call `stores_revisions_in` on the Controller";
                Error::invalid(error.reason(), message)
            }
            _ => error,
        })?;
        Ok(Self(
            Children::new(().into(), revisions.ok_or_else(unregistered)?).await,
        ))
    }

    /// Fails if a revision may be yet to be adopted. Its children would be taken for strangers, and
    /// storing it again would give it another ID.
    pub async fn ensure_whole(&self) -> Result<(), Error> {
        self.0.claim.ensure_nothing_to_adopt().await
    }

    /// The default if the owner has been forgotten.
    pub fn remembered<T: Default>(&self, action: impl FnOnce(&mut RolloutMemory) -> T) -> T {
        self.0.claim.writer.remember(action).unwrap_or_default()
    }

    pub(super) fn owner(&self) -> &Claimant {
        &self.0.claim.writer.owner
    }

    /// The key of the digests of inputs. It is read again now and then, and after a restore, so that a lost one is put back
    /// while it is still known.
    pub(super) async fn key(&self) -> Result<Vec<u8>, Error> {
        let writer = &self.0.claim.writer;
        let round = writer.pass.round();
        let (known, reading) = self.remembered(|memory| (memory.key.clone(), memory.key_reading));
        let reading = reading.filter(|(read_in, due)| *read_in == round && Instant::now() < *due);
        let due = reading.map_or_else(|| Instant::now() + jittered(KEY_READ_EVERY), |(_, due)| due);
        writer.pass.wake_at(due);
        if let Some(known) = known.clone().filter(|_| reading.is_some()) {
            return Ok(known);
        }
        let read = key::read_or_create(writer.client(), &writer.owner.key, known);
        let key = writer
            .with_pause(&Name::default(), "read the key", read)
            .await?;
        self.remembered(|memory| {
            (memory.key, memory.key_reading) = (Some(key.clone()), Some((round, due)))
        });
        Ok(key)
    }

    /// Replaces each revision of format 2 that has inputs by a sealed copy. That has the same ID, number and
    /// annotations, and exists before the original goes, so no child is ever without its revision.
    pub async fn seal_open_revisions(&self) -> Result<(), Error> {
        for revision in self.0.active() {
            let Some(data) = revision.open_data().filter(|_| !self.owner().deleting) else {
                continue;
            };
            let id = id_of(&revision);
            let copy = data
                .seal(&self.key().await?)
                .to_object(self.owner(), id, revision.number);
            let mut copy = copy.map_err(Error::other)?;
            copy.metadata.name = Some(name_for_sealed_copy(self.owner(), id));
            copy.metadata.annotations = Some(revision.annotations().clone());
            self.0.create(&copy).await?;
            self.0.delete(&revision).await?;
        }
        Ok(())
    }

    /// The ID that a revision with this `data` gets when it is stored.
    pub(super) fn free_id(&self, data: &Data) -> Result<String, Error> {
        let mut ids = (0..u32::MAX).map(|collisions| data.id(collisions));
        let id = ids.find(|id| {
            self.0
                .claim
                .writer
                .cached(&name_for(self.owner(), id))
                .is_none()
        });
        id.ok_or_else(|| Error::new(FAILED, "every name for the revision is taken"))
    }

    pub(super) async fn store(&self, data: &Data, id: &str) -> Result<(), Error> {
        let object = data.to_object(self.owner(), id, self.next_number());
        self.0.create(&object.map_err(Error::other)?).await?;
        Ok(())
    }

    /// Gives the revision the highest number, unless it has it.
    pub(super) async fn make_newest(&self, id: &str) -> Result<(), Error> {
        let all = self.newest_first();
        match all.iter().skip(1).find(|revision| id_of(revision) == id) {
            Some(revision) => {
                let patch = json!({ "revision": self.next_number() });
                self.0.patch(revision, patch).await
            }
            None => Ok(()),
        }
    }

    fn next_number(&self) -> i64 {
        self.highest_number().saturating_add(1)
    }

    /// Zero while there is no revision.
    pub fn highest_number(&self) -> i64 {
        self.all()
            .iter()
            .map(|revision| revision.number)
            .max()
            .unwrap_or(0)
    }

    /// The number that the revision has when it has been put in force.
    pub fn number_once_newest(&self, id: &str) -> i64 {
        match self.newest_first().first() {
            Some(newest) if id_of(newest) == id => newest.number,
            _ => self.next_number(),
        }
    }

    pub fn id_with_number(&self, number: i64) -> Option<String> {
        Some(
            id_of(
                self.newest_first()
                    .iter()
                    .find(|revision| revision.number == number)?,
            )
            .to_owned(),
        )
    }

    pub fn differ_only_in_their_templates(&self, a: &str, b: &str) -> bool {
        let rest = |id| {
            self.with_id(id)?
                .data()
                .map(|data| (data.inputs, data.restarted_at))
        };
        rest(a).is_some_and(|rest_of_a| Some(rest_of_a) == rest(b))
    }

    /// The course of the spec's revision, which has this `id`. It has the number 0 if it has not been stored.
    pub fn course_of(&self, id: &str) -> Course {
        match self.latest_course() {
            Some((holder, course)) if holder == id && course.number == self.highest_number() => {
                course
            }
            earlier => Course {
                stored_number: earlier.and_then(|(_, course)| course.stored_number),
                ..Course::default()
            },
        }
    }

    fn latest_course(&self) -> Option<(String, Course)> {
        let all = self.all();
        let courses = all
            .iter()
            .filter_map(|revision| Some((id_of(revision).to_owned(), revision.course()?)));
        courses.max_by_key(|(_, course)| course.number)
    }

    /// The revision of this `id` must be the newest.
    pub async fn store_course(&self, id: &str, course: &mut Course) -> Result<(), Error> {
        course.number = self.highest_number();
        self.annotate(
            id,
            COURSE,
            serde_json::to_string(course).map_err(Error::other)?,
        )
        .await
    }

    /// Oldest first.
    pub fn ids(&self) -> Vec<String> {
        self.newest_first()
            .iter()
            .rev()
            .map(|revision| id_of(revision).to_owned())
            .collect()
    }

    /// None can be created from yet.
    pub fn numbered_for_the_planner(&self, wanted: &str) -> Vec<KnownRevision> {
        let mut all = vec![KnownRevision::default(); UNKNOWN + 1];
        for stored in self.newest_first().iter().rev() {
            let known = KnownRevision {
                id: id_of(stored).to_owned(),
                has_completed: stored.rolled_out() > Some(0),
                ..KnownRevision::default()
            };
            if known.id == wanted {
                all[WANTED] = known;
            } else {
                all.push(known);
            }
        }
        all[WANTED].id = wanted.to_owned();
        all
    }

    /// While none are stored, every place without a child counts as `currentRevision`'s.
    pub fn stored_shares(&self, rollout: &Rollout) -> StoredShares {
        let (made_for, shares) = match self.shares() {
            Some((id, shares)) => (rollout.index_of(&id), shares),
            None => (rollout.current, Shares::default()),
        };
        StoredShares {
            shares,
            made_for: made_for.unwrap_or(WANTED),
            is_in_doubt: self.are_shares_in_doubt(),
        }
    }

    /// The revision of this ID, if its template can be read. `like` gives the template's type.
    pub fn get<K>(&self, id: &str, like: &Revision<'_, K>) -> Option<Chosen<K>> {
        let template = self.with_id(id)?.data()?.template;
        Some(Chosen {
            id: id.to_owned(),
            template: like.template.decode_like(&template).ok()?,
        })
    }

    /// The ID of the revision that was last being rolled out.
    pub fn in_force(&self) -> Option<String> {
        let newest = || Some(id_of(self.newest_first().first()?).to_owned());
        self.latest_record().map(|(id, _)| id).or_else(newest)
    }

    /// The ID of `currentRevision`.
    pub fn current(&self) -> Option<String> {
        Some(id_of(&self.last_rolled_out()?).to_owned())
    }

    /// Whether a rollout of the revision with this `id` could be rolled back. That needs a different `currentRevision`.
    pub fn has_way_back_from(&self, id: &str) -> bool {
        self.current().is_some_and(|current| current != id)
    }

    /// Makes the revision `currentRevision` for want of one whose rollout has completed.
    pub async fn mark_first_to_work(&self, id: &str) -> Result<(), Error> {
        self.annotate(id, ROLLED_OUT, "0".into()).await
    }

    pub async fn mark_rolled_out(&self, id: &str) -> Result<(), Error> {
        let last = self.last_rolled_out();
        let is_marked =
            |last: &Child<StoredRevision>| id_of(last) == id && last.rolled_out() > Some(0);
        if last.as_ref().is_some_and(is_marked) {
            return Ok(());
        }
        let mark = last.and_then(|last| last.rolled_out()).unwrap_or(0);
        self.annotate(id, ROLLED_OUT, mark.saturating_add(1).to_string())
            .await
    }

    /// The shares, with the ID of the revision that was wanted when they were stored.
    pub fn shares(&self) -> Option<(String, Shares)> {
        self.latest_record().map(|(id, record)| (id, record.shares))
    }

    /// Whether shares that got no answer can still commit, which they cannot once their revision has changed.
    pub fn are_shares_in_doubt(&self) -> bool {
        let target = self.remembered(|memory| memory.target_of_shares.clone());
        target.is_some_and(|target| {
            self.newest_first()
                .iter()
                .any(|revision| revision.identity().is_same_version(&target))
        })
    }

    pub async fn store_shares(&self, wanted: &str, shares: &Shares) -> Result<(), Error> {
        let latest = self.latest_record().map_or(0, |(_, record)| record.serial);
        let record = SharesRecord {
            serial: latest.saturating_add(1),
            number: self.with_id(wanted).map_or(0, |revision| revision.number),
            shares: shares.clone(),
        };
        let record = serde_json::to_string(&record).map_err(Error::other)?;
        let target = self
            .with_id(wanted)
            .map(|revision| revision.identity().clone());
        let earlier =
            self.remembered(|memory| std::mem::replace(&mut memory.target_of_shares, target));
        let stored = self.annotate(wanted, SHARES, record).await;
        if stored.as_ref().is_err_and(Error::is_refusal) {
            self.remembered(|memory| memory.target_of_shares = earlier);
        }
        stored
    }

    /// Two records have the same serial if a write to one revision commits after the template has moved on.
    /// The one whose revision was then the newer is the one that was acted on.
    fn latest_record(&self) -> Option<(String, SharesRecord)> {
        let all = self.newest_first();
        let records = all
            .iter()
            .rev()
            .filter_map(|it| Some((id_of(it), it.shares()?)));
        let (id, record) = records.max_by_key(|(_, record)| (record.serial, record.number))?;
        Some((id.to_owned(), record))
    }

    pub(super) async fn annotate(&self, id: &str, key: &str, value: String) -> Result<(), Error> {
        let gone = || Error::conflict(format!("the revision {id} has been deleted"));
        let revision = self.with_id(id).ok_or_else(gone)?;
        let patch = json!({ "metadata": { "annotations": { key: value } } });
        self.0.patch(&revision, patch).await
    }

    /// The IDs of the oldest revisions, of which there are more than `limit` beside the `wanted` one.
    /// `currentRevision` is never among them, and neither is one that the stored shares or the course need.
    pub fn beyond_limit(&self, wanted: &str, limit: usize) -> Vec<String> {
        let all = self.newest_first();
        let others = all
            .iter()
            .filter(|it| id_of(it) != wanted && !it.is_deleting());
        let mut ids: Vec<_> = others.skip(limit).map(|it| id_of(it).to_owned()).collect();
        if !ids.is_empty() {
            let current = self.current();
            let (holder, shares) = self.shares().unwrap_or_default();
            let course = self.latest_course().filter(|(_, course)| {
                course.number == self.highest_number() || course.stored_number.is_some()
            });
            let course_holder = course.as_ref().map(|(id, _)| &**id);
            let needed = || {
                shares
                    .revisions()
                    .chain(current.as_deref())
                    .chain([&*holder])
                    .chain(course_holder)
            };
            ids.retain(|id| needed().all(|needed| needed != id));
        }
        ids
    }

    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        match self.with_id(id) {
            Some(revision) => self.0.delete(&revision).await,
            None => Ok(()),
        }
    }

    /// Without the revisions that have a sealed copy, and are yet to be deleted.
    fn all(&self) -> Vec<Child<StoredRevision>> {
        let mut all = self.0.all();
        all.retain(|revision| {
            let copy = name_for_sealed_copy(self.owner(), id_of(revision));
            revision.name() == copy || self.0.get(&copy).is_none()
        });
        all
    }

    pub(super) fn newest_first(&self) -> Vec<Child<StoredRevision>> {
        let mut all = self.all();
        all.retain(|revision| !id_of(revision).is_empty());
        all.sort_by_key(|revision| Reverse(revision.number));
        all
    }

    fn with_id(&self, id: &str) -> Option<Child<StoredRevision>> {
        self.all().into_iter().find(|it| id_of(it) == id)
    }

    fn last_rolled_out(&self) -> Option<Child<StoredRevision>> {
        let all = self.all().into_iter();
        let marked = all.filter(|revision| revision.rolled_out().is_some());
        marked.max_by_key(|revision| revision.rolled_out())
    }
}
