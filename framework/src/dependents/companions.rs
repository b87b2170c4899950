//! Companions: dependents that belong to a key and not to its child, such as volume claims.
//!
//! Unlike other dependents, a companion is created once and is not applied again. Only a volume claim's size may [grow](super::growth).
//!
//! The built-in StatefulSet makes a Pod the owner of the claims that are to go with it. If that patch
//! commits late, or the set is scaled up again, the Pod's next restart deletes its data. So here a
//! companion is only *marked*, with a label. The owner deletes it once its key has no child and is still
//! unwanted, at the marked version. A key that is wanted again gets no child until the mark is off.

use std::collections::{BTreeMap, HashSet};

use futures::{FutureExt, future::BoxFuture};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::json;

use super::{
    growth::{Growth, SmallClaim, grow},
    retention::{Retention, RetentionPolicy},
};
use crate::{
    Error, Meta, Selector, State, View,
    api::object::{Edit, Entry, Name, noun},
    client::Attempt,
    ownership::{CHILD, Draft, short_hash},
    plan::MAX_PER_CALL,
    writer::{
        FAILED_CREATE, Intent, NewObject, Purpose, REQUESTS_AT_ONCE, Reservation, Write, Writer,
        changed, concurrently,
    },
};

/// Holds the UID of the owner that is to delete this companion once its key's child is gone.
const MARK: &str = "workload-sdk/delete-after-scale-down";
/// Says that the owner controls this companion only so that it is deleted with the owner.
const HELD: &str = "workload-sdk/delete-with-owner";

/// Holds a hash of the kind and the name of the owner that has made this companion.
const COMPANION_OF: &str = "workload-sdk/companion-of";
/// Holds the owner's UID and a hash of the key that this companion is to go with. A key that has no child when
/// it is dropped leaves no other trace.
const GOES_WITH: &str = "workload-sdk/delete-with-key";

/// A key that is wanted, or has a child, or both.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyInUse {
    pub is_wanted: bool,
    pub has_child: bool,
}

/// [`Companions`] of any kind.
pub(crate) trait AnyCompanions: Send + Sync {
    /// Ends well only once each companion of `key` exists and is there to stay.
    fn ensure<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), Error>>;

    /// Brings all companions in line with the policy. After an error, some of those whose key is
    /// unwanted may lack their mark.
    fn sync<'a>(
        &'a self,
        keys: &'a BTreeMap<Name, KeyInUse>,
    ) -> BoxFuture<'a, Result<Growth, Error>>;
}

type Make<'a, K> = Box<dyn Fn(&str) -> Vec<K> + Send + Sync + 'a>;

pub(crate) struct Companions<'a, W: View> {
    writer: Writer<W>,
    policy: RetentionPolicy,
    make: Make<'a, W::Resource>,
}

/// What the policy decides about one companion.
#[derive(Clone, Default, PartialEq)]
struct Fate {
    is_held: bool,
    is_marked: bool,
    /// The value of [`GOES_WITH`].
    goes_with: Option<String>,
}

enum Work<K> {
    /// With its key.
    Create(Name, K),
    Edit(Meta, Fate),
    Delete(Meta),
}

impl<'a, W: View<Resource: Serialize>> Companions<'a, W> {
    pub fn of<V: View>(
        children: &Writer<V>,
        policy: RetentionPolicy,
        make: Make<'a, W::Resource>,
    ) -> Result<Self, Error> {
        let writer = children.beside::<W>()?;
        let writer = writer.filter(|writer| writer.owner.selector.is_none());
        let writer = writer.ok_or_else(|| {
            let view = std::any::type_name::<W>();
            let message =
                format!("companions need `owns::<{view}>` to be called on the Controller");
            Error::invalid("UnregisteredView", message)
        })?;
        Ok(Self {
            writer,
            policy,
            make,
        })
    }

    /// For a companion that is to go now. The owner holds it, so that it goes even if the owner goes first.
    fn marked() -> Fate {
        Fate {
            is_held: true,
            is_marked: true,
            goes_with: None,
        }
    }

    fn fate_for(&self, key: &str, is_wanted: bool) -> Fate {
        let goes_with_key = self.policy.when_scaled == Retention::Delete;
        if goes_with_key && !is_wanted {
            return Self::marked();
        }
        Fate {
            is_held: self.policy.when_deleted == Retention::Delete,
            is_marked: false,
            goes_with: goes_with_key.then(|| self.goes_with(key)),
        }
    }

