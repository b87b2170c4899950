//! How a keyed child shows its key.

use std::sync::Arc;

use crate::{
    Child, View,
    api::{
        object::{Entry, plain_number},
        work::INDEX,
    },
    ownership::Claimant,
};

type ReadKey<V> = dyn Fn(&Child<V>) -> Option<&str> + Send + Sync;

#[derive(educe::Educe)]
#[educe(Clone(bound(false)))]
pub(super) enum Naming<V> {
    /// Its name is the owner's, a dash and the key, which is a number.
    Ordinal,
    /// The same, with any key.
    Suffix,
    /// Its name is generated, and this label has the key.
    Label(String),
    /// Its name is generated, and the author's function reads the key.
    Read(Arc<ReadKey<V>>),
    /// Its name is generated from its index, which is in a label. One that lacks the label has the empty key.
    Index,
    /// Its name is the owner's, the key and its number in its group, with dashes between them.
    Member,
}

impl<V: View> Naming<V> {
    /// Whether the key decides the name. Then the API server itself allows only one child for a key.
    pub fn fixes_names(&self) -> bool {
        matches!(self, Self::Ordinal | Self::Suffix | Self::Member)
    }

    pub(super) fn key_of<'a>(&self, owner: &Claimant, entry: &'a Entry<V>) -> Option<&'a str> {
        let meta = entry.meta();
        match self {
            Self::Ordinal => owner.ordinal_of(meta.name()),
            Self::Suffix => owner.suffix_of(meta.name()),
            Self::Label(label) => meta.label(label),
            Self::Read(read) => read(entry.child()?),
            Self::Index => Some(meta.label(INDEX).unwrap_or_default()),
            Self::Member => Some(key_and_number(owner, meta.name())?.0),
        }
    }
}

/// For the name of a group's member.
pub(super) fn key_and_number<'a>(owner: &Claimant, name: &'a str) -> Option<(&'a str, usize)> {
    let (key, text) = owner.suffix_of(name)?.rsplit_once('-')?;
    Some((key, plain_number(text)?))
}
