//! Everything between the controller and the world: requests on their way, open watches and the
//! actors' tasks. It is synchronous. Whatever takes time is an event on the agenda.

mod fate;
mod outages;
mod requests;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    actors::Task,
    connection::{Client, Message, Response},
    fault::{Dice, Fault},
    invariant::Invariants,
    referee::Referee,
    world::World,
};
use crate::error::Result;
use requests::Call;
use watches::Stream;

enum Event {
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

pub(super) struct Engine {
    pub world: World,
    pub dice: Dice,
    /// Leads to the inbox of the current process.
    pub receipts: mpsc::UnboundedSender<Message>,
    pub referees: Vec<Referee>,
    invariants: Invariants,
    /// By the time that each is due, and then in the order in which they were added.
    agenda: BTreeMap<(Duration, u64), Event>,
    last_number: u64,
    streams: BTreeMap<u64, Stream>,
    /// For each collection that this process has listed, whether it has gone on to watch it.
    listed: BTreeMap<String, bool>,
    due_tasks: BTreeSet<Task>,
    /// Watches, actors and invariants have heard of the changes up to this version.
    announced: u64,
    /// The version of the oldest snapshot that a restore can go back to.
    first_snapshot: u64,
    down_until: Duration,
    last_activity: Duration,
    requests: u64,
}

impl Engine {
    pub fn new(world: World, dice: Dice, invariants: Invariants, referees: Vec<Referee>) -> Self {
        Self {
            first_snapshot: world.server.store.version(),
            world,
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

    pub fn receive(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Request(request, client) => self.accept(&request, client),
            Message::Read { stream, position } => {
                self.record_progress(stream, position);
                Ok(())
            }
            Message::Visit(visit) => {
                visit(&mut self.world)?;
                self.announce_changes()
            }
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.agenda.first_key_value().map(|((due, _), _)| *due)
    }

    /// Handles the first event of the agenda, if it is due. Returns whether there was one.
    pub fn handle_due_event(&mut self) -> Result<bool> {
        let first = self.agenda.first_entry();
        let Some(first) = first.filter(|it| it.key().0 <= self.world.elapsed()) else {
            return Ok(false);
        };
        match first.remove() {
            Event::Serve(call) => self.serve(call)?,
            Event::Respond(client, Some(response)) => drop(client.send(response)),
            Event::Respond(client, None) => drop(client),
            Event::StartWatch(stream) => self.start_stream(stream),
            Event::Deliver(stream) => self.deliver(stream),
            Event::Bookmark(stream) => self.send_bookmark(stream),
            Event::EndWatch(stream) => drop(self.streams.remove(&stream)),
            Event::Act(task) => self.act(task)?,
            Event::Remind(task) => self.make_due(task),
        }
        Ok(true)
    }

    /// Passes what has changed in storage on to the watches and actors, and checks the invariants.
    pub fn announce_changes(&mut self) -> Result<()> {
        let server = &self.world.server;
        let changes = server.store.changes_after(self.announced);
        self.announced = server.store.version();
        if changes.is_empty() {
            return Ok(());
        }
        let matters = changes
            .iter()
            .any(|it| !requests::is_chatter(it.after.definition()));
        let tasks = changes.iter().flat_map(|it| Task::due_after(it, server));
        for task in tasks.collect::<Vec<_>>() {
            self.make_due(task);
        }
        self.wake_watches();
        for referee in &mut self.referees {
            referee.observe(&self.world);
        }
        if matters {
            self.mark_activity();
        }
        if self.world.guarantees_suspended() {
            return Ok(());
        }
        let mut checks = self.invariants.always.iter();
        checks.try_for_each(|check| check(&self.world))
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

    pub fn check_settled(&mut self) -> Result<()> {
        self.world.note("settled", "");
        for referee in &mut self.referees {
            referee.judge_settled(&self.world)?;
        }
        let mut checks = self.invariants.when_settled.iter();
        checks.try_for_each(|check| check(&self.world))?;
        self.world.mark_settled();
        let mut checks = self.invariants.always.iter();
        checks.try_for_each(|check| check(&self.world))
    }

    fn after(&mut self, delay: Duration, event: Event) {
        let key = (self.world.elapsed() + delay, self.next_number());
        self.agenda.insert(key, event);
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn record_fault(&mut self, fault: Fault, what: std::fmt::Arguments<'_>) {
        self.dice.count(fault);
        self.world.note("fault", format_args!("{fault:?}: {what}"));
        self.mark_activity();
    }

    fn make_due(&mut self, task: Task) {
        if self.due_tasks.insert(task.clone()) {
            let delay = self.dice.delay(&[8, 8, 100, 1_000]);
            self.after(delay, Event::Act(task));
        }
    }

    fn act(&mut self, task: Task) -> Result<()> {
        self.due_tasks.remove(&task);
        let reminder = task.run(&mut self.world.server)?;
        self.world.record_changes(task.actor(), "");
        self.agenda
            .retain(|_, event| !matches!(event, Event::Remind(it) if *it == task));
        if let Some(delay) = reminder {
            self.after(delay, Event::Remind(task));
        }
        self.announce_changes()
    }
}
