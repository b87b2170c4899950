use std::time::Duration;

use tokio::time::Instant;

use super::store::{Rejected, Source, Store, Ticket};
use crate::{
    PodView,
    api::object::{Entry, Key},
    fixtures::{orphan, pod},
};

/// Every Pod here is named `p`, and they differ in UID.
struct Fixture(Store<PodView>);

impl Fixture {
    fn new() -> Self {
        Self(Store::new(Vec::new()))
    }

    fn ticket(&self) -> Ticket {
        self.0.ticket(&Key::new("ns", "p"))
    }

    fn event(&mut self, entry: Entry<PodView>) {
        self.0.watched(entry, Source::Other);
    }

    fn reply_to(&mut self, ticket: &Ticket, found: Option<Entry<PodView>>) -> Result<(), Rejected> {
        self.0.reply(ticket, found, Source::Other, Instant::now())
    }

    fn reply(&mut self, found: Option<Entry<PodView>>) {
        self.reply_to(&self.ticket(), found).unwrap();
    }

    /// The UID and version held, and whether they are ahead of the watch.
    fn held(&self) -> (Option<(&str, u64)>, bool) {
        let meta = self.0.get(&Key::new("ns", "p")).map(Entry::meta);
        let ahead = self.0.ahead_since().count() > 0;
        (meta.map(|it| (it.uid(), it.version)), ahead)
    }
}

fn p(uid: &str, version: u64) -> Entry<PodView> {
    pod("p", version, |pod| pod["metadata"]["uid"] = uid.into())
}

#[tokio::test(start_paused = true)]
async fn reply_stands_until_the_watch_reaches_its_version_as_a_number() {
    let mut it = Fixture::new();
    it.reply(Some(p("a", 100)));
    it.event(p("a", 99));
    tokio::time::advance(Duration::from_secs(86_400)).await;
    assert_eq!(it.held(), (Some(("a", 100)), true));
    it.event(p("a", 100));
    assert_eq!(it.held(), (Some(("a", 100)), false));
}

#[test]
fn reply_that_the_watch_has_passed_revives_nothing() {
    let mut it = Fixture::new();
    it.event(p("a", 5));
    let ticket = it.ticket();
    it.0.watched_deletion(p("a", 6).meta());
    it.reply_to(&ticket, Some(p("a", 5))).unwrap();
    assert_eq!(it.held(), (None, false));
}

#[test]
fn known_deletion_outlasts_older_events_bookmarks_and_lists() {
    let mut it = Fixture::new();
    it.event(p("a", 5));
    it.0.list_requested("", false);
    it.reply(None);
    it.event(p("a", 6));
    it.0.bookmark("", 7);
    it.0.listed("", vec![p("a", 6)], 8);
    assert_eq!(it.held(), (None, true));
    it.0.watched_deletion(p("a", 9).meta());
    it.event(p("b", 10));
    assert_eq!(it.held(), (Some(("b", 10)), false));
}

#[test]
fn absence_of_one_object_says_nothing_of_its_successor() {
    let mut it = Fixture::new();
    it.event(p("a", 5));
    let ticket = it.ticket();
    it.event(p("b", 9));
    it.reply_to(&ticket, None).unwrap();
    assert_eq!(it.held(), (Some(("b", 9)), false));
}

#[test]
fn list_undoes_a_reply_only_if_it_is_as_new_or_was_requested_later() {
    for (requested_again, version, stays) in
        [(false, 9, true), (false, 11, false), (true, 9, false)]
    {
        let mut it = Fixture::new();
        it.0.list_requested("", false);
        it.reply(Some(p("a", 10)));
        if requested_again {
            it.0.list_requested("", false);
        }
        it.0.listed("", vec![], version);
        assert_eq!(it.held(), (stays.then_some(("a", 10)), stays));
    }
}

