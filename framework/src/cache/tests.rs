use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use k8s_openapi::api::apps::v1::ReplicaSet;
use serde_json::{Value, json};

use super::*;
use crate::{PodView, object::Decoder, ownership::Claimant};

/// A store with the owner `web` enrolled, which selects `app=web`.
struct Fixture {
    store: Store<PodView>,
    owner: Claimant,
    wakes: Arc<AtomicUsize>,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let set = json!({ "metadata": { "namespace": "ns", "name": "web", "uid": "ours" } });
        let set: ReplicaSet = serde_json::from_value(set).unwrap();
        let owner = Claimant::new(&set, "app=web".parse().unwrap()).unwrap();
        let (mut store, wakes) = (Store::default(), Arc::new(AtomicUsize::new(0)));
        let counter = wakes.clone();
        let wake: Wake = Arc::new(move || _ = counter.fetch_add(1, Relaxed));
        store.enrol(&owner, 1, &wake);
        Self {
            store,
            owner,
            wakes,
            now: Instant::now(),
        }
    }

    fn event(&mut self, entry: Entry<PodView>) {
        self.store.watched(entry, Source::Later, self.now);
    }

    fn reply(&mut self, entry: Entry<PodView>) {
        self.store.learn(entry, Source::Later, self.now);
    }

    fn members(&mut self) -> Vec<(String, u64)> {
        let members = self.store.snapshot(&self.owner, self.now).members;
        members
            .iter()
            .map(|it| (it.meta().uid().to_owned(), it.meta().version))
            .collect()
    }

    fn pending(&self) -> usize {
        self.store.pending(self.now).0
    }

    fn woken(&self) -> bool {
        self.wakes.swap(0, Relaxed) > 0
    }
}

fn edited(uid: &str, version: u64, edit: impl Fn(&mut Value)) -> Entry<PodView> {
    let reference = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "ours", "controller": true });
    let mut pod = json!({ "metadata": {
        "namespace": "ns", "name": "p", "uid": uid, "resourceVersion": version.to_string(),
        "labels": { "app": "web" }, "ownerReferences": [reference],
    } });
    edit(&mut pod);
    Decoder::default().entry(&pod.to_string()).unwrap()
}

fn pod(uid: &str, version: u64) -> Entry<PodView> {
    edited(uid, version, |_| {})
}

fn orphan(name: &str, app: &str, version: u64) -> Entry<PodView> {
    edited(name, version, |pod| {
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["labels"] = json!({ "app": app, "shared": "yes" });
        pod["metadata"]["ownerReferences"] = Value::Null;
    })
}

#[test]
fn reply_stands_until_the_watch_reaches_its_version_as_a_number() {
    let mut it = Fixture::new();
    it.reply(pod("a", 100));
    it.event(pod("a", 99));
    it.now += Duration::from_secs(86_400);
    assert_eq!((it.members(), it.pending()), (vec![("a".into(), 100)], 1));
    it.event(pod("a", 100));
    assert_eq!((it.members(), it.pending()), (vec![("a".into(), 100)], 0));
}

#[test]
fn reply_that_the_watch_has_passed_revives_nothing() {
    let mut it = Fixture::new();
    it.event(pod("a", 5));
    it.store.watched_deletion(pod("a", 6).meta(), it.now);
    it.reply(pod("a", 5));
    assert_eq!((it.members(), it.pending()), (vec![], 0));
}

#[test]
fn tombstone_outlasts_older_events_bookmarks_and_lists() {
    let mut it = Fixture::new();
    it.event(pod("a", 5));
    it.store.learn_of(pod("a", 5).meta(), None, it.now);
    it.event(pod("a", 6));
    it.store.bookmark(7);
    it.store.listed(vec![pod("a", 6)], 8, it.now);
    assert_eq!((it.members(), it.pending()), (vec![], 1));
    it.store.watched_deletion(pod("a", 9).meta(), it.now);
    it.event(pod("b", 10));
    assert_eq!((it.members(), it.pending()), (vec![("b".into(), 10)], 0));
}

#[test]
fn absence_of_one_object_says_nothing_of_its_successor() {
    let mut it = Fixture::new();
    it.event(pod("b", 9));
    it.store.learn_of(pod("a", 5).meta(), None, it.now);
    assert_eq!(it.members(), [("b".into(), 9)]);
}

