//! Deciding what becomes of one request: when storage gets it, and what the client hears.

use std::time::Duration;

use crate::simulation::{
    fault::{Dice, Fault},
    server::{Rejection, Request, Verb},
};

/// Longer than the request timeout, so that the client gives up first.
const STALL: Duration = Duration::from_secs(35);
/// The scales, in milliseconds, of how late a late write is.
pub const LATE: &[u64] = &[40, 400, 4_000, 45_000];

pub struct Fate {
    pub fault: Option<Fault>,
    /// When the request reaches storage, if it ever does.
    pub served_after: Option<Duration>,
    pub reply: Reply,
}

pub enum Reply {
    /// Storage's answer, this long after it is given.
    Real(Duration),
    /// This rejection or else a hang-up, this long after the request was sent.
    Instead(Duration, Option<Rejection>),
}

impl Fate {
    pub fn healthy(dice: &mut Dice) -> Self {
        Self {
            fault: None,
            served_after: Some(dice.latency()),
            reply: Reply::Real(dice.latency()),
        }
    }

    /// `first_list` marks a list that the manager needs in order to start. It rightly exits if those
    /// are refused or cannot reach the server, so they only ever find the server busy.
    pub fn roll(dice: &mut Dice, request: &Request, first_list: bool) -> Self {
        let (there, back) = (dice.latency(), dice.latency());
        let is_write = request.is_write();
        let in_reconcile = !matches!(request.verb, Verb::List | Verb::Watch);
        let (fault, served_after, reply) = if dice.strikes(Fault::LostReply) {
            let served = (is_write && dice.rng.u8(0..3) > 0).then_some(there);
            let failure = failure(dice, first_list, true);
            (
                Fault::LostReply,
                served,
                Reply::Instead(there + back, failure),
            )
        } else if is_write && dice.strikes(Fault::LateCommit) {
            let (late, failure) = (there + dice.delay(LATE), failure(dice, false, false));
            (
                Fault::LateCommit,
                Some(late),
                Reply::Instead(there, failure),
            )
        } else if !first_list && dice.strikes(Fault::Refusal) {
            let refusal = Rejection::new(403, "Forbidden", "refused by a simulated fault");
            (Fault::Refusal, None, Reply::Instead(there, Some(refusal)))
        } else if in_reconcile && dice.strikes(Fault::CancelledReconcile) {
            let moments = [None, Some(there), Some(STALL + dice.delay(LATE))];
            let served = dice.rng.choice(moments).flatten().filter(|_| is_write);
            (
                Fault::CancelledReconcile,
                served,
                Reply::Instead(STALL, None),
            )
        } else if dice.strikes(Fault::Reordering) {
            let (there, back) = (
                there + dice.delay(&[0, 40, 400]),
                dice.delay(&[40, 400, 2_000]),
            );
            (Fault::Reordering, Some(there), Reply::Real(back))
        } else {
            return Self::healthy(dice);
        };
        Self {
            fault: Some(fault),
            served_after,
            reply,
        }
    }
}

/// An answer that tells the client nothing about storage.
///
/// `Retry-After` on a 429 promises that the request is not still on its way, so it comes only with
/// a request that `is_over`.
fn failure(dice: &mut Dice, must_answer: bool, is_over: bool) -> Option<Rejection> {
    let busy = || Rejection::new(429, "TooManyRequests", "too many requests");
    match dice.rng.u8(0..6) {
        0 | 1 if !must_answer => None,
        2 if is_over => Some(busy().retry_after(1)),
        2 | 3 => Some(busy()),
        _ => Some(Rejection::new(
            504,
            "Timeout",
            "the request did not complete in time",
        )),
    }
}

impl std::fmt::Display for Fate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.reply {
            Reply::Real(delay) => write!(f, "its answer takes {delay:?}")?,
            Reply::Instead(STALL, _) => f.write_str("it stalls")?,
            Reply::Instead(_, None) => f.write_str("the client gets a hang-up")?,
            Reply::Instead(_, Some(Rejection::Status(it))) if it.retry_after.is_some() => {
                write!(f, "the client gets {} with Retry-After", it.code)?;
            }
            Reply::Instead(_, Some(it)) => write!(f, "the client gets {}", it.code())?,
        }
        match self.served_after {
            Some(delay) => write!(f, ", and storage gets it in {delay:?}"),
            None => f.write_str(", and storage never gets it"),
        }
    }
}
