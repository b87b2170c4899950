//! The arithmetic of a pool's rollout. The [fixtures](super::fixtures) say what each letter stands for.

use super::{
    Goal, Progress, Role, Shape, Snapshot, Step, WANTED,
    fixtures::{LETTERS, OLD, goal_of, next_step, replica, rollout},
    needs::Missing,
    plan,
    planner::needs,
};
use crate::{PodView, api::strategy::Mode};

const ROLLING: Mode = Mode::Rolling { partition: 0 };

fn snapshot(children: &str) -> Snapshot<PodView> {
    let letters = children.chars().enumerate();
    Snapshot::new(letters.map(|(n, letter)| replica(&format!("{letter}{n}"), letter)))
}

/// With a surge of 1 and no unavailability, or no surge and no budget where the mode has neither.
fn goal(replicas: usize, mode: Mode) -> Goal {
    let rollout = match mode {
        Mode::Recreate | Mode::OnDelete => rollout(mode, 0, replicas),
        _ => rollout(mode, 1, 0),
    };
    goal_of(Shape::Pool(replicas), rollout)
}

fn first_step(goal: &Goal, seen: &mut Snapshot<PodView>) -> String {
    describe(goal, seen, &Progress::default())
}

fn describe(goal: &Goal, seen: &mut Snapshot<PodView>, progress: &Progress<PodView>) -> String {
    match next_step(goal, seen, progress) {
        Step::Rank(request) => {
            let letters = request.candidates.iter().map(|it| &it.name()[..1]);
            format!(
                "remove {} of {}",
                request.count,
                letters.collect::<String>()
            )
        }
        Step::Remove(victims) => format!("resend {}", victims[0].child().name()),
        Step::Update(victims) => format!("update {}", victims[0].child().name()),
        Step::CancelRemoval(children) => format!("cancel {}", children[0].name()),
        Step::CheckBeforeCreating { .. } => {
            let needs = needs(goal, seen, progress);
            let letters = needs.missing().into_iter().map(|missing| match missing {
                Missing::Any(revision, count) => LETTERS[revision].repeat(count),
                Missing::Keyed(_) => panic!("a pool has no keys"),
            });
            format!("create {}", letters.collect::<String>())
        }
        _ => "done".into(),
    }
}

/// The `children`, with the shares that were stored for those `before`.
fn after(goal: &Goal, before: &str, children: &str) -> Snapshot<PodView> {
    let mut earlier = snapshot(before);
    let mut seen = snapshot(children);
    first_step(goal, &mut earlier);
    seen.stored = earlier.stored;
    seen
}

#[test]
fn each_mode_takes_the_step_that_its_limits_allow() {
    let partition = |partition| Mode::Rolling { partition };
    for (mode, replicas, children, step) in [
        (ROLLING, 3, "OOO", "create n"),
        (ROLLING, 3, "OOOn", "done"),
        (ROLLING, 3, "OOON", "remove 1 of OOO"),
        (ROLLING, 3, "OOon", "done"),
        (ROLLING, 3, "ooon", "done"),
        (ROLLING, 3, "OOoN", "remove 1 of o"),
        (ROLLING, 3, "OOob", "remove 1 of b"),
        (ROLLING, 3, "OolN", "remove 1 of l"),
        (ROLLING, 3, "uuun", "done"),
        (ROLLING, 3, "O", "create oon"),
        (ROLLING, 3, "U", "create nnn"),
        (ROLLING, 3, "OOtN", "create n"),
        (ROLLING, 3, "PPN", "done"),
        (ROLLING, 3, "PNNN", "remove 1 of NNN"),
        (ROLLING, 2, "NNn", "remove 1 of n"),
        (ROLLING, 2, "OOnn", "remove 1 of nn"),
        (ROLLING, 3, "rrr", "create n"),
        (ROLLING, 3, "rrrn", "done"),
        (ROLLING, 3, "rrrN", "remove 1 of rrr"),
        (ROLLING, 3, "XNNN", "done"),
        (ROLLING, 3, "XXNNN", "remove 1 of NNN"),
        (Mode::Recreate, 3, "rrr", "remove 3 of rrr"),
        (Mode::Paused, 0, "ON", "remove 1 of O"),
        (Mode::Paused, 2, "ooooNNN", "remove 4 of oooo"),
        (partition(2), 3, "OON", "done"),
        (partition(2), 3, "N", "create oo"),
        (partition(2), 3, "NNN", "done"),
        (partition(2), 3, "OOBN", "remove 1 of B"),
        (partition(2), 3, "UUN", "done"),
        (partition(9), 3, "OOO", "done"),
        (Mode::Recreate, 3, "OOO", "remove 3 of OOO"),
        (Mode::Recreate, 3, "t", "done"),
        (Mode::Recreate, 3, "P", "create nn"),
        (Mode::OnDelete, 3, "OOo", "done"),
        (Mode::OnDelete, 3, "OO", "create n"),
        (Mode::OnDelete, 2, "ONN", "remove 1 of O"),
        (Mode::Paused, 3, "OOON", "done"),
        (Mode::Paused, 3, "ON", "create o"),
        (Mode::Paused, 2, "OONN", "remove 1 of NN"),
        (Mode::Paused, 3, "NN", "create n"),
    ] {
        let taken = first_step(&goal(replicas, mode), &mut snapshot(children));
        assert_eq!(taken, step, "{children} for {replicas}");
    }
}