#[test]
fn reply_older_than_what_was_known_before_its_request_reveals_a_restore() {
    let mut it = Fixture::new();
    it.0.bookmark("", 100);
    let created = it.0.reply(
        &it.ticket(),
        Some(p("a", 7)),
        Source::Creation,
        Instant::now(),
    );
    assert_eq!(created, Err(Rejected::VersionWentBack));
    it.event(p("a", 101));
    let read = it.reply_to(&it.ticket(), Some(p("a", 7)));
    assert_eq!(read, Err(Rejected::VersionWentBack));
}

#[test]
fn reset_replaces_everything_and_takes_no_reply_that_overlaps_it() {
    let mut it = Fixture::new();
    it.0.bookmark("", 100);
    it.reply(Some(p("a", 110)));
    let before = it.ticket();
    it.0.list_requested("", true);
    let during = it.reply_to(&before, Some(p("a", 111)));
    it.0.listed("", vec![p("b", 3)], 4);
    let after = it.reply_to(&before, Some(p("a", 112)));
    assert_eq!([during, after], [const { Err(Rejected::OverlapsReset) }; 2]);
    assert_eq!(it.held(), (Some(("b", 3)), false));
    it.reply(Some(p("b", 5)));
    assert_eq!(it.held(), (Some(("b", 5)), true));
}

#[test]
fn one_list_replaces_an_object_of_the_same_version_when_versions_are_in_doubt() {
    let mut it = Fixture::new();
    let mut list = |colour: &str, doubt: bool| {
        if doubt {
            it.0.doubt_versions("");
        }
        let listed = pod("p", 5, |pod| {
            pod["metadata"]["labels"]["colour"] = colour.into()
        });
        it.0.list_requested("", false);
        it.0.listed("", vec![listed], 9);
        let held = it.0.get(&Key::new("ns", "p")).unwrap().meta();
        held.labels()["colour"].clone()
    };
    assert_eq!(list("red", false), "red");
    assert_eq!(list("green", true), "green");
    assert_eq!(list("blue", false), "green");
}

#[test]
fn only_orphans_that_could_match_are_visited_and_all_is_freed_with_them() {
    let mut it = Fixture::new();
    (1..100).for_each(|n| it.event(orphan(&format!("other-{n}"), "other", n)));
    it.event(orphan("wanted", "web", 100));
    it.event(p("a", 101));
    let visited = |selector: &str| {
        let namespace = "ns".into();
        let selector = selector.parse().unwrap();
        it.0.orphans(&namespace, &selector).count()
    };
    assert_eq!(visited("shared=yes,app in (web,x)"), 1);
    assert_eq!(visited("app!=x"), 100);
    it.event(orphan("wanted", "other", 102));
    it.0.listed("", vec![], 103);
    assert!(it.0.is_empty());
}

#[test]
fn each_namespace_is_listed_and_watched_by_itself() {
    let mut it = Fixture(Store::new(vec!["other".into(), "ns".into()]));
    assert!(it.0.covers("ns") && !it.0.covers("third"));
    it.0.bookmark("other", 100);
    it.reply(Some(p("a", 7)));
    it.0.list_requested("other", true);
    assert!(it.0.is_resetting("other") && !it.0.is_resetting("") && !it.0.is_resetting("ns"));
    it.0.listed("other", vec![], 101);
    assert_eq!(it.held(), (Some(("a", 7)), true));
}

#[test]
fn reply_that_shows_an_object_outside_the_filter_removes_only_older_versions() {
    let hidden = |version| {
        let mut meta = p("a", version).meta().clone();
        meta.hidden = true;
        Entry::new(meta, &crate::api::object::Encoded::Json("{}"))
    };
    let mut it = Fixture::new();
    it.event(p("a", 5));
    it.reply(Some(hidden(7)));
    it.event(p("a", 6));
    assert_eq!(it.held(), (None, true));
    let ticket = it.ticket();
    it.event(p("a", 9));
    it.reply_to(&ticket, Some(hidden(8))).unwrap();
    assert_eq!(it.held(), (Some(("a", 9)), false));
}
