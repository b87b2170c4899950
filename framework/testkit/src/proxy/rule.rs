//! Rules: which requests get which fault, and the handle by which a test follows and ends one.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Reply, Request, Verb};
use crate::error::Result;
use crate::wait::patiently;

/// The rules in force, the oldest first.
pub(super) type Rules = Arc<Mutex<Vec<Arc<Active>>>>;
type Filter = Box<dyn Fn(&Request) -> bool + Send + Sync>;

pub(super) enum Fault {
    Answer(Reply),
    ForwardThenAnswer(Reply),
    AnswerThenForward(Reply),
    Stall,
    ForwardThenStall,
    Alter(Box<dyn Fn(&mut Value) + Send + Sync>),
}

/// Narrows a rule, then gives it its fault. Unless limited, a rule applies to every match.
#[must_use = "a rule does nothing until it is given a fault"]
pub struct RuleBuilder {
    rules: Rules,
    label: String,
    filters: Vec<Filter>,
    skip: usize,
    times: usize,
}

impl RuleBuilder {
    pub(super) fn new(rules: Rules, verb: Verb, resource: &str) -> Self {
        let label = format!("{verb:?} {resource}");
        let resource = resource.to_owned();
        Self {
            rules,
            label,
            filters: Vec::new(),
            skip: 0,
            times: usize::MAX,
        }
        .when(move |request| request.is(verb, &resource))
    }

    /// Matches only the object with this name.
    pub fn name(mut self, name: &str) -> Self {
        self.label = format!("{} {name}", self.label);
        let name = name.to_owned();
        self.when(move |request| request.name.as_ref() == Some(&name))
    }

    /// Matches only requests that pass `filter`, which must not call the proxy.
    pub fn when(mut self, filter: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(filter));
        self
    }

    /// Lets the first `count` matches by.
    pub fn skip(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// Applies to one match.
    pub fn once(self) -> Self {
        self.times(1)
    }

    /// Applies to `count` matches.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    /// Answers with `reply`. The API server never sees the request.
    #[track_caller]
    pub fn answer(self, reply: impl Into<Reply>) -> Rule {
        self.install(Fault::Answer(reply.into()))
    }

    /// Lets the request take effect, then answers with `reply`: a lost reply.
    #[track_caller]
    pub fn forward_then_answer(self, reply: impl Into<Reply>) -> Rule {
        self.install(Fault::ForwardThenAnswer(reply.into()))
    }

    /// Answers with `reply` now, and forwards the request on [release](Rule::release): a late commit.
    #[track_caller]
    pub fn answer_then_forward(self, reply: impl Into<Reply>) -> Rule {
        self.install(Fault::AnswerThenForward(reply.into()))
    }

    /// Keeps the request until [release](Rule::release), then forwards it, even if the client has
    /// given up or died.
    pub fn stall(self) -> Rule {
        self.install(Fault::Stall)
    }

    /// Lets the request take effect, and keeps the reply until [release](Rule::release).
    pub fn forward_then_stall(self) -> Rule {
        self.install(Fault::ForwardThenStall)
    }

    /// Changes the JSON body on its way, as a mutating webhook would. A request with any other
    /// body is answered 415.
    pub fn alter(self, change: impl Fn(&mut Value) + Send + Sync + 'static) -> Rule {
        self.install(Fault::Alter(Box::new(change)))
    }

    fn install(self, fault: Fault) -> Rule {
        let Self {
            rules,
            label,
            filters,
            skip,
            times,
        } = self;
        let active = Arc::new(Active {
            fault,
            filters,
            applies: skip..skip.saturating_add(times),
            matches: AtomicUsize::new(0),
            fired: watch::Sender::new(0),
            ended: CancellationToken::new(),
            discarded: AtomicBool::new(false),
            in_hand: TaskTracker::new(),
        });
        rules.lock().push(active.clone());
        Rule {
            rules,
            label,
            active,
        }
    }
}

/// A rule as the server sees it.
pub(super) struct Active {
    pub fault: Fault,
    filters: Vec<Filter>,
    /// Which of the matches, counted from zero, get the fault.
    applies: std::ops::Range<usize>,
    matches: AtomicUsize,
    fired: watch::Sender<usize>,
    ended: CancellationToken,
    discarded: AtomicBool,
    in_hand: TaskTracker,
}

impl Active {
    /// Takes the request if the rule applies. `Rule::release` waits until the token is dropped.
    pub fn claim(&self, request: &Request) -> Option<TaskTrackerToken> {
        let applies = self.filters.iter().all(|filter| filter(request))
            && self
                .applies
                .contains(&self.matches.fetch_add(1, Ordering::SeqCst));
        applies.then(|| self.in_hand.token())
    }

    pub fn fire(&self) {
        self.fired.send_modify(|count| *count += 1);
    }

    /// Waits for the rule to end. `None` means that what it kept is to be thrown away.
    pub async fn released(&self) -> Option<()> {
        self.ended.cancelled().await;
        (!self.discarded.load(Ordering::SeqCst)).then_some(())
    }
}

/// A rule in force. Dropping it ends the rule and lets whatever it kept go on.
#[must_use = "the rule ends when this is dropped"]
pub struct Rule {
    rules: Rules,
    label: String,
    active: Arc<Active>,
}

impl Rule {
    /// How often the rule has fired. A fault that forwards first fires once the API server has
    /// answered; any other, when the request arrives.
    pub fn count(&self) -> usize {
        *self.active.fired.borrow()
    }

    /// Waits until the rule has fired.
    pub async fn fired(&self) -> Result<()> {
        self.fired_times(1).await
    }

    /// Waits until the rule has fired at least `times` times.
    pub async fn fired_times(&self, times: usize) -> Result<()> {
        let mut fired = self.active.fired.subscribe();
        let what = format!("the rule for {} has fired {times} time(s)", self.label);
        let outcome = patiently(what, async {
            fired.wait_for(|count| *count >= times).await.is_ok()
        })
        .await;
        outcome
            .map(drop)
            .map_err(|error| crate::Error::new(format!("{error}; it fired {}", self.count())))
    }

    /// Ends the rule, lets whatever it kept go on, and waits until the API server has answered all
    /// of that.
    pub async fn release(self) -> Result<()> {
        self.end();
        patiently(
            format!("the requests kept for {} are answered", self.label),
            self.active.in_hand.wait(),
        )
        .await
    }

    /// Ends the rule and throws away whatever it kept. A client that still waits is hung up on.
    pub fn discard(self) {
        self.active.discarded.store(true, Ordering::SeqCst);
    }

    fn end(&self) {
        self.rules
            .lock()
            .retain(|rule| !Arc::ptr_eq(rule, &self.active));
        self.active.in_hand.close();
        self.active.ended.cancel();
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule")
            .field("on", &self.label)
            .field("fired", &self.count())
            .finish()
    }
}
