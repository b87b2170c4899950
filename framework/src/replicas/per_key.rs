//! What the author has asked for each key, besides its child.

use std::{any::TypeId, collections::BTreeMap};

use crate::{
    Error,
    api::object::Name,
    dependents::Growth,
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
    pub async fn sync_companions(&self, keys: &BTreeMap<Name, KeyInUse>) -> Result<Growth, Error> {
        let mut result = Ok(Growth::default());
        for (_, companions) in &self.companions {
            let synced = companions.sync(keys).await;
            // Only one of the kinds can be that of volume claims.
            if result
                .as_ref()
                .is_ok_and(|growth| growth.claims.is_empty() || synced.is_err())
            {
                result = synced;
            }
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
