//! What the engine holds, and its agenda.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio::sync::mpsc;

use crate::simulation::{
    actors::Task,
    connection::{Client, Frames, Message, Response},
    fault::{Dice, Fault},
    invariant::Invariants,
    referee::Referee,
    roles::Roles,
    server::{Kind, Request, Watch},
    world::World,
};

pub enum Event {
    /// A request reaches storage.
    Serve(Call),
    /// The client gets this response, or else a hang-up.
    Respond(Client, Option<Response>),
    /// The response that opens a watch, which is named by its number, has arrived.
    StartWatch(u64),
    /// A watch sends what has happened.
    Deliver(u64),
    Bookmark(u64),
    EndWatch(u64),
    Act(Task),
    /// An actor's timer runs out.
    Remind(Task),
}

/// A request that storage has yet to get.
pub struct Call {
    pub request: Arc<Request>,
    /// Who waits for storage's answer, and how long that answer will take to arrive.
    pub client: Option<(Client, Duration)>,
    /// The process that sent it has been killed, and another has started.
    pub outlived_sender: bool,
    pub sent_at: Timestamp,
    /// Its place among the world's writes.
    pub write: Option<usize>,
}

/// Writes of these kinds go on in a cluster at rest, so they do not keep a run from settling.
pub fn is_chatter(kind: &Kind) -> bool {
    kind.is("Event") || kind.is("Lease")
}

pub struct Stream {
    pub watch: Watch,
    pub frames: Frames,
    /// The version up to which the client has read it.
    pub read: u64,
    /// Its start or a delivery is on the agenda.
    pub delivery_due: bool,
}

impl Stream {
    pub fn send(&self, line: String) {
        let _ = self
            .frames
            .unbounded_send(Ok((line, self.watch.position())));
    }
}

pub struct Engine {
    pub world: World,
    pub(super) roles: Arc<Roles>,
    pub dice: Dice,
    /// Leads to the inbox of the current process.
    pub receipts: mpsc::UnboundedSender<Message>,
    pub referees: Vec<Referee>,
    pub(super) invariants: Invariants,
    /// By the time that each is due, and then in the order in which they were added.
    pub(super) agenda: BTreeMap<(Duration, u64), Event>,
    pub(super) last_number: u64,
    pub(super) streams: BTreeMap<u64, Stream>,
    /// For each collection that this process has listed, whether it has gone on to watch it.
    pub(super) listed: BTreeMap<String, bool>,
    pub(super) due_tasks: BTreeSet<Task>,
    /// Watches, actors and invariants have heard of the changes up to this version.
    pub(super) announced: u64,
    /// The version of the oldest snapshot that a restore can go back to.
    pub(super) first_snapshot: u64,
    pub(super) down_until: Duration,
    pub(super) last_activity: Duration,
    pub(super) requests: u64,
}

impl Engine {
    pub fn new(
        world: World,
        roles: Arc<Roles>,
        dice: Dice,
        invariants: Invariants,
        referees: Vec<Referee>,
    ) -> Self {
        Self {
            first_snapshot: world.server.store.version(),
            world,
            roles,
            dice,
            receipts: mpsc::unbounded_channel().0,
            referees,
            invariants,
            agenda: BTreeMap::new(),
            last_number: 0,
            streams: BTreeMap::new(),
            listed: BTreeMap::new(),
            due_tasks: BTreeSet::new(),
            announced: 0,
            down_until: Duration::ZERO,
            last_activity: Duration::ZERO,
            requests: 0,
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.agenda.first_key_value().map(|((due, _), _)| *due)
    }

    /// The last time that a write was sent, an object changed, a watch showed that, or a fault struck.
    pub fn last_activity(&self) -> Duration {
        self.last_activity
    }

    pub fn mark_activity(&mut self) {
        self.last_activity = self.world.elapsed();
    }

    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// Whether no request is in flight, the watches are drained and no actor has work.
    pub fn is_idle(&self) -> bool {
        let mut events = self.agenda.values();
        events.all(|event| matches!(event, Event::Bookmark(_) | Event::EndWatch(_)))
    }

    pub fn is_down(&self) -> bool {
        self.world.elapsed() < self.down_until
    }

    pub(super) fn after(&mut self, delay: Duration, event: Event) {
        let key = (self.world.elapsed() + delay, self.next_number());
        self.agenda.insert(key, event);
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn record_fault(&mut self, fault: Fault, what: std::fmt::Arguments<'_>) {
        self.dice.count(fault);
        self.world.note("fault", format_args!("{fault:?}: {what}"));
        self.mark_activity();
    }

    pub(super) fn make_due(&mut self, task: Task) {
        if self.due_tasks.insert(task.clone()) {
            let delay = self.dice.delay(&[8, 8, 100, 1_000]);
            self.after(delay, Event::Act(task));
        }
    }
}
