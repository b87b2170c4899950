//! The planner against a fake executor, whose ranker goes by name.

use super::{
    Allowed, Goal, Identity,
    Outcome::{self, *},
    Progress, Replica, Role, Rollout, Shape, Snapshot, Step,
    fixtures::goal_of,
    plan, standing,
};
use crate::{
    PodView,
    api::object::Entry,
    fixtures::{child, pod},
    ranker::Victim,
};

const DRAINING: Role = Role::Draining {
    rule: "rule",
    due: true,
    last_asked: None,
};

fn replica(entry: Entry<PodView>, role: Role) -> Replica<PodView> {
    let traits = Default::default();
    Replica {
        group: None,
        entry,
        role,
        traits,
        key: None,
        is_finished: false,
    }
}

struct Call {
    goal: Goal,
    seen: Snapshot<PodView>,
    progress: Progress<PodView>,
    undeletable: Option<&'static str>,
}

impl Call {
    /// One candidate for each letter of `names`.
    fn new(names: &str, replicas: usize) -> Self {
        Self::of(names.chars().map(String::from), replicas)
    }

    fn of(names: impl Iterator<Item = String>, replicas: usize) -> Self {
        Self {
            goal: goal_of(Shape::Pool(replicas), Rollout::of_one_revision()),
            seen: Snapshot::new(names.map(|name| replica(child(&name, 1), Role::Candidate))),
            progress: Progress::default(),
            undeletable: None,
        }
    }

    fn set_role(&mut self, name: &str, role: Role) {
        self.seen
            .set(&name.into(), Some(replica(child(name, 2), role)));
    }

    /// Gives the child a label that it did not have before.
    fn relabel(&mut self, name: &str, value: usize) {
        let changed = pod(name, 2, |it| {
            it["metadata"]["labels"]["n"] = value.to_string().into()
        });
        self.seen
            .set(&name.into(), Some(replica(changed, Role::Candidate)));
    }

