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
///
/// Applying an earlier template again reuses its revision, and gives it the next number. An owner that is deleted with
/// `--cascade=orphan` and applied again adopts its revisions, and replaces nothing.
///
/// To find the wanted revision, the owner's template and each stored one are decoded in the same way and compared. Nulls,
/// empty lists and empty maps of labels, annotations or resources count as absent. If two still differ, the API server is
/// shown both in dry runs, Pod templates as a `PodTemplate`. No dry run compares what [`Template::make`] makes, since its
/// function may have side effects.
///
/// # Stored format
///
/// | Field of the ControllerRevision | Holds |
/// |---|---|
/// | Name | The owner's name, a dash and the revision's ID. The ID is a hash that is computed once, and then only read |
/// | Label `workload-sdk/revision` | The ID again, for `kubectl` |
/// | Label `workload-sdk/revision-of` | A hash of the owner's group, kind and name |
/// | Annotation `workload-sdk/rolled-out` | A counter, whose highest value marks `currentRevision`. Zero marks a revision that has had an available child, but has not completed |
/// | Annotation `workload-sdk/also-spelled` | A hash of the latest other template that the API server has found to mean the same |
/// | Annotation `workload-sdk/shares` | JSON with the shares of all revisions, written to the wanted one. The highest `serial` counts. Without any, the shares follow from the children |
/// | Annotation `workload-sdk/course` | JSON on the spec's revision, with its steps, failure and rollback. It counts only while its `number` is the revision's |
/// | `data.template` | The template, as its type serialises it |
/// | `data.restartedAt` | What tells a restart from an earlier revision of the same template |
/// | `data.inputs` | An HMAC-SHA256 of each input that was passed to [`with`](Self::with) |
/// | `data.salt` | The HMAC's key, which is the UID of the owner that stored the revision |
/// | `data.sealed` | True if each digest has been through a second HMAC. A revision with inputs that lacks it is replaced by a sealed copy named `OWNER-sealed-ID` |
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
    ///
    /// The Secret is `workload-sdk-revision-key` in the owner's namespace, so only those who may read Secrets can test a
    /// guess against a revision. The exception is the ID of a revision that was first stored unsealed. The controller looks
    /// for the key every five minutes, and puts a deleted one back. If it is lost while the controller is down, there is
    /// one more rollout.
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
