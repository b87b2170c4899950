//! An admission webhook as its author declares it, with the kind erased.

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use kube::{Resource, api::ApiResource, core::admission::Operation};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    merge::merge,
    review::{Call, Review},
};
use crate::{
    BoxError, DecodeError, Selector,
    api::object::{decode, is_namespaced},
};

/// Takes the new object and the old one. A mutating function gives the object as it is to be stored.
pub(super) type Function = Arc<
    dyn Fn(
            &Value,
            Option<&Value>,
            Arc<Call>,
        ) -> Result<BoxFuture<'static, Result<Option<Value>, BoxError>>, DecodeError>
        + Send
        + Sync,
>;

/// A function that the API server asks before it stores an object of one kind, which may be any.
///
/// It has 8 s, and a thread of its own. If it is too slow, panics or returns an error, that one request is refused.
/// It is not asked about a subresource such as `status` or `scale`, or about an update that only removes finalizers or
/// owner references, so that no rule can keep an object from being deleted.
///
/// ```
/// use workload_sdk::k8s_openapi::api::core::v1::Pod;
/// use workload_sdk::webhook::{Review, Webhook};
/// use workload_sdk::{Error, Manager, kube::ResourceExt};
///
/// async fn needs_a_team(pod: Pod, review: Review<Pod>) -> Result<(), Error> {
///     if !pod.labels().contains_key("team") {
///         review.refuse("metadata.labels[team]", "is required");
///     }
///     Ok(())
/// }
///
/// let manager = Manager::new("teams").webhook(Webhook::validating(needs_a_team).selecting("billed=true"));
/// ```
#[must_use]
#[derive(Clone, derive_more::Debug)]
#[debug("Webhook({})", resource.kind)]
pub struct Webhook {
    pub(super) resource: ApiResource,
    pub(super) is_namespaced: bool,
    pub(super) mutates: bool,
    pub(super) operations: Vec<Operation>,
    pub(super) selector: Result<Selector, String>,
    pub(super) fails_open: Option<bool>,
    pub(super) function: Function,
}

impl Webhook {
    /// Has `check` admit or refuse each create and update of a `K`, after all changes to it have been made.
    pub fn validating<K, F, E>(check: impl Fn(K, Review<K>) -> F + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::new::<K>(
            false,
            Arc::new(move |new, old, call| {
                let checked = check(decode(&new.to_string())?, review(old, call));
                Ok(checked.map_ok(|()| None).map_err(Into::into).boxed())
            }),
        )
    }

    /// Has `change` return each new or updated `K` as it is to be stored. Fields that `K` does not know are kept.
    ///
    /// A Pod is changed only when it is created, unless you [ask for more](Self::on). In an update, a Pod template that the
    /// user has left alone gets no change that the stored object would get too, so a new default restarts nothing. While no
    /// template changes, that holds too for a field that `change` adds elsewhere in a custom kind's spec.
    pub fn mutating<K, F, E>(change: impl Fn(K, Review<K>) -> F + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + 'static,
        F: Future<Output = Result<K, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::new::<K>(
            true,
            Arc::new(move |new, old, call| {
                let object: K = decode(&new.to_string())?;
                let (whole, before) = (new.clone(), serde_json::to_value(&object)?);
                let changed = change(object, review(old, call));
                Ok(Box::pin(async move {
                    let after = serde_json::to_value(changed.await.map_err(Into::into)?)?;
                    Ok(merge(Some(&before), Some(&after), Some(&whole)))
                }))
            }),
        )
    }

    fn new<K: Resource<DynamicType = ()> + 'static>(mutates: bool, function: Function) -> Self {
        let resource = ApiResource::erase::<K>(&());
        let mut operations = vec![Operation::Create];
        if !mutates || !resource.group.is_empty() || resource.kind != "Pod" {
            operations.push(Operation::Update);
        }
        Self {
            resource,
            is_namespaced: is_namespaced::<K>(),
            mutates,
            operations,
            selector: Ok(Selector::everything()),
            fails_open: None,
            function,
        }
    }

    /// Asks only about objects whose labels match, before or after the request. `selector` is a [`Selector`] or its text.
    /// The other objects do not depend on this program.
    pub fn selecting(mut self, selector: impl ToString) -> Self {
        self.selector = selector
            .to_string()
            .parse::<Selector>()
            .map_err(|error| error.to_string());
        self
    }

    /// Asks about these operations. For a delete, the function is given the stored object.
    pub fn on(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.operations = operations.into_iter().collect();
        self
    }

    /// Whether requests are admitted while no replica answers.
    ///
    /// By default they are refused, but for a cluster-scoped kind that is not the manager's own: without a Node, for one,
    /// no replica could start.
    pub fn fails_open(mut self, fails_open: bool) -> Self {
        self.fails_open = Some(fails_open);
        self
    }
}

fn review<K: DeserializeOwned>(old: Option<&Value>, call: Arc<Call>) -> Review<K> {
    let old = old.and_then(|old| decode(&old.to_string()).ok());
    Review { old, call }
}
