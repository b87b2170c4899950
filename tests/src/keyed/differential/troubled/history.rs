//! One seed's series of steps. Troubles pile up, because a bad template, a lost node, a pause or a
//! partition stays until a later step ends it.

use anyhow::{Context, Result};
use fastrand::Rng;

use super::{
    Kind,
    edits::{Editor, Release},
    sides::{Demand, Sides},
    snapshot::Snapshot,
    tally::{Event, Tally},
    troubles,
};

const STEPS: usize = 5;

#[derive(Clone, Copy)]
enum Step {
    Release(Release),
    Scale,
    /// A pause or a partition, or the end of one.
    Hold,
    ChangeStrategy,
    FailProbes,
    Drain,
    FailPod,
    LoseNode,
    RecoverNodes,
}

const FIRST_RELEASES: [(Step, usize); 3] = [
    (Step::Release(Release::Broken), 7),
    (Step::Release(Release::Invalid), 1),
    (Step::Release(Release::Good), 1),
];

/// Each with its weight. A step that is not possible is drawn again.
const ANY_STEPS: [(Step, usize); 12] = [
    (Step::Release(Release::Good), 2),
    (Step::Release(Release::Broken), 2),
    (Step::Release(Release::Invalid), 2),
    (Step::Release(Release::Rollback), 3),
    (Step::Scale, 6),
    (Step::Hold, 4),
    (Step::ChangeStrategy, 3),
    (Step::FailProbes, 5),
    (Step::Drain, 5),
    (Step::FailPod, 2),
    (Step::LoseNode, 4),
    (Step::RecoverNodes, 6),
];

pub struct History<'a> {
    rng: Rng,
    sides: Sides,
    editor: Editor,
    tally: &'a Tally,
}

impl<'a> History<'a> {
    pub async fn play(kind: Kind, seed: u64, tally: &'a Tally) -> Result<()> {
        let sides = Sides::new(kind).await?;
        let mut history = Self {
            rng: Rng::with_seed(seed),
            editor: Editor::new(kind, &sides).await?,
            sides,
            tally,
        };
        let outcome = history.take_steps().await;
        let outcome = outcome.with_context(|| history.sides.report());
        let sides_removed = history.sides.clean_up().await;
        let nodes_removed = history.editor.remove_nodes().await;
        outcome.and(sides_removed).and(nodes_removed)
    }

    async fn take_steps(&mut self) -> Result<()> {
        self.editor.create(&mut self.sides, &mut self.rng).await?;
        let mut now = self.sides.settle(Demand::AsManyWorkingPods).await?;
        // Troubles matter most during a rollout, so one begins early.
        let first_release = usize::from(self.rng.u8(0..3) == 0);
        for number in 0..STEPS {
            let steps: &[_] = if number == first_release {
                &FIRST_RELEASES
            } else {
                &ANY_STEPS
            };
            // The controller is down while the step is taken, or goes down as it reacts.
            let crash = self.rng.u8(0..10);
            if crash == 0 {
                self.crash_controller();
            }
            loop {
                let step = self.draw(steps)?;
                if let Some(event) = self.take(step, &now).await? {
                    self.tally.add(event);
                    break;
                }
            }
            if crash == 1 {
                self.crash_controller();
            }
            now = self.sides.settle(Demand::AsManyWorkingPods).await?;
            self.count_comparison(&now);
        }
        Ok(())
    }

    fn draw(&mut self, steps: &[(Step, usize)]) -> Result<Step> {
        let lots = steps.iter().flat_map(|(step, weight)| vec![*step; *weight]);
        self.rng.choice(lots.collect::<Vec<_>>()).context("no step")
    }

    fn crash_controller(&mut self) {
        self.sides.crash_controller();
        self.tally.add(Event::Restart);
    }

    /// Returns what happened, or `None` if the step is not possible.
    async fn take(&mut self, step: Step, now: &[Snapshot; 2]) -> Result<Option<Event>> {
        let Self {
            rng, sides, editor, ..
        } = self;
        match step {
            // After a refused edit the specs differ: ours holds its rollout, and the built-in would go on.
            Step::Hold | Step::ChangeStrategy | Step::RecoverNodes if editor.is_refused => Ok(None),
            Step::Release(release) => editor.release(release, sides, rng).await,
            Step::Scale => editor.scale(now, sides, rng).await,
            Step::Hold => editor.hold(sides, rng).await,
            Step::ChangeStrategy => editor.change_strategy(sides, rng).await,
            Step::FailProbes => self.fail_probes(now).await,
            Step::Drain => troubles::drain(now, sides, rng).await,
            Step::FailPod => troubles::fail_pod(now, sides, rng).await,
            Step::LoseNode => troubles::lose_node(now, sides, editor.pool.as_ref(), rng).await,
            Step::RecoverNodes => troubles::recover_nodes(now, sides).await,
        }
    }

    /// The probes pass again once both controllers have acted on their failure, and sometimes on a
    /// crash or a broken template that came meanwhile.
    async fn fail_probes(&mut self, now: &[Snapshot; 2]) -> Result<Option<Event>> {
        let Some(victims) = troubles::fail_probes(now, &mut self.sides, &mut self.rng).await?
        else {
            return Ok(None);
        };
        self.sides.settle(Demand::Nothing).await?;
        let meanwhile = self.rng.u8(0..6);
        if meanwhile == 0 {
            self.crash_controller();
        } else if meanwhile == 1 {
            self.editor
                .release(Release::Broken, &mut self.sides, &mut self.rng)
                .await?;
            self.tally.add(Event::BrokenTemplate);
        }
        if meanwhile <= 1 {
            self.sides.settle(Demand::Nothing).await?;
        }
        troubles::pass_probes(&victims, &mut self.sides).await?;
        Ok(Some(Event::ProbeFailure))
    }

    fn count_comparison(&self, [ours, built_in]: &[Snapshot; 2]) {
        let findings = [
            (Event::Comparison, true),
            (Event::InMidRollout, built_in.is_in_mid_rollout()),
            (Event::SamePods, ours.words() == built_in.words()),
            (Event::Ahead, ours.working() > built_in.working()),
        ];
        for (finding, is_found) in findings {
            if is_found {
                self.tally.add(finding);
            }
        }
    }
}
