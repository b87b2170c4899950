//! The owners' state together with a store. Each part's own rules are tested beside it.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kube::client::Body;
use serde_json::json;
use tokio::time::Instant;

use super::{Cache, Observed, OwnerState, Purpose, Reservation, Wake, new_cache, observe};
use crate::{
    PodView,
    api::object::Entry,
    client::Objects,
    fixtures::{OWNER_UID, child, orphan, owner, pod},
    informer::Source,
};

/// A cache in which the owner's pass has begun.
struct Fixture {
    cache: Arc<Cache<PodView>>,
    woken: Arc<AtomicBool>,
}

impl Fixture {
    fn new() -> Self {
        let silent = |_| std::future::pending::<Result<http::Response<Body>, Infallible>>();
        let client = kube::Client::new(tower::service_fn(silent), "ns");
        let cache = new_cache(Objects::new(client), Vec::new(), Arc::default());
        let woken = Arc::<AtomicBool>::default();
        let flag = woken.clone();
        let wake: Wake = Arc::new(move |_, _| flag.store(true, Relaxed));
        cache.with(|_, owners| owners.begin_pass(&owner(), 1, &wake, Instant::now()));
        Self { cache, woken }
    }

    /// Returns whether the event wakes the owner.
    fn event(&self, entry: Entry<PodView>) -> bool {
        self.cache.watch_event(entry, Source::Other);
        self.woken.swap(false, Relaxed)
    }

    fn state<T>(&self, action: impl FnOnce(&mut OwnerState<PodView>) -> T) -> T {
        self.cache
            .with(|_, owners| action(owners.get_mut(&owner()).unwrap()))
    }

    fn send_create(&self, name: &str) {
        let reservation = Reservation::new(name.into(), Purpose::Direct);
        self.state(|it| it.sending_create(reservation, Instant::now()));
    }

    fn reserved(&self) -> usize {
        observe(&self.cache, &owner(), None).writes.reserved.len()
    }
}

#[tokio::test]
async fn owner_is_woken_only_by_what_its_view_and_selector_show() {
    let it = Fixture::new();
    assert!(it.event(child("p", 1)));
    assert!(!it.event(pod("p", 2, |p| p["status"] = json!({ "message": "unseen" }))));
    assert!(it.event(pod("p", 3, |p| p["status"] = json!({ "phase": "Running" }))));
    assert!(it.event(orphan("p", "other", 4)));
    assert!(!it.event(orphan("stranger", "other", 5)));
    assert!(it.event(orphan("wanted", "web", 6)));
}

#[tokio::test]
async fn name_first_seen_on_an_orphan_is_no_longer_reserved() {
    let it = Fixture::new();
    it.send_create("lost");
    assert_eq!(it.reserved(), 1);
    it.event(orphan("lost", "web", 1));
    assert_eq!(it.reserved(), 0);
    assert_eq!(it.state(|it| it.unconfirmed.next_read()), None);
}

#[tokio::test]
async fn later_observation_has_only_the_changes_that_concern_the_owner() {
    let it = Fixture::new();
    it.event(child("quiet", 1));
    it.event(child("gone", 2));
    let cursor = observe(&it.cache, &owner(), None).writes.cursor;
    it.cache.watch_deletion(child("gone", 3).meta());
    it.event(orphan("stranger", "other", 4));
    it.event(orphan("wanted", "web", 5));
    let Observed::Changed(changed) = observe(&it.cache, &owner(), cursor).objects else {
        panic!("everything was read again");
    };
    let changed: Vec<_> = changed
        .iter()
        .map(|(name, now)| (&**name, now.is_some()))
        .collect();
    assert_eq!(changed, [("gone", false), ("wanted", true)]);
}

#[tokio::test]
async fn recent_child_that_vanishes_has_the_owner_read_again() {
    let it = Fixture::new();
    let needs_recheck = || it.state(|it| it.rechecks.owner_needs_recheck(Instant::now()));
    it.event(child("adopted", 1));
    it.cache.watch_deletion(child("adopted", 2).meta());
    assert!(needs_recheck().is_none());

    let create_and_lose = |name, version| {
        it.send_create(name);
        it.event(child(name, version));
        it.cache.watch_deletion(child(name, version + 1).meta());
        needs_recheck().unwrap()
    };
    let first = create_and_lose("a", 3);
    let second = create_and_lose("b", 5);
    it.state(|it| it.rechecks.owner_was_alive(first));
    assert!(needs_recheck().is_some());
    it.state(|it| it.rechecks.owner_was_alive(second));
    assert!(needs_recheck().is_none());
}

#[tokio::test]
async fn child_is_altered_only_if_it_was_seen_being_created_so() {
    let it = Fixture::new();
    let labelled = |name, app: &str, version| {
        pod(name, version, |p| {
            p["metadata"]["labels"]["app"] = app.into()
        })
    };
    it.send_create("altered");
    it.send_create("relabelled");
    it.cache
        .watch_event(labelled("altered", "x", 1), Source::Creation);
    it.event(labelled("relabelled", "x", 2));
    let altered = || {
        observe(&it.cache, &owner(), None);
        let all = it.state(|it| it.altered.all());
        all.iter()
            .map(|it| it.name().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(altered(), ["altered"]);
    it.event(labelled("altered", "y", 3));
    assert!(altered().is_empty());
}

#[tokio::test]
async fn everything_is_freed_with_the_owner() {
    Fixture::new().cache.with(|_, owners| {
        owners.end_pass(&"ns".into(), &OWNER_UID.into());
        owners.forget("ns", OWNER_UID);
        assert!(owners.is_empty());
    });
}
