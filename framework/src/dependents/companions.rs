//! Companions: dependents that belong to a key and not to its child, such as volume claims.
//!
//! Unlike other dependents, a companion is created once and is not applied again.
//!
//! The built-in StatefulSet makes a Pod the owner of the claims that are to go with it. If that patch
//! commits late, or the set is scaled up again, the Pod's next restart deletes its data. So here a
//! companion is only *marked*, with a label. The owner deletes it once its key has no child and is still
//! unwanted, at the marked version. A key that is wanted again gets no child until the mark is off.

use std::collections::BTreeMap;

use futures::{FutureExt, future::BoxFuture};
use kube::{Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Error, Meta, Selector, State, View,
    api::object::{Edit, Entry, Name, noun},
    client::Attempt,
    ownership::Draft,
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

/// What becomes of the objects that are kept beside each replica, such as its volume claims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RetentionPolicy {
    /// What becomes of them when their owner is deleted. Defaults to Retain.
    pub when_deleted: Retention,
    /// What becomes of them when their replica is scaled away. Defaults to Retain.
    pub when_scaled: Retention,
}

impl RetentionPolicy {
    /// For a policy that is not read from a spec.
    pub fn new(when_deleted: Retention, when_scaled: Retention) -> Self {
        Self {
            when_deleted,
            when_scaled,
        }
    }
}

/// Whether an object stays or goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Retention {
    /// It stays.
    #[default]
    Retain,
    /// It is deleted.
    Delete,
}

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
    fn sync<'a>(&'a self, keys: &'a BTreeMap<Name, KeyInUse>) -> BoxFuture<'a, Result<(), Error>>;
}

type Make<'a, K> = Box<dyn Fn(&str) -> Vec<K> + Send + Sync + 'a>;

pub(crate) struct Companions<'a, W: View> {
    writer: Writer<W>,
    policy: RetentionPolicy,
    make: Make<'a, W::Resource>,
}

/// The two things that the policy decides about one companion.
#[derive(Clone, Copy, PartialEq)]
struct Fate {
    is_held: bool,
    is_marked: bool,
}

enum Work<K> {
    Create(K),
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

    fn fate_for(&self, is_wanted: bool) -> Fate {
        Fate {
            is_held: self.policy.when_deleted == Retention::Delete,
            is_marked: !is_wanted && self.policy.when_scaled == Retention::Delete,
        }
    }

    /// `None` for an object that is being deleted, or that something else controls.
    fn fate_of(&self, object: &Meta) -> Option<Fate> {
        let uid = self.writer.owner.uid();
        let is_ours_to_decide = object.controller().is_none_or(|it| it.uid == uid);
        (is_ours_to_decide && !object.is_deleting()).then(|| Fate {
            is_held: object.is_controlled_by(uid),
            is_marked: object.labels().get(MARK).is_some_and(|it| it == uid),
        })
    }

