//! What turns one child of an outdated revision into one of the wanted revision.

use serde_json::{Map, Value, json};

use crate::{
    Meta,
    api::object::{
        Edit,
        in_place::{ORDER, Order},
    },
};

pub(in crate::replicas) struct Change {
    /// A JSON merge patch.
    pub(super) patch: Map<String, Value>,
    /// What is left to do for a Pod after that.
    pub(super) order: Option<Order>,
}

impl Change {
    pub(super) fn restarts(&self) -> bool {
        self.order.as_ref().is_some_and(|order| order.restarts)
    }

    /// The first write to `child`, which takes its revision `label` to the ID `to`.
    pub(super) fn into_edit(self, child: &Meta, label: &str, to: &str) -> Edit {
        let mut patch = Value::Object(self.patch);
        let mut set = |map: &str, key: &str, value: Value| {
            let mut parent = &mut patch;
            for name in ["metadata", map] {
                if !parent[name].is_object() {
                    parent[name] = json!({});
                }
                parent = &mut parent[name];
            }
            parent[key] = value;
        };
        set("labels", label, to.into());
        if let Some(new) = self.order {
            // What an unfinished update has yet to send is a part of the revision that the Pod is said to have.
            let state = child.in_place.as_deref();
            let mut order = state
                .and_then(|state| state.pending.clone())
                .unwrap_or_default();
            order.serial = state.map_or(0, |state| state.serial).saturating_add(1);
            order.from = child.labels().get(label).cloned().unwrap_or_default();
            order.images.extend(new.images);
            order.resources.extend(new.resources);
            order.restarts |= new.restarts;
            set("annotations", ORDER, json!(order).to_string().into());
        }
        Edit {
            body: patch
                .as_object_mut()
                .map(std::mem::take)
                .unwrap_or_default(),
            ..Edit::default()
        }
    }
}
