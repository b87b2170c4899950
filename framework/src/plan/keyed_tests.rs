//! The planner with keys. Each word has the children of one key, from key 0 on, and `-` stands for
//! none. The [fixtures](super::fixtures) say what each letter stands for.

use std::sync::Arc;

use super::{
    Body, Goal, KeySet, Keyed, Outcome, Progress, Replica, Shape, Snapshot, Step, StoredShares,
    WANTED,
    fixtures::{LETTERS, OLD, goal_of, next_step, replica, rollout},
};
use crate::{PodView, api::strategy::Mode, fixtures::child};

fn snapshot(children: &str) -> Snapshot<PodView> {
    let keyed = children.split(' ').enumerate();
    let each = keyed.flat_map(|(key, word)| word.chars().enumerate().map(move |it| (key, it)));
    let each = each.filter(|(_, (_, letter))| *letter != '-');
    Snapshot::new(each.map(|(key, (n, letter))| Replica {
        key: Some(key.to_string().into()),
        ..replica(&format!("{key}{letter}{n}"), letter)
    }))
}

/// Three keys. `options` are words, and without any, one key may be unavailable and none may surge.
fn goal(options: &str) -> Goal {
    let has = |option: &str| options.split(' ').any(|it| it == option);
    let modes = [
        ("partition", Mode::Rolling { partition: 2 }),
        ("recreate", Mode::Recreate),
        ("on-delete", Mode::OnDelete),
        ("paused", Mode::Paused),
    ];
    let mode = modes.into_iter().find(|(name, _)| has(name));
    let max_unavailable = if has("recreate") {
        3
    } else {
        usize::from(!has("surge")) + usize::from(has("two"))
    };
    let mode = mode.map_or(Mode::Rolling { partition: 0 }, |it| it.1);
    let mut rollout = rollout(mode, has("surge").into(), max_unavailable);
    rollout.count_leaving = has("count-leaving");
    let keyed = Keyed {
        wanted: KeySet::from_iter(["0", "1", "2"].map(Into::into)).into(),
        tolerated: has("tolerate-3").then(|| "3".into()).into_iter().collect(),
        ordered: has("ordered"),
        fixes_names: !has("daemon") && !has("surge"),
        ranked: has("ranked"),
        spares_unwanted: false,
        has_groups: false,
    };
    goal_of(Shape::Keyed(keyed), rollout)
}

fn first_step(options: &str, seen: &mut Snapshot<PodView>) -> String {
    let mut progress = Progress::default();
    progress.record_allowance(WANTED, 100);
    (0..5).for_each(|_| progress.record_creates(WANTED, 0, false));
    let (verb, words): (_, Vec<String>) = match next_step(&goal(options), seen, &progress) {
        Step::Remove(victims) => {
            let names = victims.iter().map(|it| it.child().name()[..2].into());
            ("remove", names.collect())
        }
        Step::Rank(request) => {
            let names = request.candidates.iter().map(|it| it.name()[..2].into());
            ("rank", names.collect())
        }
        Step::CancelRemoval(children) => ("cancel", vec![children[0].name()[..2].into()]),
        Step::Create(batch) => {
            let letter = |body| match body {
                Body::Of(revision) => LETTERS[revision],
                Body::AsLastSent => "=",
            };
            let each = batch.replicas.iter();
            let each = each.map(|it| format!("{}{}", it.key().unwrap(), letter(it.body)));
            ("create", each.collect())
        }
        _ => ("wait", Vec::new()),
    };
    format!("{verb} {}", words.join(" ")).trim().into()
}

