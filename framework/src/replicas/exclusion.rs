//! Lets one call at a time scale an owner's children, since two at once would act on the same count.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::{
    Error, Selector, View,
    writer::{Memory, Writer, reconcile_ended},
};

/// Held through each call.
#[derive(Default)]
struct OwnersLock(Arc<Mutex<()>>);

impl Memory for OwnersLock {}

/// A scaling that is under way around the running code, which is then one of its callbacks.
#[derive(Clone)]
struct Enclosing {
    /// Tells whose children it scales.
    owners_lock: Arc<Mutex<()>>,
    group: Selector,
    /// It holds its own lock, so the scalings in its callbacks share this one.
    callbacks_lock: Arc<Mutex<()>>,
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
    let owners_lock = writer.remember(|OwnersLock(lock)| lock.clone());
    let owners_lock = owners_lock.ok_or_else(reconcile_ended)?;
    let mut enclosing = ENCLOSING.try_with(Vec::clone).unwrap_or_default();
    let mut lock = owners_lock.clone();
    for outer in enclosing
        .iter()
        .filter(|it| Arc::ptr_eq(&it.owners_lock, &owners_lock))
    {
        if outer.group == *group {
            let message = "`scale_to` was called from a callback of another `scale_to` of the \
                           same children; call one after the other";
            return Err(Error::invalid("NestedScaling", message));
        }
        lock = outer.callbacks_lock.clone();
    }
    enclosing.push(Enclosing {
        owners_lock,
        group: group.clone(),
        callbacks_lock: Arc::default(),
    });
    let _held = lock.lock().await;
    Ok(ENCLOSING.scope(enclosing, scaling).await)
}
