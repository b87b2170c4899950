//! Children that no longer match because their owner's selector or filter has changed, and not their labels.
//! To release those would leave them all running beside their replacements.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    concurrency::{REQUESTS_AT_ONCE, concurrently},
    handle::Writer,
    records::Intent,
    write::{Write, changed},
};
use crate::{
    Error, Meta, Selector, View,
    api::object::{Edit, Entry, noun},
    client::Attempt,
    ownership::SELECTED_BY,
};

impl<V: View> Writer<V> {
    /// Has the owner keep each of these children that still matches the selector which it was claimed under.
    pub async fn learn_former_selectors(&mut self, mut mismatched: Vec<Meta>) -> Result<(), Error> {
        if let Some(previous) = self
            .tracked(|state| state.previous_selector.clone())
            .flatten()
        {
            let this = &*self;
            let earlier = mismatched
                .iter()
                .filter(|child| previous.matches(child.labels()))
                .cloned()
                .collect();
            let previous = &previous;
            let noted = concurrently(REQUESTS_AT_ONCE, earlier, |child: Meta| async move {
                this.note_selector_if_missing(&child, previous).await
            });
            noted.await.into_iter().collect::<Result<(), Error>>()?;
            self.tracked(|state| state.previous_selector = None);
        }
        while !mismatched.is_empty() {
            let batch = mismatched.split_off(mismatched.len().saturating_sub(REQUESTS_AT_ONCE));
            let this = &*self;
            let read = |child: Meta| async move {
                let former = this.selector_noted_on(&child).await?;
                Ok::<_, Error>(former.filter(|selector| selector.matches(child.labels())))
            };
            for former in concurrently(REQUESTS_AT_ONCE, batch, read).await {
                let known = &mut self.owner.former_selectors;
                known.extend(former?.filter(|selector| !known.contains(selector)));
            }
            self.tracked(|state| {
                state
                    .former_selectors
                    .clone_from(&self.owner.former_selectors)
            });
            mismatched.retain(|child| !self.owner.keeps(child));
        }
        Ok(())
    }

    /// A child of format 2 does not say which selector it was claimed under.
    async fn note_selector_if_missing(
        &self,
        child: &Meta,
        selector: &Selector,
    ) -> Result<(), Error> {
        if self.selector_noted_on(child).await?.is_some() {
            return Ok(());
        }
        let edit = Edit::metadata("annotations", json!({ SELECTED_BY: selector.to_string() }));
        match self
            .send(Write::Patch {
                target: child,
                intent: Intent::Patch,
                edit,
            })
            .await?
        {
            Attempt::Conflict(Some(_)) => Err(changed::<V>(child)),
            _ => Ok(()),
        }
    }

    /// Gives a `hidden` child the labels of a filter that is newer than it. Returns the child if it is hidden still.
    pub async fn bring_into_filter(&self, hidden: Entry<V>) -> Result<Option<Entry<V>>, Error> {
        let child = hidden.meta();
        let was_never_cached =
            self.tracked(|state| state.rechecks.found_outside.contains(&child.uid)) == Some(true);
        let is_ours = child.is_controlled_by(self.owner.uid()) && !child.is_deleting();
        let labels = self.labels_to_pass_the_filter(child);
        let Some(labels) = labels.filter(|_| was_never_cached && is_ours) else {
            return Ok(Some(hidden));
        };
        let former = self.selector_noted_on(child).await?;
        if former.is_some_and(|selector| !selector.matches(child.labels())) {
            return Ok(Some(hidden));
        }
        let edit = self
            .owner
            .with_selector_noted(Edit::metadata("labels", json!(labels)));
        match self
            .send(Write::Patch {
                target: child,
                intent: Intent::Patch,
                edit,
            })
            .await?
        {
            Attempt::Applied(after) => {
                self.tracked(|state| state.rechecks.found_outside.remove(&child.uid));
                Ok(after.filter(|after| after.meta().hidden))
            }
            Attempt::Conflict(_) => Err(changed::<V>(child)),
        }
    }

    /// `None` if setting labels cannot help.
    fn labels_to_pass_the_filter(&self, child: &Meta) -> Option<BTreeMap<String, String>> {
        let mut labels = child.labels().clone();
        for (key, allowed) in self.owner.cached_labels.as_ref()?.required_labels() {
            let value = labels
                .entry(key.to_owned())
                .or_insert_with(|| "true".into());
            if let Some(allowed) = allowed.filter(|allowed| !allowed.contains(value)) {
                value.clone_from(allowed.first()?);
            }
        }
        (labels != *child.labels() && self.owner.admits_labels(&labels)).then_some(labels)
    }

    /// The cache holds no annotations, so this reads the child live.
    async fn selector_noted_on(&self, child: &Meta) -> Result<Option<Selector>, Error> {
        let live = self.read_json(child.name()).await.map_err(|error| {
            error.into_error(
                "FailedRelease",
                &format!("read {} {}", noun::<V>(), child.name()),
            )
        })?;
        let noted = live["metadata"]["annotations"][SELECTED_BY].as_str();
        let selector = noted.and_then(|text| text.parse::<Selector>().ok());
        Ok(selector.filter(|selector| !selector.is_everything()))
    }
}
