//! Why an owner is reconciled, for the debug line at the start of each pass.

use std::{borrow::Cow, fmt};

use kube::Resource;

use crate::api::object::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// An object of this kind has appeared, changed or gone.
    Change(Cow<'static, str>, Key),
    Other(&'static str),
}

impl Cause {
    pub fn change<K: Resource<DynamicType = ()>>(object: &Key) -> Self {
        Self::Change(K::kind(&()), object.clone())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change(kind, object) => write!(f, "{kind} {object} changed"),
            Self::Other(text) => f.write_str(text),
        }
    }
}
