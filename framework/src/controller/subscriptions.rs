//! What each declaration of a view needs: its permissions, and its wiring when the controller starts.

use std::{
    any::TypeId,
    any::{Any, type_name},
    sync::Arc,
};

use kube::Resource;

use super::{
    caches::Caches,
    child_views::{ChildView, Select},
    error::StartError,
    owner::Owner,
    readers::Readers,
    related::{Task, wake_concerned_owners},
    shared::Shared,
    strays::{release_strays, result_finalizer},
};
use crate::{
    Child, Filter, View,
    dependents::{self, Applied, ManagedBy},
    manifests::Permission,
    ownership::labelled_children,
    pod,
    queue::{Cause, Priority},
    writer::ChildKind,
};

const READ: &[&str] = &["list", "watch"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// It may need a task of its own.
type Connect<O> = Box<
    dyn FnOnce(&mut Shared<O>, &mut Caches<'_>, &Filter) -> Result<Option<Task<O>>, StartError>
        + Send,
>;

pub(super) struct Subscription<O> {
    pub view: TypeId,
    pub resource: TypeId,
    pub permission: Permission,
    /// Whether the owner controls these objects.
    pub is_controlled: bool,
    /// Whether they are children that no selector claims.
    pub is_owned_by_reference: bool,
    /// For dependents: their group and kind.
    pub dependent_kind: Option<String>,
    pub connect: Connect<O>,
}

impl<O> Subscription<O> {
    fn new<V: View>(verbs: &[&str], connect: Connect<O>) -> Self {
        Self {
            view: TypeId::of::<V>(),
            resource: TypeId::of::<V::Resource>(),
            permission: Permission::on::<V::Resource>(verbs),
            is_controlled: false,
            is_owned_by_reference: false,
            dependent_kind: None,
            connect,
        }
    }

    fn controlled<V: View>(connect: Connect<O>) -> Self {
        Self {
            is_controlled: true,
            ..Self::new::<V>(MANAGE, connect)
        }
    }
}

pub(super) fn children<O: Owner, V: View>(
    select: Option<Select<O>>,
    ordinals_only: bool,
    home: Option<String>,
) -> Subscription<O> {
    let is_owned_by_reference = select.is_none();
    let connect: Connect<O> = Box::new(move |controller, caches, filter| {
        caches.add_child_kind::<O, V>(&controller.name)?;
        let mut kind = child_kind::<O, V>(controller, caches, filter)?;
        // The author has not asked for that filter, and would take an object outside it for absent.
        if filter.labels != Some(labelled_children()) {
            controller
                .readable
                .insert(TypeId::of::<V>(), kind.cache.clone());
        }
        kind.home = home;
        let kind = Arc::new(kind);
        controller.child_views.push(ChildView {
            kind,
            select,
            ordinals_only,
            is_for_dependents: false,
            result_finalizer: None,
        });
        Ok(None)
    });
    Subscription {
        is_owned_by_reference,
        ..Subscription::controlled::<V>(connect)
    }
}

pub(super) fn results<O: Owner, V: View>() -> Subscription<O> {
    let connect: Connect<O> = Box::new(|controller, _, filter| {
        let view = type_name::<V>();
        if filter.has_fields() {
            let cause = "a child that left a field filter would never be counted".into();
            return Err(StartError::InvalidFilter { view, cause });
        }
        let kind = controller.child_views.iter_mut().find_map(|children| {
            let kind: Arc<dyn Any + Send + Sync> = children.kind.clone();
            let kind = kind.downcast::<ChildKind<V>>().ok()?;
            children.result_finalizer = Some(result_finalizer::<O>());
            Some(kind)
        });
        Ok(Some(release_strays(
            controller,
            kind.ok_or(StartError::NoSuchChildren(view))?,
        )))
    });
    Subscription::controlled::<V>(connect)
}

pub(super) fn dependents<O: Owner, K>() -> Subscription<O>
where
    K: Resource<DynamicType = ()> + Send + Sync + 'static,
{
    let connect: Connect<O> = Box::new(|controller, caches, _| {
        let managed_by = ManagedBy::new(&controller.manager_name, &controller.name);
        let kind = child_kind::<O, Applied<K>>(controller, caches, &managed_by.filter())?;
        // This makes the series exist before the first deletion.
        kind.metrics.deleted("undeclared");
        kind.metrics.deleted("immutable");
        let view = ChildView {
            kind: Arc::new(kind),
            select: None,
            ordinals_only: false,
            is_for_dependents: true,
            result_finalizer: None,
        };
        controller.child_views.push(view);
        controller
            .dependent_kinds
            .push(Arc::new(dependents::Kind::<K>::new(managed_by)));
        Ok(None)
    });
    Subscription {
        dependent_kind: Some(format!("{}.{}", K::kind(&()), K::group(&()))),
        ..Subscription::controlled::<Applied<K>>(connect)
    }
}

fn child_kind<O: Owner, V: View>(
    controller: &Shared<O>,
    caches: &mut Caches<'_>,
    filter: &Filter,
) -> Result<ChildKind<V>, StartError> {
    let cache = caches.get::<V>(filter)?;
    let kind = V::Resource::kind(&());
    let rules = if kind == "Pod" {
        pod::rules::names()
    } else {
        Vec::new()
    };
    Ok(ChildKind::new(
        cache,
        controller.metrics.children(&kind),
        &rules,
    ))
}

pub(super) fn reads<O: Owner, V: View>() -> Subscription<O> {
    let connect: Connect<O> = Box::new(|controller, caches, filter| {
        let cache = caches.get::<V>(filter)?;
        let view = TypeId::of::<V>();
        let readers: Arc<Readers> = controller.readers.entry(view).or_default().clone();
        let queue = controller.queue.clone();
        cache.listen(move |change| {
            if let Some(object) = change.meta_after().or(change.meta_before()) {
                for owner in readers.of(&object.key) {
                    queue.wake(
                        &owner,
                        Priority::Owner,
                        Cause::change::<V::Resource>(&object.key),
                    );
                }
            }
        });
        controller.readable.insert(view, cache);
        Ok(None)
    });
    Subscription::new::<V>(READ, connect)
}

pub(super) fn watches<O: Owner, V: View>(
    concerns: impl Fn(&O, &Child<V>) -> bool + Send + 'static,
) -> Subscription<O> {
    let connect: Connect<O> = Box::new(|controller, caches, filter| {
        let cache = caches.get::<V>(filter)?;
        controller.readable.insert(TypeId::of::<V>(), cache.clone());
        Ok(Some(wake_concerned_owners(&cache, concerns)))
    });
    Subscription::new::<V>(READ, connect)
}
