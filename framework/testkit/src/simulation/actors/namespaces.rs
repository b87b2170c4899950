//! The namespace controller. It deletes what is in a terminating namespace, and then the namespace.

use crate::simulation::server::{Change, DeleteOptions, Key, Object, Server};

pub fn affected(change: &Change, server: &Server) -> Vec<Key> {
    let object = &change.after;
    let name = if object.definition().is("Namespace") {
        object.name()
    } else {
        object.namespace()
    };
    let terminating = server
        .find("Namespace", "", name)
        .filter(|it| it.is_deleting());
    terminating.map(|it| it.key().clone()).into_iter().collect()
}

pub fn empty(namespace: &Object, server: &mut Server) {
    if !namespace.is_deleting() {
        return;
    }
    let objects = server.store.objects();
    let contents: Vec<_> = objects
        .filter(|it| it.namespace() == namespace.name())
        .collect();
    // One at a time, since each deletion makes this task due again.
    if let Some(&next) = contents.iter().find(|it| !it.is_deleting()) {
        let next = next.clone();
        server.delete(&next, &DeleteOptions::with_policy("Background"));
    } else if contents.is_empty() && namespace.metadata().finalizers.is_none() {
        server.store.remove(namespace);
    }
}
