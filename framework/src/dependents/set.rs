//! All the dependents that one reconcile declares.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, future::BoxFuture};

use super::{
    declared::{Declared, Dependent, invalid},
    kind::AnyKind,
};
use crate::{
    Error,
    writer::{Pass, reconcile_ended},
};

/// Every dependent that an owner should have, from [`Context::dependents`](crate::Context::dependents).
/// Await it to make that so.
///
/// The objects are applied in the order given, and one that fails does not hold up the others. If all
/// succeed, the owner's other dependents are deleted, or released if their kind holds data, as a volume claim does.
/// Nothing is written for an owner that is being deleted.
///
/// `Ok` means that each object has been applied as it is declared. The repair of one that someone keeps
/// changing or deleting may still be waiting.
#[must_use = "nothing is applied until this is awaited"]
#[derive(derive_more::Debug)]
#[debug("Dependents({})", objects.len())]
pub struct Dependents {
    pass: Arc<Pass>,
    kinds: Vec<Arc<dyn AnyKind>>,
    /// A second set in one reconcile would prune the first.
    is_first: bool,
    owner_is_deleting: bool,
    objects: Vec<Dependent>,
}

impl Dependents {
    pub(crate) fn new(
        pass: Arc<Pass>,
        kinds: Vec<Arc<dyn AnyKind>>,
        is_first: bool,
        owner_is_deleting: bool,
    ) -> Self {
        Self {
            pass,
            kinds,
            is_first,
            owner_is_deleting,
            objects: Vec::new(),
        }
    }

    /// Adds an object, an `Option` or a list of objects, or a [`Dependent`] with options. Each needs a name,
    /// and under a cluster-scoped owner a namespace too.
    ///
    /// The SDK adds the controller reference and the label `workload-sdk/managed-by`.
    pub fn keep(mut self, object: impl Into<Dependent>) -> Self {
        self.objects.push(object.into());
        self
    }

    /// Returns the failures.
    async fn sync(self) -> Result<Vec<Error>, Error> {
        let pass = &self.pass;
        let kinds = &self.kinds;
        if !self.is_first {
            return Err(invalid(
                "declare all dependents in one call of `dependents`, since each call prunes the rest",
            ));
        }
        if self.owner_is_deleting {
            return Ok(Vec::new());
        }
        // A mistake in the author's code is found before anything is written.
        let objects = self.objects.into_iter().map(Dependent::check);
        let objects = objects.collect::<Result<Vec<_>, _>>()?;
        let mut keys_by_kind = vec![BTreeSet::new(); kinds.len()];
        let mut placed = Vec::new();
        let mut failures = Vec::new();
        for declared in objects.iter().flatten() {
            let Declared {
                api_version,
                kind,
                name,
                ..
            } = declared;
            let Some(position) = kinds.iter().position(|it| it.is_kind_of(declared)) else {
                let message = format!(
                    "{kind} ({api_version}) is not registered; call `keeps` on the Controller"
                );
                return Err(Error::invalid("UnregisteredView", message));
            };
            match kinds[position]
                .key_of(pass, declared)
                .map(|key| keys_by_kind[position].insert(key))
            {
                Ok(true) => placed.push((&kinds[position], declared)),
                Ok(false) => {
                    return Err(invalid(format!(
                        "the dependent {kind} {name} is declared twice"
                    )));
                }
                Err(error) => failures.push(error),
            }
        }
        let ensure_current = || {
            if pass.ended.is_cancelled() {
                return Err(reconcile_ended());
            }
            pass.ensure_current()
        };
        for (kind, declared) in placed {
            ensure_current()?;
            failures.extend(kind.keep(pass, declared).await.err());
        }
        if failures.is_empty() {
            for (kind, keys) in kinds.iter().zip(&keys_by_kind) {
                ensure_current()?;
                failures.extend(kind.prune(pass, keys).await);
            }
        }
        Ok(failures)
    }
}

impl IntoFuture for Dependents {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let pass = self.pass.clone();
            let failures = self.sync().await.unwrap_or_else(|error| vec![error]);
            let mut failures =
                Vec::from_iter(failures.into_iter().map(|it| pass.unless_lasting(it)));
            // A terminal one comes first, since only its return shows it. The rest are retried anyway.
            failures.sort_by(|a, b| {
                b.is_terminal()
                    .cmp(&a.is_terminal())
                    .then(a.reporting_order(b))
            });
            for failure in &failures {
                pass.report(failure.clone());
            }
            failures.into_iter().next().map_or(Ok(()), Err)
        }
        .boxed()
    }
}
