//! Lets one call at a time scale an owner's children, since two at once would act on the same count.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::{
    Error, Selector, View,
    writer::{Memory, Writer, reconcile_ended},
};

/// Held through each call.
#[derive(Default)]
struct OwnersTurn(Arc<Mutex<()>>);

impl Memory for OwnersTurn {}

/// A scaling that is under way around the running code, which is then one of its callbacks.
#[derive(Clone)]
struct Enclosing {
    /// Tells whose children it scales.
    owners_turn: Arc<Mutex<()>>,
    group: Selector,
    /// It holds its own turn, so the scalings in its callbacks take turns by this one.
    callbacks_turn: Arc<Mutex<()>>,
}

tokio::task_local! {
    /// The outermost first.
    static ENCLOSING: Vec<Enclosing>;
}

/// Waits for the owner's other calls, and then runs `scaling`, which is about `group`.
pub(super) async fn alone<V: View, T>(
    writer: &Writer<V>,
    group: &Selector,
    scaling: impl Future<Output = T>,
) -> Result<T, Error> {
    let owners_turn = writer.remember(|OwnersTurn(turn)| turn.clone());
    let owners_turn = owners_turn.ok_or_else(reconcile_ended)?;
    let mut enclosing = ENCLOSING.try_with(Vec::clone).unwrap_or_default();
    let mut turn = owners_turn.clone();
    for outer in enclosing
        .iter()
        .filter(|it| Arc::ptr_eq(&it.owners_turn, &owners_turn))
    {
        if outer.group == *group {
            let message = "`scale_to` was called from a callback of another `scale_to` of the \
                           same children; call one after the other";
            return Err(Error::invalid("NestedScaling", message));
        }
        turn = outer.callbacks_turn.clone();
    }
    enclosing.push(Enclosing {
        owners_turn,
        group: group.clone(),
        callbacks_turn: Arc::default(),
    });
    let _held = turn.lock().await;
    Ok(ENCLOSING.scope(enclosing, scaling).await)
}
