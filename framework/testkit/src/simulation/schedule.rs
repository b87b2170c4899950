//! One schedule: steps and faults at random moments, and then calm.

use std::{ops::RangeInclusive, time::Duration};

use super::{driver::Driver, fault::Fault, step::Step};
use crate::error::Result;

const MOVES: RangeInclusive<usize> = 4..=30;
/// The weights that a schedule picks one from for each step.
const WEIGHTS: [usize; 4] = [0, 1, 1, 4];
/// A schedule has one of these paces: the scales, in milliseconds, of its pauses between moves.
const PACES: [&[u64]; 3] = [
    &[0, 8, 8, 40, 40, 400],
    &[0, 8, 40, 400, 400, 2_000, 2_000, 40_000],
    &[40, 2_000, 8_000, 40_000],
];

pub(super) async fn play(driver: &mut Driver) -> Result<()> {
    let settings = driver.settings.clone();
    let rng = &mut driver.engine.dice.rng.fork();
    let weighted = |step| std::iter::repeat_n(step, WEIGHTS[rng.usize(..WEIGHTS.len())]);
    let mut steps: Vec<_> = settings.steps.iter().flat_map(weighted).collect();
    if steps.is_empty() {
        steps.extend(&settings.steps);
    }
    let pace = PACES[rng.usize(..PACES.len())];
    let settles_midway = rng.u8(0..4) == 0;

    for step in &settings.first_steps {
        driver.settle().await?;
        take(driver, step)?;
    }
    if rng.u8(0..4) == 0 || !settings.first_steps.is_empty() {
        driver.settle().await?;
    }
    driver.engine.dice.faults_on = true;
    for _ in 0..rng.usize(MOVES) {
        pause(driver, pace).await?;
        if settles_midway && rng.u8(0..10) == 0 {
            driver.settle().await?;
        }
        if let Some(step) = rng.choice(&steps) {
            take(driver, step)?;
        }
        disturb(driver).await?;
    }
    pause(driver, pace).await?;
    driver.engine.dice.faults_on = false;
    driver.engine.world.note("fault", "the faults stop");
    driver.settle().await?;

    // Whatever the faults left in the controller's memory, such as a reserved name, is used only now.
    let random = rng
        .choice(&settings.steps)
        .filter(|_| settings.last_steps.is_empty());
    for step in settings.last_steps.iter().chain(random) {
        take(driver, step)?;
        driver.settle().await?;
    }
    Ok(())
}

async fn pause(driver: &mut Driver, pace: &[u64]) -> Result<()> {
    let time = driver.engine.dice.delay(pace);
    driver.advance(time).await
}

fn take(driver: &mut Driver, step: &Step) -> Result<()> {
    step.take(&mut driver.engine.world)?;
    for referee in &mut driver.engine.referees {
        referee.note_step(step.name());
    }
    driver.engine.announce_changes()
}

/// Gives each fault that does not belong to a request its chance.
async fn disturb(driver: &mut Driver) -> Result<()> {
    if driver.engine.dice.strikes(Fault::CutWatch) {
        driver.engine.cut_a_watch();
    }
    if driver.engine.dice.strikes(Fault::ExpiredWatch) {
        driver.engine.expire_a_watch();
    }
    for fault in [Fault::Restart, Fault::WriteAfterRestart] {
        if driver.engine.dice.strikes(fault) {
            await_a_write(driver).await?;
            driver.kill(fault)?;
        }
    }
    if driver.engine.dice.strikes(Fault::StorageRestore) {
        let outage = driver.engine.restore_at_random();
        // The extra moment covers the hang-ups that are still on their way.
        driver.advance(outage + Duration::from_millis(10)).await?;
    }
    Ok(())
}

/// A crash tests most while a write is in flight, and the last step may be about to cause one.
async fn await_a_write(driver: &mut Driver) -> Result<()> {
    for _ in 0..driver.engine.dice.rng.u8(0..40) {
        if driver.engine.has_write_in_flight() {
            break;
        }
        driver.advance(Duration::from_millis(1)).await?;
    }
    Ok(())
}
