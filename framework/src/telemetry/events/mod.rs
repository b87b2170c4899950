//! Kubernetes events, kept off the reconcile path: publishing only puts one in a bounded queue.

mod queue;

mod sender;

pub(crate) use queue::Events;