    fn work(&self, keys: &BTreeMap<Name, KeyInUse>) -> Result<Vec<Work<W::Resource>>, Error> {
        let mut left_over: BTreeMap<_, _> = self
            .held_or_marked()?
            .into_iter()
            .map(|it| (it.name().to_owned(), it))
            .collect();
        let is_any_marked = left_over.values().any(|it| it.labels().contains_key(MARK));
        // Several keys may share a companion. It is then wanted if any of them is.
        let mut needed = BTreeMap::<String, (W::Resource, KeyInUse)>::new();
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
                    let (_, all) = needed.entry(name).or_insert((object, *usage));
                    all.is_wanted |= usage.is_wanted;
                    all.has_child |= usage.has_child;
                }
            }
        }
        // This comes before they are looked up, so that no deletion falls between the two.
        let names = needed.keys().map(|name| Name::from(&**name)).collect();
        self.writer.wake_on_deletion_of(names);

        let mut work = Vec::new();
        for left_over in left_over.into_values() {
            let Some(fate) = self.fate_of(&left_over) else {
                continue;
            };
            let policy = self.fate_for(false);
            let kept = Fate {
                is_held: fate.is_held && policy.is_held,
                is_marked: false,
            };
            if fate.is_marked && policy.is_marked {
                work.push(Work::Delete(left_over));
            } else if fate != kept {
                work.push(Work::Edit(left_over, kept));
            }
        }
        for (name, (object, usage)) in needed {
            let wanted = self.fate_for(usage.is_wanted);
            match self.writer.cached(&name).as_ref().map(Entry::meta) {
                Some(found) if self.fate_of(found).is_some_and(|it| it != wanted) => {
                    work.push(Work::Edit(found.clone(), wanted));
                }
                None if usage.is_wanted && usage.has_child => work.push(Work::Create(object)),
                _ => {}
            }
        }
        Ok(work)
    }

    /// The companions that this owner has yet to finish with, whatever their key.
    fn held_or_marked(&self) -> Result<Vec<Meta>, Error> {
        let owner = &self.writer.owner;
        let marked = Selector::equals(MARK, owner.uid())?;
        Ok(self.writer.in_store(|store| {
            let held = store.controlled_by(&owner.key).map(Entry::meta);
            let held = held.filter(|it| it.labels().contains_key(HELD));
            let unheld = store
                .orphans(&owner.key.namespace, &marked)
                .map(Entry::meta);
            held.chain(unheld).cloned().collect()
        }))
    }

    async fn carry_out(&self, work: Work<W::Resource>) -> Result<(), Error> {
        let writer = &self.writer;
        writer.pass.ensure_current()?;
        match work {
            Work::Create(object) => {
                let purpose = Purpose::Named(name_of::<W>(&object)?.into());
                let create =
                    writer.with_backoff(&purpose, 0, &|_| State::Active, self.create(object));
                create.await.map(drop)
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
    async fn create(&self, mut object: W::Resource) -> Result<Entry<W>, Error> {
        let owner = &self.writer.owner;
        let reservation = Reservation::of_name(&name_of::<W>(&object)?.into());
        let draft = if self.fate_for(true).is_held {
            object.labels_mut().insert(HELD.into(), "true".into());
            Draft::new(&object, owner)?
        } else {
            Draft::unowned(&object, owner)?
        };
        let new = NewObject::new::<W>(owner, reservation.with_draft(draft), None);
        let attempt = self
            .writer
            .send(Write::Create(&new, new.body(owner)?))
            .await?;
        match attempt.found() {
            // The retention policy could never be applied to it.
            Some(found) if found.meta().hidden => {
                Err(new.error("it does not pass the cache's filter"))
            }
            Some(found) => Ok(found.clone()),
            None => Err(Error::conflict(format!("cannot {} yet", new.action))),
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
        let labels = json!({
            HELD: fate.is_held.then_some("true"),
            MARK: fate.is_marked.then_some(owner.uid()),
        });
        let edit = edit.with_metadata("labels", labels);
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

    async fn ensure_one(&self, object: W::Resource) -> Result<(), Error> {
        let name = name_of::<W>(&object)?;
        // The cache may not show yet that it is being deleted, as when a user resets a replica.
        let found = match self.writer.cached(&name) {
            Some(_) => self.writer.read_live(&name, FAILED_CREATE).await?,
            None => None,
        };
        let found = match found {
            Some(found) => found,
            None => self.create(object).await?,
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
        match (self.fate_of(found), self.fate_for(true)) {
            (Some(fate), wanted) if fate != wanted => self.edit(found, wanted).await,
            _ => Ok(()),
        }
    }
}

impl<W: View<Resource: Serialize>> AnyCompanions for Companions<'_, W> {
    fn ensure<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            for object in (self.make)(key) {
                self.ensure_one(object).await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn sync<'a>(&'a self, keys: &'a BTreeMap<Name, KeyInUse>) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let mut work = self.work(keys)?;
            let is_too_much = work.len() > MAX_PER_CALL;
            work.truncate(MAX_PER_CALL);
            let results = concurrently(REQUESTS_AT_ONCE, work, |it| self.carry_out(it)).await;
            let left_over =
                is_too_much.then(|| Error::conflict("more companions are to be written"));
            let errors = results.into_iter().filter_map(Result::err).chain(left_over);
            self.writer.pass.fail_with_first(errors)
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