#[test]
fn list_removes_a_reply_only_if_it_is_as_new() {
    let mut it = Fixture::new();
    it.reply(pod("a", 10));
    it.store.listed(vec![], 9, it.now);
    assert_eq!(it.members().len(), 1);
    it.woken();
    it.store.listed(vec![], 11, it.now);
    assert_eq!((it.members(), it.pending(), it.woken()), (vec![], 0, true));
}

#[test]
fn list_from_restored_storage_replaces_everything() {
    let mut it = Fixture::new();
    it.store.bookmark(100);
    it.reply(pod("a", 110));
    it.store.listed(vec![pod("b", 3)], 4, it.now);
    assert_eq!((it.members(), it.pending()), (vec![("b".into(), 3)], 0));
}

#[test]
fn change_outside_the_view_wakes_nobody() {
    let mut it = Fixture::new();
    it.event(pod("a", 1));
    assert!(it.woken());
    it.event(edited("a", 2, |pod| {
        pod["status"] = json!({ "message": "unseen" })
    }));
    assert_eq!((it.woken(), it.members()), (false, vec![("a".into(), 2)]));
    it.event(edited("a", 3, |pod| {
        pod["status"] = json!({ "phase": "Running" })
    }));
    assert!(it.woken());
}

#[test]
fn child_that_loses_its_controller_wakes_the_old_one() {
    let mut it = Fixture::new();
    it.event(pod("p", 1));
    it.woken();
    it.event(orphan("p", "other", 2));
    assert_eq!((it.woken(), it.members()), (true, vec![]));
}

#[test]
fn only_orphans_that_could_match_are_visited_or_wake_the_owner() {
    let mut it = Fixture::new();
    (1..100).for_each(|n| it.event(orphan(&format!("other-{n}"), "other", n)));
    assert!(!it.woken());
    it.event(orphan("wanted", "web", 100));
    assert!(it.woken());
    let visited = it
        .store
        .index
        .orphans("ns", &"shared=yes,app in (web,x)".parse().unwrap());
    assert_eq!(visited, [&Arc::from("wanted")]);
    assert_eq!(
        it.store
            .index
            .orphans("ns", &"app!=x".parse().unwrap())
            .len(),
        100
    );
}

#[test]
fn name_first_seen_on_an_orphan_is_no_longer_reserved() {
    let (mut it, name) = (Fixture::new(), Arc::<str>::from("lost"));
    it.store.ledger("ours", |ledger| {
        ledger.reserve(Reservation::new(name.clone(), &Lane::Named(name.clone())));
        ledger.sending(&name, None, None, it.now);
    });
    assert_eq!(it.store.snapshot(&it.owner, it.now).reserved.len(), 1);
    it.event(orphan("lost", "web", 1));
    assert_eq!(
        (
            it.store.snapshot(&it.owner, it.now).reserved.len(),
            it.pending()
        ),
        (0, 0)
    );
}

#[test]
fn everything_is_freed_with_its_objects_and_owner() {
    let mut it = Fixture::new();
    it.event(pod("a", 1));
    it.event(orphan("o", "web", 2));
    it.event(orphan("o", "other", 3));
    it.store.listed(vec![], 4, it.now);
    it.store.forget("ours");
    assert!(it.store.index.is_empty() && it.store.owners.is_empty());
    assert_eq!((it.store.len(), it.store.owner_count()), (0, 0));
}

#[test]
fn children_that_fail_together_are_one_round() {
    let (mut backoff, start) = (backoff::Backoff::default(), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    assert!((1..20).all(|second| !backoff.failed(start, at(second))));
    assert!(matches!(
        backoff.permit(0, at(20)),
        Permit::UpTo(usize::MAX)
    ));

    assert!(backoff.failed(at(20), at(21)));
    assert!(matches!(backoff.permit(0, at(21)), Permit::Failing { .. }));
    let mut trials = Vec::new();
    for now in (22..60).step_by(2).map(at) {
        let Permit::UpTo(count @ ..usize::MAX) = backoff.permit(0, now) else {
            break;
        };
        trials.push(count);
        backoff.created(now);
    }
    assert_eq!(trials, [1, 2, 4, 8, 16, 32, 64, 128]);
    assert!(backoff.is_spent(at(40)));
}