    /// Plays one step, in which every create succeeds and every removal has this outcome.
    fn step(&mut self, outcome: Outcome) -> String {
        match plan(&self.goal, &self.seen, &self.progress) {
            Step::Rank(request) => {
                let first = request.candidates.iter().take(request.count);
                let victims = first.map(|it| Victim::new(it, "name")).collect();
                self.progress.record_ranking(victims, &self.seen);
                format!("rank {}", request.count)
            }
            Step::Remove(victims) => {
                let names: Vec<_> = victims
                    .iter()
                    .map(|it| it.child().name().to_owned())
                    .collect();
                for victim in victims.iter().map(Victim::child) {
                    let outcome = if self.undeletable == Some(victim.name()) {
                        Failed
                    } else {
                        outcome
                    };
                    self.progress.record_removal(victim, outcome, &self.seen);
                    if outcome == Gone {
                        self.seen.set(&victim.name().into(), None);
                    }
                }
                format!("remove {}", names.concat())
            }
            Step::Update(_) => panic!("a pool of one revision has nothing to update"),
            Step::CheckBeforeCreating { revision, missing } => {
                self.progress.record_allowance(revision, missing);
                "check".into()
            }
            Step::Create(batch) => {
                let mut reserved = String::new();
                let mut new = 0;
                for replica in &batch.replicas {
                    match &replica.identity {
                        Identity::Reserved(_) => reserved += &self.seen.reserved_names.remove(0),
                        _ => new += 1,
                    }
                    self.set_role(&format!("new-{}", self.seen.active()), Role::Candidate);
                }
                self.progress
                    .record_creates(batch.revision, batch.replicas.len(), false);
                format!("create {reserved}+{new}")
            }
            Step::CancelRemoval(spared) => {
                self.progress.record_cancellation(&spared[0]);
                format!("cancel {}", spared[0].name())
            }
            Step::Record(_) => panic!("only a rollout has shares"),
            Step::Requeue => "requeue".into(),
            Step::GiveWay => "give way".into(),
            Step::GiveUp => "give up".into(),
            Step::Done(_) => "done".into(),
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Vec<String> {
        let mut steps = vec![self.step(outcome)];
        while !["requeue", "give way", "give up", "done"].contains(&&*steps[steps.len() - 1]) {
            steps.push(self.step(outcome));
        }
        steps
    }
}

#[test]
fn creation_starts_slowly_and_uses_reserved_names_first() {
    let mut call = Call::new("a", 7);
    call.seen.reserved_names = vec!["x".into(), "y".into()];
    let steps = ["check", "create x+0", "create y+1", "create +3", "done"];
    assert_eq!(call.finish(Gone), steps);
}

#[test]
fn child_that_vanishes_during_creation_is_left_to_the_next_pass() {
    let mut call = Call::new("a", 2);
    call.step(Gone);
    call.seen.set(&"a".into(), None);
    assert_eq!(call.finish(Gone), ["create +1", "done"]);
}

#[test]
fn victim_goes_only_while_there_is_still_a_surplus() {
    let mut call = Call::new("abcd", 2);
    assert_eq!(call.step(Gone), "rank 2");
    call.seen.set(&"d".into(), None);
    assert_eq!(call.finish(Gone), ["remove a", "done"]);
}

#[test]
fn unconfirmed_delete_comes_before_any_ranking() {
    let mut call = Call::new("abc", 2);
    call.seen.unconfirmed_deletes.insert("c".into(), "rule");
    assert_eq!(call.finish(Gone), ["remove c", "done"]);
}

#[test]
fn no_child_goes_in_place_of_a_victim_whose_removal_failed() {
    assert_eq!(
        Call::new("abc", 2).finish(Failed),
        ["rank 1", "remove a", "done"]
    );
}

#[test]
fn victim_that_becomes_protected_is_replaced_only_by_a_new_ranking() {
    let mut call = Call::new("abcd", 2);
    call.step(Gone);
    call.set_role("a", Role::NotRemovable);
    assert_eq!(
        call.finish(Gone),
        ["remove b", "rank 1", "remove c", "done"]
    );
}

#[test]
fn victim_that_keeps_changing_is_ranked_once_more_and_then_removed() {
    let mut call = Call::new("ab", 1);
    for (round, expected) in ["rank 1", "rank 1", "remove a", "done"].iter().enumerate() {
        assert_eq!(call.step(Gone), *expected);
        if round < 2 {
            call.relabel("a", round);
        }
    }
}

#[test]
fn endless_conflicts_end_the_call() {
    let steps = Call::new("ab", 1).finish(Changed);
    let count = |step| steps.iter().filter(|it| *it == step).count();
    assert_eq!(
        [count("rank 1"), count("remove a"), count("give up")],
        [4, 36, 1]
    );
}

#[test]
fn draining_victim_is_asked_once_although_it_is_wanted_again() {
    let mut call = Call::new("ab", 2);
    call.set_role("a", DRAINING);
    assert_eq!(
        call.finish(Draining),
        ["remove a", "check", "create +1", "done"]
    );
    assert_eq!(call.progress.draining_count(&call.seen), 1);
}

#[test]
fn refusals_are_bounded_for_each_pass_and_need_few_rankings() {
    let mut call = Call::of((0..600).map(|n| n.to_string()), 599);
    let steps = call.finish(Refused);
    let count = |step| steps.iter().filter(|it| it.starts_with(step)).count();
    assert_eq!(
        [count("rank"), count("remove"), count("requeue")],
        [9, 500, 1]
    );

    let mut call = Call::new("abc", 1);
    assert_eq!(call.finish(Refused).last().unwrap(), "done");
    assert_eq!(
        standing(&call.goal, &call.seen, &call.progress).shortfall,
        2
    );
}

#[test]
fn child_that_cannot_be_deleted_does_not_hold_up_the_other_victims() {
    let mut call = Call::new("abcd", 1);
    call.seen.unconfirmed_deletes.insert("a".into(), "rule");
    call.undeletable = Some("a");
    assert_eq!(
        call.finish(Gone),
        ["remove a", "rank 2", "remove bc", "done"]
    );
}

#[test]
fn whole_batch_of_failures_ends_the_removals() {
    let steps = Call::of((0..100).map(|n| n.to_string()), 0).finish(Failed);
    assert_eq!((steps.len(), &*steps[2]), (3, "done"));
}

#[test]
fn no_child_goes_in_place_of_one_that_refuses_while_its_delete_may_still_commit() {
    let mut call = Call::new("ab", 1);
    call.seen.unconfirmed_deletes.insert("a".into(), "rule");
    assert_eq!(call.finish(Refused), ["remove a", "done"]);
    call.progress = Progress::default();
    call.set_role("a", Role::NotRemovable);
    assert_eq!(call.finish(Gone), ["cancel a", "done"]);
}

#[test]
fn too_many_draining_victims_take_turns_and_cause_no_immediate_requeue() {
    for (outcome, asked) in [(Draining, 500), (Paused, 600)] {
        let mut call = Call::new("", 0);
        let last_asked = Some(tokio::time::Instant::now());
        for n in 0..599 {
            call.set_role(
                &n.to_string(),
                Role::Draining {
                    rule: "rule",
                    due: true,
                    last_asked,
                },
            );
        }
        call.set_role("never-asked", DRAINING);
        let steps = call.finish(outcome);
        assert!(steps[0].starts_with("remove never-asked") && steps.ends_with(&["done".into()]));
        assert_eq!(call.progress.removal.outcomes.len(), asked);
    }
}

#[test]
fn call_gives_way_once_its_turn_is_over() {
    let mut call = Call::new("", 9);
    call.seen.turn.length = 3;
    assert_eq!(
        call.finish(Gone),
        ["check", "create +1", "create +2", "give way"]
    );

    let mut call = Call::new("ab", 1);
    call.seen.turn.holds_back_removals = true;
    assert_eq!(call.finish(Gone), ["requeue"]);
}

#[test]
fn deleted_owner_only_shrinks_and_not_even_that_if_its_children_are_to_be_orphaned() {
    for (allowed, wanted, steps) in [
        (Allowed::Removals, 0, &["rank 1", "remove a", "done"][..]),
        (Allowed::Removals, 2, &["done"]),
        (Allowed::Nothing, 0, &["done"]),
    ] {
        let mut call = Call::new("a", wanted);
        call.goal.allowed = allowed;
        assert_eq!(call.finish(Gone), steps);
        let standing = standing(&call.goal, &call.seen, &call.progress);
        assert_eq!(standing.is_reached, steps.len() > 1);
    }
}