    fn goes_with(&self, key: &str) -> String {
        format!("{}.{}", self.writer.owner.uid(), short_hash(key))
    }

    /// The value of [`COMPANION_OF`].
    fn owners_hash(&self) -> String {
        let owner = &self.writer.owner;
        short_hash(&format!("{}/{}", owner.reference().kind, owner.key.name))
    }

    /// `None` for an object that is being deleted, or that something else controls.
    fn fate_of(&self, object: &Meta) -> Option<Fate> {
        let uid = self.writer.owner.uid();
        let is_ours_to_decide = object.controller().is_none_or(|it| it.uid == uid);
        (is_ours_to_decide && !object.is_deleting()).then(|| Fate {
            is_held: object.is_controlled_by(uid),
            is_marked: object.labels().get(MARK).is_some_and(|it| it == uid),
            goes_with: object
                .labels()
                .get(GOES_WITH)
                .filter(|it| it.starts_with(uid))
                .cloned(),
        })
    }

    /// Whether `found` was made for an owner of this name. One that does not say, as a StatefulSet's claim
    /// does not, must have all the labels of the object that would be `made` in its place.
    fn is_ours(&self, found: &Meta, made: &W::Resource) -> bool {
        let uid = self.writer.owner.uid();
        match found.labels().get(COMPANION_OF) {
            Some(owner) => *owner == self.owners_hash(),
            None if found.is_controlled_by(uid)
                || found.labels().get(MARK).is_some_and(|it| it == uid) =>
            {
                true
            }
            None => has_labels_of(found, made),
        }
    }

    /// The edit that `found` needs, if the policy applies to it.
    fn edit_for(
        &self,
        found: &Meta,
        made: &W::Resource,
        wanted: Fate,
    ) -> Option<Work<W::Resource>> {
        let differs = self.fate_of(found)? != wanted || found.hidden;
        (differs && self.is_ours(found, made)).then(|| Work::Edit(found.clone(), wanted))
    }

    /// For a companion that `make` no longer gives for any key that is `in_use`.
    fn work_for_left_over(
        &self,
        object: Meta,
        in_use: &HashSet<String>,
    ) -> Option<Work<W::Resource>> {
        let fate = self.fate_of(&object)?;
        let goes_with_key = self.policy.when_scaled == Retention::Delete;
        let has_lost_its_key = fate
            .goes_with
            .as_ref()
            .is_some_and(|key| !in_use.contains(key));
        let wanted = match (goes_with_key, fate.is_marked) {
            (true, true) => return Some(Work::Delete(object)),
            (true, false) if has_lost_its_key => Self::marked(),
            _ => Fate {
                is_held: fate.is_held && self.policy.when_deleted == Retention::Delete,
                ..Fate::default()
            },
        };
        (fate != wanted).then_some(Work::Edit(object, wanted))
    }

    /// Also gathers the claims that are too `small`.
    fn work(
        &self,
        keys: &BTreeMap<Name, KeyInUse>,
        small: &mut Vec<SmallClaim>,
    ) -> Result<Vec<Work<W::Resource>>, Error> {
        let mut left_over: BTreeMap<_, _> = self
            .held_or_marked()?
            .into_iter()
            .map(|it| (it.name().to_owned(), it))
            .collect();
        let is_any_marked = left_over.values().any(|it| it.labels().contains_key(MARK));
        // Several keys may share a companion. It is then wanted if any of them is.
        let mut needed = BTreeMap::<String, (W::Resource, &Name, KeyInUse)>::new();
        for (key, usage) in keys {
            // A huge count means very many keys without a child. They matter only for a companion
            // that might otherwise be taken for a left-over, or be deleted.
            if !usage.has_child && left_over.is_empty() && !is_any_marked {
                continue;
            }
            for object in (self.make)(key) {
                let name = name_of::<W>(&object)?;
                if left_over.remove(&name).is_some()
                    || usage.has_child
                    || needed.contains_key(&name)
                {
                    let (_, _, all) = needed.entry(name).or_insert((object, key, *usage));
                    all.is_wanted |= usage.is_wanted;
                    all.has_child |= usage.has_child;
                }
            }
        }
        // This comes before they are looked up, so that no change falls between the two.
        let names = needed.keys().map(|name| Name::from(&**name)).collect();
        self.writer.wake_on_change_of(names);

        let mut work = Vec::new();
        if !left_over.is_empty() {
            let in_use = keys.keys().map(|key| self.goes_with(key)).collect();
            work.extend(
                left_over
                    .into_values()
                    .filter_map(|it| self.work_for_left_over(it, &in_use)),
            );
        }
        for (name, (object, key, usage)) in needed {
            match self.writer.cached(&name) {
                Some(found) => {
                    work.extend(self.edit_for(
                        found.meta(),
                        &object,
                        self.fate_for(key, usage.is_wanted),
                    ));
                    let may_grow = || {
                        usage.is_wanted
                            && self.fate_of(found.meta()).is_some()
                            && self.is_ours(found.meta(), &object)
                    };
                    small.extend(SmallClaim::of(&found, &object).filter(|_| may_grow()));
                }
                None if usage.is_wanted && usage.has_child => {
                    work.push(Work::Create(key.clone(), object))
                }
                None => {}
            }
        }
        Ok(work)
    }

