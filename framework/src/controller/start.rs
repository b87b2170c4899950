//! From a controller's declaration to its permissions, and to its running workers.

use std::{
    any::TypeId,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::select_all};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Pod, PodTemplate, Secret},
};
use tokio_util::sync::CancellationToken;

use super::{
    caches::Caches,
    declaration::Controller,
    error::StartError,
    owner::{Owner, OwnerView, is_only_a_new_status},
    quiet_writes::QuietWrites,
    run::Runnable,
    shared::Shared,
    subscriptions::Subscription,
    worker::Workers,
};
use crate::{
    Filter,
    api::object::{Key, is_namespaced},
    api::requests::RECONCILED_BY,
    dependents::ManagedBy,
    manifests::Permission,
    ownership::labelled_children,
    queue::{Cause, Priority, Queue, Urgency},
    replicas::{revisions, revisions::StoredRevision},
};

impl<O: Owner> Controller<O> {
    fn writes_children(&self) -> bool {
        self.subscriptions.iter().any(|it| it.is_controlled)
    }

    /// Other people's Secrets stay out of the cache, unless the author reads them or has given a filter.
    fn default_filter(&self, subscription: &Subscription<O>) -> Filter {
        let of_view = self
            .subscriptions
            .iter()
            .filter(|it| it.view == subscription.view);
        let are_own_secrets = subscription.resource == TypeId::of::<Secret>()
            && subscription.is_owned_by_reference
            && of_view.count() == 1;
        Filter::of_labels(are_own_secrets.then(labelled_children))
    }

    fn filter_of(&self, subscription: &Subscription<O>) -> Filter {
        let given = self.filters.get(&subscription.view);
        given.map_or_else(
            || self.default_filter(subscription),
            |(_, filter)| filter.clone(),
        )
    }

    /// Finds the declarations that cannot mean what the author wants.
    fn check(&self) -> Result<(), StartError> {
        let is_registered = |view| self.subscriptions.iter().any(|it| it.view == view);
        if let Some((_, (view, _))) = self.filters.iter().find(|(view, _)| !is_registered(**view)) {
            let cause = "the controller does not claim, own, read or watch that view".into();
            return Err(StartError::InvalidFilter { view, cause });
        }
        let mut kinds = self.subscriptions.iter().flat_map(|it| &it.dependent_kind);
        let mut seen = HashSet::new();
        match kinds.find(|kind| !seen.insert(*kind)) {
            Some(kind) => Err(StartError::SameDependent {
                controller: self.name.clone(),
                kind: kind.trim_end_matches('.').into(),
            }),
            None => Ok(()),
        }
    }
}

impl<O: Owner> Runnable for Controller<O> {
    fn permissions(&self) -> Vec<Permission> {
        let mut all = vec![
            Permission::on::<O>(&["get", "list", "watch"]),
            Permission::on::<O>(&["patch"]).subresource("status"),
        ];
        if self.finalizer.is_some() || self.writes_children() {
            all.push(Permission::on::<O>(&["patch"]));
        }
        if self.writes_children() {
            // This tells whether the installation that an owner names is still running.
            all.push(Permission::on::<Lease>(&["get"]));
        }
        let subscriptions = || self.subscriptions.iter();
        let stores_revisions = subscriptions().any(|it| it.view == TypeId::of::<StoredRevision>());
        all.extend(stores_revisions.then(revisions::key_permission));
        if stores_revisions
            && subscriptions().any(|it| it.is_controlled && it.resource == TypeId::of::<Pod>())
        {
            // A dry run of one tells whether two Pod templates mean the same. None is ever stored.
            all.push(Permission::on::<PodTemplate>(&["create"]));
            // An update in place writes the condition of its readiness gate, and resizes.
            all.extend(
                ["status", "resize"]
                    .map(|part| Permission::on::<Pod>(&["patch"]).subresource(part)),
            );
        }
        for subscription in &self.subscriptions {
            if subscription.is_controlled {
                // Admission can demand this of whoever sets `blockOwnerDeletion`.
                all.push(Permission::on::<O>(&["update"]).subresource("finalizers"));
            }
            let filter = self.filters.get(&subscription.view);
            let permission = &subscription.permission;
            match filter.and_then(|(_, filter)| filter.namespaces.as_ref()) {
                Some(names) => {
                    all.extend(names.iter().map(|it| permission.clone().in_namespace(it)))
                }
                None => all.push(permission.clone()),
            }
        }
        all
    }

    fn has_cluster_scoped_owner(&self) -> bool {
        !is_namespaced::<O>()
    }

    fn start(
        self: Box<Self>,
        caches: &mut Caches<'_>,
        stop: CancellationToken,
    ) -> Result<BoxFuture<'static, ()>, StartError> {
        self.check()?;
        caches.add_controller(&self.name)?;
        let env = caches.env();
        let metrics = env.metrics.controller(&self.name);
        let queue = Arc::new(Queue::new(env.workers, metrics.clone()));
        let measured = Arc::downgrade(&queue);
        env.metrics.on_scrape(move || {
            if let Some(queue) = measured.upgrade() {
                queue.measure();
            }
        });

        let share = Filter::of_labels(env.owner_selector.clone());
        let owners = caches.get::<OwnerView<O>>(&share)?;
        let woken = queue.clone();
        let quiet_writes = Arc::new(QuietWrites::default());
        let quiet = quiet_writes.clone();
        owners.listen(move |change| {
            let before = change.meta_before();
            let after = change.meta_after();
            let versions = (before.map(|it| it.version), after.map(|it| it.version));
            if let Some(owner) = after.or(before)
                && !quiet.hold(&owner.key, versions)
            {
                let (urgency, priority) = if is_only_a_new_status(change) {
                    (Urgency::Routine, Priority::Background)
                } else {
                    (Urgency::AtOnce, Priority::Owner)
                };
                woken.wake_with(
                    &owner.key,
                    urgency,
                    priority,
                    Cause::change::<O>(&owner.key),
                );
            }
        });
        let filters = Vec::from_iter(self.subscriptions.iter().map(|it| self.filter_of(it)));
        let mut controller = Shared {
            installation: env.installation.clone().filter(|_| self.writes_children()),
            annotation: format!(
                "{RECONCILED_BY}{}",
                ManagedBy::new(&env.manager_name, &self.name).as_str()
            ),
            name: self.name,
            manager_name: env.manager_name.clone(),
            finalizer: self.finalizer,
            owners,
            child_views: Vec::new(),
            readable: HashMap::new(),
            readers: HashMap::new(),
            dependent_kinds: Vec::new(),
            records: Default::default(),
            recently_decoded: Default::default(),
            queue,
            quiet_writes,
            gate: caches.gate().clone(),
            client: env.client.clone(),
            metrics,
            events: env.events.clone(),
            clock: env.clock.clone(),
            stop,
        };
        let mut tasks = Vec::new();
        for (subscription, filter) in self.subscriptions.into_iter().zip(filters) {
            tasks.extend((subscription.connect)(&mut controller, caches, &filter)?);
        }
        let workers = Workers {
            controller: Arc::new(controller),
            reconciler: self.reconciler,
            limit: env.workers,
            timeout: env.reconcile_timeout,
        };
        let wake_ups = select_all(self.streams)
            .map(|owner| Key::new(owner.namespace.as_deref().unwrap_or_default(), &owner.name));
        Ok(workers.run(wake_ups, tasks).boxed())
    }
}
