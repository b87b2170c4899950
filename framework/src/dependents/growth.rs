//! Expanding the companions that are volume claims, when the author's are larger.

use std::any::Any;

use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim, apimachinery::pkg::api::resource::Quantity,
};
use serde_json::{Map, json};

use crate::{
    Error, Meta, View,
    api::{
        object::{Edit, Entry},
        quantity::size_of,
    },
    plan::MAX_PER_CALL,
    writer::{Intent, REQUESTS_AT_ONCE, Write, Writer, concurrently},
};

/// The claims that are smaller than wanted. They hold up nothing else, since their class may never let them grow.
#[derive(Default)]
pub(crate) struct Growth {
    pub claims: Vec<String>,
    /// Why one of them cannot be asked to grow.
    pub error: Option<Error>,
}

pub(super) struct SmallClaim {
    claim: Meta,
    /// `None` if it has been asked already, or cannot be until it is bound.
    size_to_request: Option<Quantity>,
}

impl SmallClaim {
    /// `made` is the claim that would be created in place of the one that was `found`.
    pub fn of<W: View>(found: &Entry<W>, made: &W::Resource) -> Option<Self> {
        let view: &W = found.child().filter(|found| !found.is_deleting())?;
        let live: &PersistentVolumeClaim = (view as &dyn Any).downcast_ref()?;
        let wanted = request((made as &dyn Any).downcast_ref()?)?;
        let is_too_small = |size: &Quantity| {
            size_of(size)
                .zip(size_of(wanted))
                .is_some_and(|(size, wanted)| size < wanted)
        };
        let bound = live
            .status
            .as_ref()
            .filter(|status| status.phase.as_deref() == Some("Bound"));
        let capacity = bound.and_then(|status| status.capacity.as_ref()?.get("storage"));
        let requested = request(live)?;
        is_too_small(capacity.unwrap_or(requested)).then(|| Self {
            claim: found.meta().clone(),
            size_to_request: (bound.is_some() && is_too_small(requested)).then(|| wanted.clone()),
        })
    }
}

fn request(claim: &PersistentVolumeClaim) -> Option<&Quantity> {
    claim
        .spec
        .as_ref()?
        .resources
        .as_ref()?
        .requests
        .as_ref()?
        .get("storage")
}

pub(super) async fn grow<W: View>(writer: &Writer<W>, small: Vec<SmallClaim>) -> Growth {
    let claims = small
        .iter()
        .map(|small| small.claim.name().to_owned())
        .collect();
    let due = small
        .into_iter()
        .filter_map(|small| Some((small.claim, small.size_to_request?)));
    let results = concurrently(
        REQUESTS_AT_ONCE,
        due.take(MAX_PER_CALL).collect(),
        |(claim, size)| async move {
            writer.pass.ensure_current()?;
            let spec = json!({ "resources": { "requests": { "storage": size } } });
            let edit = Edit {
                body: Map::from_iter([("spec".into(), spec)]),
                ..Edit::default()
            };
            writer
                .send(Write::Patch {
                    target: &claim,
                    intent: Intent::Grow,
                    edit,
                })
                .await
        },
    );
    let errors = results.await.into_iter().filter_map(Result::err);
    let error = errors
        .filter(|error| !error.is_conflict())
        .min_by(Error::reporting_order);
    // The pause after a failure wakes the owner, and so does the change behind a conflict.
    Growth {
        claims,
        error: error.inspect(|error| writer.pass.warn(error)),
    }
}