#[test]
fn each_state_of_the_keys_gets_the_step_that_the_limits_allow() {
    for (options, children, step) in [
        ("", "- - -", "create 0n 1n 2n"),
        ("", "N t -", "create 2n"),
        ("", "N f N", "remove 1f"),
        ("", "N NN N", "remove 1N"),
        ("", "N nN N", "remove 1n"),
        ("", "n N N N N", "remove 4N 3N"),
        ("", "O O O", "remove 2O"),
        ("", "O O n", "wait"),
        ("", "o O n", "wait"),
        ("", "o o o", "remove 2o"),
        ("", "b o O", "remove 0b"),
        ("", "n O b", "remove 2b"),
        ("", "b O n", "wait"),
        ("daemon", "b O n", "remove 0b"),
        ("daemon", "o l n", "wait"),
        ("daemon", "l l t", "remove 1l 0l"),
        ("daemon", "l N n", "remove 0l"),
        ("daemon", "u u n", "wait"),
        ("", "o l n", "wait"),
        ("", "O O P", "remove 1O"),
        ("", "O On N", "remove 1n"),
        ("", "r r r", "wait"),
        ("surge", "O O rn", "wait"),
        ("surge", "O O XN", "wait"),
        ("recreate", "r r r", "remove 2r 1r 0r"),
        ("ordered", "o o n", "wait"),
        ("ordered", "o O O", "wait"),
        ("ordered", "l O O", "remove 0l"),
        ("ordered", "b - -", "remove 0b"),
        ("ordered", "l O n", "wait"),
        ("ordered two", "O N -", "create 2n"),
        ("ordered two", "n O O", "wait"),
        ("ordered two", "O O O", "remove 2O 1O"),
        ("ranked", "O O N", "rank 0O 1O"),
        ("ordered", "- - -", "create 0n"),
        ("ordered", "N n -", "wait"),
        ("ordered", "N N N N N", "remove 4N"),
        ("ordered", "N N N N t", "wait"),
        ("ordered", "N N N t o", "wait"),
        ("ordered", "N n N N", "wait"),
        ("ordered", "O O O t", "wait"),
        ("ordered", "O O O O P", "remove 2O"),
        ("ordered", "O O o", "remove 2o"),
        ("surge", "O O O", "create 2n"),
        ("surge", "O O On", "wait"),
        ("surge", "O O ON", "remove 2O"),
        ("surge", "O O Oo", "remove 2o"),
        ("surge", "O O bo", "remove 2b"),
        ("surge", "O O ob", "remove 2b"),
        ("surge", "o O O", "create 0n"),
        ("surge", "o o on", "wait"),
        ("surge", "O O tN", "create 1n"),
        ("surge count-leaving", "O O tN", "wait"),
        ("surge", "O O PN", "remove 2N"),
        ("surge", "N N t", "create 2n"),
        ("partition", "- O -", "create 0o 2n"),
        ("partition", "o O N", "wait"),
        ("recreate", "O O -", "remove 1O 0O"),
        ("recreate", "t - -", "wait"),
        ("on-delete", "o O -", "create 2n"),
        ("tolerate-3", "N N N N", "wait"),
        ("tolerate-3", "O O O n", "wait"),
        ("tolerate-3", "O O O N", "remove 2O"),
        ("tolerate-3", "N N n O", "wait"),
        ("tolerate-3", "N N N O", "remove 3O"),
    ] {
        let taken = first_step(options, &mut snapshot(children));
        assert_eq!(taken, step, "{children} with {options:?}");
    }
}

#[test]
fn unconfirmed_removal_makes_its_key_unavailable() {
    for (children, at_risk, step) in [("O O O", "1O0", "remove 1O"), ("O O N", "2N0", "cancel 2N")]
    {
        let mut seen = snapshot(children);
        seen.unconfirmed_deletes.insert(at_risk.into(), "rule");
        assert_eq!(first_step("ordered", &mut seen), step);
    }
}

#[test]
fn unconfirmed_create_holds_its_share_of_the_surge_and_is_sent_again() {
    for (children, step) in [
        ("O O O", "create 0n"),
        ("N O O", "create 0n"),
        ("N N N", "wait"),
    ] {
        let mut seen = snapshot(children);
        seen.keys.unconfirmed.insert("0".into());
        assert_eq!(first_step("surge", &mut seen), step, "{children}");
    }
}

#[test]
fn unconfirmed_create_of_an_unwanted_key_is_repeated_only_if_it_holds_up_the_rollout() {
    for (options, children, step) in [
        ("surge tolerate-3", "O O O O", "create 3="),
        ("surge tolerate-3", "N N O N", "create 3="),
        ("surge", "O O O P", "create 3="),
        ("surge", "O O O O", "remove 3O"),
        ("surge tolerate-3", "N N N N", "wait"),
        ("surge tolerate-3", "O O O", "create 2n"),
    ] {
        let mut seen = snapshot(children);
        seen.keys.unconfirmed.insert("3".into());
        assert_eq!(
            first_step(options, &mut seen),
            step,
            "{options}: {children}"
        );
    }
}

