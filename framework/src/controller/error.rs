//! Why the controllers could not start, or could not go on.

use crate::informer::FirstListError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    FirstList(#[from] FirstListError),
    #[error("two controllers are named {0:?}; give one another name with `Controller::named`")]
    SameName(String),
    #[error(
        "controller {controller:?} has children of kind {kind}, as its owner kind already does; claim or own each kind once"
    )]
    SameKind { controller: String, kind: String },
    #[error("the filter for {view} is invalid: {cause}")]
    InvalidFilter { view: &'static str, cause: String },
    #[error(
        "controller {controller:?} keeps {kind} twice, and each would prune the other's objects; keep one"
    )]
    SameDependent { controller: String, kind: String },
    #[error("call `claims` or `owns` for {0} before `counts_results_of`")]
    NoSuchChildren(&'static str),
    #[error("a watch or a wake-up stream panicked")]
    Crashed,
}
