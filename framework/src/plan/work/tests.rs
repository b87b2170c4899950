//! The ledger, pass by pass.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;

use super::{Demand, Failures, Ledger, Run, Terms};
use crate::api::{
    object::State,
    work::{Completions, OnFailure, WorkStatus},
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn run(number: u32, state: State) -> Run {
    Run {
        uid: number.to_string().into(),
        index: Some(number),
        state,
        is_deleting: state == State::Draining,
        has_finalizer: true,
        is_withdrawn: false,
        restarts: 0,
        earlier_failures: Failures::default(),
        ended_at: at(100),
        on_failure: OnFailure::Count,
    }
}

fn terms(completions: Completions, parallelism: usize) -> Terms {
    Terms {
        completions,
        parallelism,
        ..Terms::default()
    }
}

/// One pass in which every release succeeds. Returns its demand.
fn pass(terms: &Terms, status: &mut WorkStatus, runs: &mut Vec<Run>, second: i64) -> Demand {
    let ledger = Ledger::new(terms, status, runs, at(second));
    let demand = ledger.demand(std::iter::empty());
    let released = ledger.to_release.clone();
    let kept = runs.iter().filter(|run| !released.contains(&run.uid));
    let with_finalizer: HashSet<_> = kept.map(|run| &*run.uid).collect();
    *status = ledger.close(
        &with_finalizer,
        runs.iter().filter(|run| !run.state.has_ended()).count(),
    );
    runs.retain(|run| !released.contains(&run.uid));
    demand
}

#[test]
fn more_results_than_a_status_holds_are_each_counted_once() {
    let terms = terms(Completions::Count(1200), 1200);
    let mut status = WorkStatus::default();
    let mut runs = Vec::from_iter((0..1200).map(|number| run(number, State::Succeeded)));
    while status.ending().is_none() {
        assert!(matches!(
            pass(&terms, &mut status, &mut runs, 100),
            Demand::Wait | Demand::AtMost(0)
        ));
        assert!(status.uncounted.succeeded.len() <= 500);
    }
    assert_eq!((status.succeeded, runs.len()), (1200, 0));
}

#[test]
fn child_that_was_recorded_as_failed_while_it_terminated_does_not_succeed_too() {
    let terms = terms(Completions::Indexed(1), 1);
    let mut status = WorkStatus::default();
    let mut runs = vec![run(0, State::Draining)];
    pass(&terms, &mut status, &mut runs, 100);
    runs[0].state = State::Succeeded;
    pass(&terms, &mut status, &mut runs, 100);
    assert_eq!((status.succeeded, status.failed), (0, 1));
}

#[test]
fn pause_doubles_from_the_last_failure_and_ends_with_a_success() {
    let terms = terms(Completions::Count(9), 3);
    let mut status = WorkStatus::default();
    let mut runs = vec![run(0, State::Failed), run(1, State::Failed)];
    assert_eq!(pass(&terms, &mut status, &mut runs, 105), Demand::AtMost(3));
    assert_eq!(pass(&terms, &mut status, &mut runs, 119), Demand::AtMost(3));
    assert_eq!(
        pass(&terms, &mut status.clone(), &mut runs, 120),
        Demand::Exactly(3)
    );
    runs.push(Run {
        ended_at: at(101),
        ..run(2, State::Succeeded)
    });
    assert_eq!(
        pass(&terms, &mut status, &mut runs, 102),
        Demand::Exactly(3)
    );
}

#[test]
fn failed_child_keeps_the_count_of_its_index_until_a_successor_has_it() {
    let terms = Terms {
        limit_per_index: Some(1),
        ..terms(Completions::Indexed(2), 1)
    };
    let once = Failures {
        counted: 1,
        ignored: 0,
    };
    let mut status = WorkStatus::default();
    let mut runs = vec![run(0, State::Failed)];
    assert_eq!(
        pass(&terms, &mut status, &mut runs, 105),
        Demand::Indexes([(1, Failures::default())].into())
    );
    assert_eq!(
        pass(&terms, &mut status, &mut runs, 110),
        Demand::Indexes([(0, once)].into())
    );
    assert_eq!((status.failed, runs.len()), (0, 1));

    runs.push(Run {
        index: Some(0),
        earlier_failures: once,
        ..run(1, State::Failed)
    });
    pass(&terms, &mut status, &mut runs, 111);
    pass(&terms, &mut status, &mut runs, 111);
    assert_eq!(
        (status.failed, status.failed_indexes.unwrap().to_string()),
        (2, "0".into())
    );
}

#[test]
fn unconfirmed_create_keeps_its_place_ahead_of_a_lower_index() {
    let terms = terms(Completions::Indexed(9), 1);
    let ledger = Ledger::new(&terms, &WorkStatus::default(), &[], at(0));
    assert_eq!(
        ledger.demand([5].into_iter()),
        Demand::Indexes([(5, Failures::default())].into())
    );
}
