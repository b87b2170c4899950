//! What the author has asked for each key, besides its child.

use std::{any::TypeId, collections::BTreeMap};

use kube::{Resource, ResourceExt};

use crate::{
    Error,
    api::object::Name,
    dependents::{AnyCompanions, KeyInUse},
};

type Adapt<'a, K> = Box<dyn Fn(&str, &mut K) + Send + Sync + 'a>;

pub(super) struct KeyOptions<'a, K> {
    /// The label that has each child's key, if one does.
    pub label: Option<String>,
    pub ordered: bool,
    pub adapters: Vec<Adapt<'a, K>>,
    /// Each with the type of its kind.
    pub companions: Vec<(TypeId, Box<dyn AnyCompanions + 'a>)>,
}

impl<K> Default for KeyOptions<'_, K> {
    fn default() -> Self {
        Self {
            label: None,
            ordered: false,
            adapters: Vec::new(),
            companions: Vec::new(),
        }
    }
}

impl<K: Resource> KeyOptions<'_, K> {
    pub async fn sync_companions(&self, keys: &BTreeMap<Name, KeyInUse>) -> Result<(), Error> {
        let mut result = Ok(());
        for (_, companions) in &self.companions {
            result = result.and(companions.sync(keys).await);
        }
        result
    }

    /// Call this before each create for `key`.
    pub async fn ensure_companions(&self, key: &str) -> Result<(), Error> {
        for (_, companions) in &self.companions {
            companions.ensure(key).await?;
        }
        Ok(())
    }

    pub fn adapt(&self, key: &str, child: &mut K) {
        self.adapters.iter().for_each(|adapt| adapt(key, child));
        if let Some(label) = &self.label {
            child.labels_mut().insert(label.clone(), key.into());
        }
    }
}
