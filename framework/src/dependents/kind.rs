//! One kind of dependent, with its type erased: keeping one object, and pruning the rest.

use std::{collections::BTreeSet, marker::PhantomData, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kube::Resource;

use super::{
    declared::{Declared, invalid},
    keeper::{Applies, Keeper, holds_data},
    view::Applied,
};
use crate::{
    Error, Filter, Meta, Selector,
    api::object::{Entry, Key, Name},
    client::Attempt,
    ownership::{MANAGED_BY, short_hash},
    writer::{Intent, Pass, Write, Writer, changed},
};

/// Who keeps a dependent: the name of the field manager, and the value of a label. By that label a
/// controller caches only its own dependents, and never prunes those of another.
#[derive(Clone)]
pub(crate) struct ManagedBy(String);

impl ManagedBy {
    /// This is stored in the cluster, so it must stay the same for the same names.
    pub fn new(manager: &str, controller: &str) -> Self {
        let name = format!("{manager}.{controller}");
        let is_label_value = Selector::equals(MANAGED_BY, &name).is_ok();
        Self(if is_label_value {
            name
        } else {
            short_hash(&name)
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn filter(&self) -> Filter {
        Filter::of_labels(Selector::equals(MANAGED_BY, &self.0).ok())
    }
}

pub(crate) trait AnyKind: Send + Sync {
    fn is_kind_of(&self, declared: &Declared) -> bool;

    /// Where `declared` is to be. Fails if it cannot be where it says.
    fn key_of(&self, pass: &Arc<Pass>, declared: &Declared) -> Result<Key, Error>;

    fn keep<'a>(
        &'a self,
        pass: &'a Arc<Pass>,
        declared: &'a Declared,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Deletes the owner's dependents of this kind, but for those that are `declared`.
    fn prune<'a>(
        &'a self,
        pass: &'a Arc<Pass>,
        declared: &'a BTreeSet<Key>,
    ) -> BoxFuture<'a, Vec<Error>>;
}

pub(crate) struct Kind<K> {
    managed_by: ManagedBy,
    resource: PhantomData<fn() -> K>,
}

impl<K: Resource<DynamicType = ()> + Send + Sync + 'static> Kind<K> {
    pub fn new(managed_by: ManagedBy) -> Self {
        Self {
            managed_by,
            resource: PhantomData,
        }
    }

    fn writer_in(pass: &Arc<Pass>, namespace: Option<&str>) -> Result<Writer<Applied<K>>, Error> {
        let writer = Writer::of(pass, namespace)?;
        writer.ok_or_else(|| invalid("the kind of a dependent has no cache"))
    }

    /// It keeps its label and its annotation, so it is taken back if it is declared again.
    async fn let_go(writer: &Writer<Applied<K>>, object: &Meta) -> Result<(), Error> {
        let edit = writer.owner.release_edit(object);
        match writer
            .send(Write::Patch {
                target: object,
                intent: Intent::Release,
                edit,
            })
            .await?
        {
            Attempt::Applied(_) => Ok(()),
            Attempt::Conflict(_) => Err(changed::<Applied<K>>(object)),
        }
    }

    async fn prune_in(
        pass: &Arc<Pass>,
        namespace: Name,
        declared: &BTreeSet<Key>,
    ) -> Result<(), Error> {
        let writer = Self::writer_in(pass, Some(&*namespace).filter(|it| !it.is_empty()))?;
        let owner = &writer.owner;
        let is_declared = |name: &Name| declared.contains(&owner.key.sibling(name.clone()));
        let mut found: Vec<_> =
            writer.in_store(|store| store.controlled_by(&owner.key).cloned().collect());
        let maybe_hidden = writer.maybe_hidden();
        for name in maybe_hidden.iter().filter(|it| !is_declared(it)) {
            found.extend(writer.read_live(name, "FailedDelete").await?);
        }
        // One that has lost its label is still ours, but one with another's label is not.
        let is_unwanted = |it: &Entry<Applied<K>>| {
            let meta = it.meta();
            let is_anothers = meta.hidden && meta.labels().contains_key(MANAGED_BY);
            meta.is_controlled_by(owner.uid()) && !is_anothers && !is_declared(&meta.key.name)
        };
        let mut result = Ok(());
        for object in found.iter().filter(|it| is_unwanted(it)) {
            pass.ensure_current()?;
            if holds_data::<K>() {
                result = result.and(Self::let_go(&writer, object.meta()).await);
                continue;
            }
            let survivor = writer.remove(object.meta(), Intent::Delete("undeclared"), is_unwanted);
            result = result.and(survivor.await.map(drop));
        }
        result?;
        writer.remember(|Applies(last)| last.retain(|name, _| is_declared(name)));
        maybe_hidden
            .iter()
            .for_each(|name| writer.forget_hidden(name));
        Ok(())
    }
}

impl<K: Resource<DynamicType = ()> + Send + Sync + 'static> AnyKind for Kind<K> {
    fn is_kind_of(&self, declared: &Declared) -> bool {
        declared.api_version == K::api_version(&()) && declared.kind == K::kind(&())
    }

    fn key_of(&self, pass: &Arc<Pass>, declared: &Declared) -> Result<Key, Error> {
        let writer = Self::writer_in(pass, declared.namespace.as_deref())?;
        Ok(writer.owner.key.sibling(declared.name.clone()))
    }

    fn keep<'a>(
        &'a self,
        pass: &'a Arc<Pass>,
        declared: &'a Declared,
    ) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let writer = Self::writer_in(pass, declared.namespace.as_deref())?;
            let manager = &*self.managed_by.0;
            let body = declared.body(&writer.owner, manager);
            Keeper::new(&writer, declared, body, manager).keep().await
        }
        .boxed()
    }

    fn prune<'a>(
        &'a self,
        pass: &'a Arc<Pass>,
        declared: &'a BTreeSet<Key>,
    ) -> BoxFuture<'a, Vec<Error>> {
        async move {
            let namespaces = pass.namespaces_with::<Applied<K>>();
            let mut errors = Vec::new();
            for namespace in namespaces.unwrap_or_default() {
                errors.extend(Self::prune_in(pass, namespace, declared).await.err());
            }
            errors
        }
        .boxed()
    }
}
