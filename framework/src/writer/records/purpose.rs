//! What a create is for. Creates with the same purpose share reserved names and a back-off.

use crate::{Meta, Selector, api::object::Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    /// `scale_to` wants one more child that matches this selector.
    Group(Selector),
    /// `Children::create` wants one more child, with a generated name.
    Direct,
    /// `Children::create` wants the child of exactly this name.
    Named(Name),
    /// `keep_each` wants a child for this key.
    Key(Name),
}

impl Purpose {
    pub fn key(&self) -> Option<&Name> {
        match self {
            Self::Key(key) => Some(key),
            _ => None,
        }
    }

    pub fn is_met_by(&self, child: &Meta) -> bool {
        match self {
            Self::Group(selector) => selector.matches(child.labels()),
            // Only the caller of `keep_each` can tell a child's key.
            Self::Direct | Self::Key(_) => true,
            Self::Named(name) => *name == child.key.name,
        }
    }
}
