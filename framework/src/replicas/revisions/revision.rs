//! What an author asks to have rolled out.

use std::any::Any;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::children::Template;

/// A template of any type that children of kind `K` can be made from.
pub(crate) trait AnyTemplate<K>: Send + Sync {
    fn as_any(&self) -> &dyn Any;
    fn to_json(&self) -> serde_json::Result<Value>;
    /// Reads a stored template as this one's type.
    fn decode_like(&self, json: &Value) -> serde_json::Result<Box<dyn AnyTemplate<K>>>;
    fn as_template(&self) -> Template<'_, K>;
}

impl<T, K> AnyTemplate<K> for T
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
    for<'a> Template<'a, K>: From<&'a T>,
{
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn to_json(&self) -> serde_json::Result<Value> {
        serde_json::to_value(self)
    }

    fn decode_like(&self, json: &Value) -> serde_json::Result<Box<dyn AnyTemplate<K>>> {
        Ok(Box::new(T::deserialize(json)?))
    }

    fn as_template(&self) -> Template<'_, K> {
        self.into()
    }
}

/// What [`roll_to`](crate::Children::roll_to) rolls children of kind `K` out to: a template, and any
/// outside inputs whose change should also replace them.
#[must_use]
#[derive(derive_more::Debug)]
#[debug("Revision")]
pub struct Revision<'a, K> {
    pub(crate) template: &'a dyn AnyTemplate<K>,
    pub(super) inputs: Vec<(String, Vec<u8>)>,
    pub(crate) stored_number: Option<i64>,
}

impl<'a, K> Revision<'a, K> {
    /// `template` is a `PodTemplateSpec`, a `PersistentVolumeClaimTemplate`, a `K`, or a type of your
    /// own whose reference converts into a [`Template`]. It is stored in the cluster as it is.
    pub fn of<T>(template: &'a T) -> Self
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
        for<'t> Template<'t, K>: From<&'t T>,
    {
        Self {
            template,
            inputs: Vec::new(),
            stored_number: None,
        }
    }

    /// Makes a change to `content`, such as a Secret's value, start a rollout too. Only its `name`
    /// and a digest are stored, whose key is in a Secret. Contents that are given the same name count together, in order.
    pub fn with(mut self, name: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        self.inputs.push((name.into(), content.as_ref().to_vec()));
        self
    }

    pub(crate) fn has_inputs(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// With a number, goes back to the stored revision that has it, in place of the template and its
    /// inputs. That lasts until either of those changes, or the number is taken away. `rollout history` shows the numbers.
    pub fn or_stored(mut self, number: Option<i64>) -> Self {
        self.stored_number = number;
        self
    }
}