    /// The companions that this owner has yet to finish with, whatever their key.
    fn held_or_marked(&self) -> Result<Vec<Meta>, Error> {
        let owner = &self.writer.owner;
        let marked = Selector::equals(MARK, owner.uid())?;
        let with_key =
            Selector::equals(COMPANION_OF, &self.owners_hash())?.and(&GOES_WITH.parse()?);
        Ok(self.writer.in_store(|store| {
            let held = store.controlled_by(&owner.key).map(Entry::meta);
            let held = held.filter(|it| it.labels().contains_key(HELD));
            let unheld = [&marked, &with_key].into_iter().flat_map(|selector| {
                let orphans = store
                    .orphans(&owner.key.namespace, selector)
                    .map(Entry::meta);
                orphans.filter(|it| selector.matches(it.labels()))
            });
            held.chain(unheld).cloned().collect()
        }))
    }

    async fn carry_out(&self, work: Work<W::Resource>) -> Result<(), Error> {
        let writer = &self.writer;
        writer.pass.ensure_current()?;
        match work {
            Work::Create(key, object) => {
                let purpose = Purpose::Named(name_of::<W>(&object)?.into());
                let create = self.create(&key, &object);
                let found = writer
                    .with_backoff(&purpose, 0, &|_| State::Active, create)
                    .await?;
                self.settle(&key, found.meta(), &object).await
            }
            Work::Edit(object, fate) => self.edit(&object, fate).await,
            Work::Delete(object) => {
                match writer
                    .remove(&object, Intent::Delete("unwanted-key"), |_| false)
                    .await?
                {
                    Some(_) => Err(changed::<W>(&object)),
                    None => Ok(()),
                }
            }
        }
    }

    /// Returns the object of that name as the API server has it, whoever created it.
    async fn create(&self, key: &str, object: &W::Resource) -> Result<Entry<W>, Error> {
        let owner = &self.writer.owner;
        let reservation = Reservation::of_name(&name_of::<W>(object)?.into());
        let fate = self.fate_for(key, true);
        let labels = self.labels_for(&fate).into_iter();
        let labels = labels.filter_map(|(label, value)| Some((label.to_owned(), value?)));
        let draft = if fate.is_held {
            Draft::labelled(object, owner, labels)?
        } else {
            Draft::unowned(object, owner, labels)?
        };
        let new = NewObject::new::<W>(owner, reservation.with_draft(draft), None);
        let attempt = self
            .writer
            .send(Write::Create(&new, new.body(owner)?))
            .await?;
        match attempt.found() {
            // The retention policy could never be applied to it.
            Some(found) if found.meta().hidden && !owner.labels_its_children() => {
                Err(new.error("it does not pass the cache's filter"))
            }
            Some(found) => Ok(found.clone()),
            None => Err(Error::conflict(format!("cannot {} yet", new.action))),
        }
    }

