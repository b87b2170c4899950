//! Children and rollouts for the planner's tests.
//!
//! A letter stands for a child, and a capital is available. `n` is of the wanted revision, `u` of no stored
//! one, and `b` of one that never completed. `f` is of the wanted revision and has failed. The rest are of
//! `currentRevision`: `o` is an ordinary one, `P` is protected, `X` has refused to retire, `r` is ready but
//! not yet available, `l` has long been unready, and `t` is terminating. `i` can be updated in place, and `m` has
//! been, but must be replaced.

use super::{
    Allowed, Goal, KnownRevision, Limits, Progress, Replica, RevisionIndex, Role, Rollout, Shape,
    Snapshot, Step, StoredShares, Traits, UNKNOWN, WANTED, plan,
};
use crate::{PodView, api::strategy::Mode, fixtures::child};

/// The letter of each revision, which is also its ID.
pub const LETTERS: [&str; 4] = ["n", "u", "o", "b"];
pub const OLD: RevisionIndex = 2;
const ABANDONED: RevisionIndex = 3;

pub fn replica(name: &str, letter: char) -> Replica<PodView> {
    Replica {
        entry: child(name, 1),
        role: match letter {
            'P' => Role::NotRemovable,
            'X' => Role::Refusing,
            't' => Role::Terminating,
            _ => Role::Candidate,
        },
        traits: Traits {
            revision: match letter.to_ascii_lowercase() {
                'n' | 'f' | 'm' => WANTED,
                'u' => UNKNOWN,
                'b' => ABANDONED,
                _ => OLD,
            },
            ready: letter.is_uppercase() || letter == 'r',
            available: letter.is_uppercase(),
            long_unready: letter == 'l',
            updatable: letter.eq_ignore_ascii_case(&'i'),
            must_be_replaced: letter == 'm',
        },
        key: None,
        group: None,
        is_finished: letter == 'f',
    }
}

pub fn rollout(mode: Mode, max_surge: usize, max_unavailable: usize) -> Rollout {
    let revision = |(index, id): (usize, &str)| KnownRevision {
        id: id.into(),
        can_create: index != UNKNOWN,
        keys: None,
        has_completed: index == OLD,
    };
    Rollout {
        mode,
        limits: Limits {
            max_surge,
            max_unavailable,
        },
        count_leaving: false,
        is_exclusive: mode == Mode::Recreate,
        step: None,
        revisions: LETTERS.into_iter().enumerate().map(revision).collect(),
        current: Some(OLD),
        of_the_spec: Some(WANTED),
    }
}

pub fn goal_of(shape: Shape, rollout: Rollout) -> Goal {
    Goal {
        shape,
        rollout,
        allowed: Allowed::Everything,
    }
}

/// The step that follows once the shares are stored.
pub fn next_step(
    goal: &Goal,
    seen: &mut Snapshot<PodView>,
    progress: &Progress<PodView>,
) -> Step<PodView> {
    // The first may store a key again whose removal was called off, which makes room for the second to take another.
    for _ in 0..2 {
        if let Step::Record(shares) = plan(goal, seen, progress) {
            seen.stored = StoredShares {
                shares,
                made_for: WANTED,
                is_in_doubt: false,
            };
        }
    }
    let step = plan(goal, seen, progress);
    assert!(!matches!(step, Step::Record(_)), "the shares keep changing");
    step
}