#[test]
fn scale_down_keeps_enough_ready_children_beside_a_protected_unready_one() {
    let mut seen = snapshot("");
    for (name, role, ready) in [
        ("a", Role::NotRemovable, false),
        ("b", Role::Candidate, true),
        ("c", Role::Candidate, true),
    ] {
        let mut child = replica(name, 'n');
        (child.role, child.traits.ready) = (role, ready);
        seen.set(&name.into(), Some(child));
    }
    assert_eq!(first_step(&goal(2, ROLLING), &mut seen), "done");
    assert_eq!(first_step(&goal(1, ROLLING), &mut seen), "remove 1 of bc");
}

#[test]
fn terminating_child_takes_a_surge_slot_on_request() {
    let mut goal = goal(3, ROLLING);
    goal.rollout.count_leaving = true;
    assert_eq!(first_step(&goal, &mut snapshot("OOtN")), "done");
}

#[test]
fn unconfirmed_removal_spends_budget_and_is_resent_or_cancelled() {
    for (children, at_risk, step) in [("OOON", "O1", "resend O1"), ("OOON", "N3", "cancel N3")] {
        let mut seen = snapshot(children);
        seen.unconfirmed_deletes.insert(at_risk.into(), "rule");
        assert_eq!(first_step(&goal(3, ROLLING), &mut seen), step);
    }
}

#[test]
fn lost_child_comes_back_in_its_own_revision_unless_that_has_given_it_up() {
    let goal = goal(3, ROLLING);
    for (before, children, step) in [
        ("OOOn", "OOn", "create o"),
        ("OOOn", "n", "create ooo"),
        ("OOOn", "OOO", "create n"),
        ("OOON", "OOn", "create n"),
    ] {
        let mut seen = after(&goal, before, children);
        assert_eq!(first_step(&goal, &mut seen), step, "{before}, {children}");
    }
}

#[test]
fn scaling_in_mid_rollout_is_proportional() {
    let mut seen = after(&goal(4, ROLLING), "OOOOn", "OOOOn");
    assert_eq!(first_step(&goal(12, ROLLING), &mut seen), "create oooooonn");
}

#[test]
fn empty_place_is_filled_and_a_hopeless_child_is_given_up_for_it() {
    let goal = goal(3, ROLLING);
    let mut progress = Progress::default();
    assert_eq!(
        first_step(&goal, &mut after(&goal, "OOln", "OlN")),
        "create o"
    );
    assert_eq!(
        first_step(&goal, &mut after(&goal, "OOln", "OolN")),
        "remove 1 of l"
    );
    progress.record_allowance(OLD, 0);
    assert_eq!(
        describe(&goal, &mut after(&goal, "OOln", "OlN"), &progress),
        "create n"
    );
}

#[test]
fn share_is_lowered_before_a_child_is_removed() {
    let goal = goal(3, ROLLING);
    let mut progress = Progress::default();
    let mut seen = after(&goal, "OOOn", "OOON");
    assert!(matches!(plan(&goal, &seen, &progress), Step::Record(_)));
    progress.record_failed_storing();
    assert_eq!(describe(&goal, &mut seen, &progress), "done");
}

#[test]
fn pause_in_the_middle_of_a_recreate_lets_no_two_revisions_run_together() {
    let recreate = goal(3, Mode::Recreate);
    let mut paused = goal(3, Mode::Recreate);
    paused.rollout.mode = Mode::Paused;
    for (children, step) in [("Ott", "remove 1 of O"), ("t", "done"), ("", "create nnn")] {
        let mut seen = after(&recreate, "OOO", children);
        assert_eq!(first_step(&paused, &mut seen), step, "{children}");
    }
}

#[test]
fn other_revisions_go_during_a_pause_once_the_specs_has_all_the_replicas() {
    let mut paused = goal(2, Mode::Paused);
    assert_eq!(first_step(&paused, &mut snapshot("OOn")), "done");
    assert_eq!(first_step(&paused, &mut snapshot("ONN")), "remove 1 of O");
    paused.rollout.of_the_spec = Some(OLD);
    assert_eq!(first_step(&paused, &mut snapshot("OOn")), "remove 1 of n");
    assert_eq!(first_step(&paused, &mut snapshot("Oon")), "done");
}

#[test]
fn rollback_restores_a_working_child_until_the_wanted_revision_is_seen_to_work() {
    let mut goal = goal(3, ROLLING);
    goal.rollout.current = Some(WANTED);
    for (children, step) in [("BBn", "create b"), ("BBN", "create n")] {
        let mut seen = after(&goal, "BBBn", children);
        assert_eq!(first_step(&goal, &mut seen), step, "{children}");
    }
}
