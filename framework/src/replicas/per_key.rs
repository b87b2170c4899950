//! What the author has asked for each key, besides its child.

use std::{any::TypeId, collections::BTreeMap};

use crate::{
    Error,
    api::object::Name,
    dependents::{AnyCompanions, KeyInUse},
};

type Adapt<'a, K> = Box<dyn Fn(&str, &mut K) + Send + Sync + 'a>;

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(super) struct KeyOptions<'a, K> {
    pub ordered: bool,
    pub adapters: Vec<Adapt<'a, K>>,
    /// Each with the type of its kind.
    pub companions: Vec<(TypeId, Box<dyn AnyCompanions + 'a>)>,
}

impl<K> KeyOptions<'_, K> {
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
}