#[test]
fn key_whose_duplicate_cannot_be_removed_gets_no_third_child() {
    let mut seen = snapshot("N N Oo");
    let mut progress = Progress::default();
    let duplicate = child("2o1", 1);
    progress.record_removal(duplicate.child().unwrap(), Outcome::Failed, &seen);
    let mut goal = goal("surge");
    goal.rollout.limits.max_surge = 2;
    assert!(matches!(
        next_step(&goal, &mut seen, &progress),
        Step::Done(_)
    ));
}

#[test]
fn key_that_keeps_failing_holds_up_no_other() {
    let mut seen = snapshot("- f -");
    seen.keys.failed.push("0".into());
    seen.keys.paused.insert("1".into());
    assert_eq!(first_step("", &mut seen), "create 2n 0n");
}

#[test]
fn key_that_loses_its_child_does_not_wait_behind_keys_that_fail() {
    let mut seen = snapshot("- - -");
    seen.keys.behind_a_failure = Arc::new(["0", "1"].map(Into::into).into());
    assert_eq!(first_step("", &mut seen), "create 2n 0n 1n");
    seen.keys.back_off_together = true;
    assert_eq!(first_step("", &mut seen), "create 2n");
}

#[test]
fn key_comes_back_in_its_own_revision_until_the_rollout_reaches_it() {
    for (options, before, children, step) in [
        ("", "O O n", "- O n", "create 0o"),
        ("", "O O n", "O - -", "create 1o 2n"),
        ("ordered", "O O n", "- O n", "create 0o"),
        ("ordered", "O O n", "l O -", "wait"),
        ("ordered", "O o -", "l O -", "remove 0l"),
        ("", "O O n", "O - N", "create 1n"),
        ("", "O O N", "O - n", "create 1n"),
        ("paused", "O O N", "O - N", "create 1o"),
        ("surge", "O O On", "O O n", "create 2o"),
        ("surge", "O O ON", "O O n", "create 1n"),
        ("surge", "O O On", "O O b", "remove 2b"),
    ] {
        let mut earlier = snapshot(before);
        let mut seen = snapshot(children);
        earlier.stored.made_for = OLD;
        first_step(options, &mut earlier);
        seen.stored = earlier.stored;
        assert_eq!(first_step(options, &mut seen), step, "{before}, {children}");
    }
}

#[test]
fn key_that_is_given_up_holds_its_place_on_trial_while_its_child_stays() {
    let mut earlier = snapshot("O O O");
    earlier.stored.made_for = OLD;
    assert_eq!(first_step("", &mut earlier), "remove 2O");
    let mut seen = snapshot("- O O O");
    seen.stored = earlier.stored;
    assert_eq!(first_step("", &mut seen), "remove 3O");
    let given_up = ["0", "1", "2"]
        .into_iter()
        .filter(|key| seen.stored.shares.revision_of(key).is_none());
    assert_eq!(given_up.count(), 1);
}

#[test]
fn only_keys_that_had_no_child_yet_count_as_new_when_a_rollout_begins() {
    for (before, step) in [("N N N", "create 1o 2n"), ("N - -", "create 1n 2n")] {
        let mut earlier = snapshot(before);
        let mut seen = snapshot("O - -");
        first_step("", &mut earlier);
        seen.stored = StoredShares {
            made_for: OLD,
            ..earlier.stored
        };
        assert_eq!(first_step("", &mut seen), step, "{before}");
    }
}

#[test]
fn key_keeps_its_revision_while_its_child_has_an_altered_label() {
    let mut shares = StoredShares {
        made_for: OLD,
        ..StoredShares::default()
    };
    for (children, step) in [("O O n", "wait"), ("O u n", "wait"), ("O - n", "create 1o")] {
        let mut seen = snapshot(children);
        seen.stored = shares;
        assert_eq!(first_step("", &mut seen), step, "{children}");
        shares = seen.stored;
    }
}

#[test]
fn key_whose_old_revision_is_refused_gets_the_wanted_one() {
    for (options, before, children, step) in [
        ("ordered", "O O O", "- O O", "create 0n"),
        ("ordered", "O O n", "- O n", "create 0o"),
        ("surge", "O N N", "- N N", "create 0n"),
    ] {
        let mut earlier = snapshot(before);
        let mut seen = snapshot(children);
        earlier.stored.made_for = OLD;
        first_step(options, &mut earlier);
        seen.stored = earlier.stored;
        seen.keys.refused.insert("0".into());
        assert_eq!(first_step(options, &mut seen), step, "{before}, {children}");
    }
}