    /// `None` for a label that must be absent.
    fn labels_for(&self, fate: &Fate) -> [(&'static str, Option<String>); 4] {
        [
            (COMPANION_OF, Some(self.owners_hash())),
            (HELD, fate.is_held.then(|| "true".to_owned())),
            (
                MARK,
                fate.is_marked.then(|| self.writer.owner.uid().to_owned()),
            ),
            (GOES_WITH, fate.goes_with.clone()),
        ]
    }

    /// Applies the policy to the companion of a wanted key.
    async fn settle(&self, key: &str, found: &Meta, made: &W::Resource) -> Result<(), Error> {
        match self.edit_for(found, made, self.fate_for(key, true)) {
            Some(Work::Edit(object, fate)) => self.edit(&object, fate).await,
            _ => Ok(()),
        }
    }

    async fn edit(&self, object: &Meta, fate: Fate) -> Result<(), Error> {
        let owner = &self.writer.owner;
        let (intent, edit) = match (object.is_controlled_by(owner.uid()), fate.is_held) {
            (false, true) => {
                // After `--cascade=orphan`, a reference to the owner would have this deleted.
                self.writer.confirm_owner_alive("FailedAdopt").await?;
                (Intent::Adopt, owner.adopt_edit(object))
            }
            (true, false) => (Intent::Release, owner.release_edit(object)),
            _ => (Intent::Patch, Edit::default()),
        };
        let mut labels = BTreeMap::from(self.labels_for(&fate));
        labels.extend(
            owner
                .labels_its_children()
                .then(|| (CHILD, Some("true".to_owned()))),
        );
        let edit = edit.with_metadata("labels", json!(labels));
        match self
            .writer
            .send(Write::Patch {
                target: object,
                intent,
                edit,
            })
            .await?
        {
            Attempt::Applied(_) => Ok(()),
            Attempt::Conflict(_) => Err(changed::<W>(object)),
        }
    }

    async fn ensure_one(&self, key: &str, object: W::Resource) -> Result<(), Error> {
        let name = name_of::<W>(&object)?;
        // The cache may not show yet that it is being deleted, as when a user resets a replica.
        let found = match self.writer.cached(&name) {
            Some(_) => self.writer.read_live(&name, FAILED_CREATE).await?,
            None => None,
        };
        let found = match found {
            Some(found) => found,
            None => self.create(key, &object).await?,
        };
        let found = found.meta();
        let ours = &self.writer.owner.reference;
        let goes_with_earlier_owner = found.controller().is_some_and(|it| {
            (&it.kind, &it.name) == (&ours.kind, &ours.name) && it.uid != ours.uid
        });
        if found.is_deleting() || goes_with_earlier_owner {
            let message = format!("waiting for the old {} {name} to go", noun::<W>());
            return Err(Error::new(FAILED_CREATE, message));
        }
        // Two owners can arrive at one name, as the set `a-b` with the claim `c` and the set `b` with `c-a` do.
        let is_anothers =
            found.labels().contains_key(COMPANION_OF) && !self.is_ours(found, &object);
        if is_anothers && !has_labels_of(found, &object) {
            let message = format!(
                "{} {name} was made for another owner, and is left alone",
                noun::<W>()
            );
            return Err(Error::new("NameTaken", message));
        }
        self.settle(key, found, &object).await
    }
}

impl<W: View<Resource: Serialize>> AnyCompanions for Companions<'_, W> {
    fn ensure<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            for object in (self.make)(key) {
                self.ensure_one(key, object).await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn sync<'a>(
        &'a self,
        keys: &'a BTreeMap<Name, KeyInUse>,
    ) -> BoxFuture<'a, Result<Growth, Error>> {
        async move {
            self.writer.renew_references().await;
            let mut small = Vec::new();
            let mut work = self.work(keys, &mut small)?;
            let is_too_much = work.len() > MAX_PER_CALL;
            work.truncate(MAX_PER_CALL);
            let results = concurrently(REQUESTS_AT_ONCE, work, |it| self.carry_out(it)).await;
            let left_over =
                is_too_much.then(|| Error::conflict("more companions are to be written"));
            let errors = results.into_iter().filter_map(Result::err).chain(left_over);
            self.writer.pass.fail_with_first(errors)?;
            Ok(grow(&self.writer, small).await)
        }
        .boxed()
    }
}

fn name_of<W: View>(object: &W::Resource) -> Result<String, Error> {
    let name = object.meta().name.clone().filter(|it| !it.is_empty());
    name.ok_or_else(|| {
        let message = format!("a companion {} has no metadata.name", noun::<W>());
        Error::invalid(FAILED_CREATE, message)
    })
}

/// Where `made` has no label, nothing shows that the two are alike.
fn has_labels_of(found: &Meta, made: &impl ResourceExt) -> bool {
    !made.labels().is_empty()
        && made
            .labels()
            .iter()
            .all(|(key, value)| found.labels().get(key) == Some(value))
}
