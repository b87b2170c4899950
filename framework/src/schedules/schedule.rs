//! One schedule: a storm of random moves and faults, then fair moves until nothing is left to do.

use std::{fmt, time::Duration};

use fastrand::Rng;
use tokio::time::{Instant, advance};

use super::{
    outside,
    process::Process,
    referee::{Referee, judge_landing, judge_rest},
    storage::{Event, Storage},
    wire::{Answer, Call, Client},
};
use crate::{object::Key, telemetry::ChildMetrics};

const STORM: std::ops::Range<usize> = 20..140;
/// Far more moves than coming to rest takes, so that reaching it means a loop.
const CALM: usize = 3000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Move {
    Pass,
    Serve,
    /// Storage gets a request that nobody waits for any more.
    ServeLate,
    Reply,
    WatchPods,
    WatchOwner,
    CollectGarbage,
    // The rest happen only in the storm.
    Outside,
    Wait,
    Bookmark,
    Relist,
    /// The client gets no useful answer, before or after storage has served the request.
    Lose,
    Refuse,
    /// Admission changes the selected label.
    Alter,
    Cancel,
    Restart,
}

/// Each move with the weights that a schedule picks one from. Whole schedules without a fault, or
/// with a watch that hardly moves, reach states that an even mix does not.
const MOVES: [(Move, [u32; 3]); 16] = [
    (Move::Pass, [20, 60, 60]),
    (Move::Serve, [30, 60, 60]),
    (Move::ServeLate, [0, 2, 10]),
    (Move::Reply, [15, 60, 60]),
    (Move::WatchPods, [1, 8, 40]),
    (Move::WatchOwner, [4, 40, 40]),
    (Move::CollectGarbage, [0, 2, 10]),
    (Move::Outside, [6, 12, 24]),
    (Move::Wait, [2, 5, 10]),
    (Move::Bookmark, [0, 0, 2]),
    (Move::Relist, [0, 1, 3]),
    (Move::Lose, [0, 8, 25]),
    (Move::Refuse, [0, 2, 8]),
    (Move::Alter, [0, 0, 5]),
    (Move::Cancel, [0, 1, 4]),
    (Move::Restart, [0, 0, 1]),
];
const FAIR_MOVES: usize = 7;

struct Request {
    call: Call,
    /// The process and the owner that it was sent for.
    sender: (usize, u64),
    client: Option<Client>,
    answer: Option<Answer>,
}

impl Request {
    fn allows(&self, action: Move) -> bool {
        let awaited = self.client.as_ref().is_some_and(|it| !it.is_canceled());
        let unserved = self.answer.is_none();
        match action {
            Move::Serve | Move::Refuse => awaited && unserved,
            Move::ServeLate => !awaited && unserved,
            Move::Reply => awaited && !unserved,
            Move::Alter => awaited && unserved && matches!(self.call, Call::Create(_)),
            _ => awaited,
        }
    }
}

pub struct Schedule {
    rng: Rng,
    narrate: bool,
    slow_callbacks: bool,
    storage: Storage,
    process: Process,
    restarts: usize,
    referee: Referee,
    requests: Vec<Request>,
}

impl Schedule {
    pub fn new(seed: u64, metrics: ChildMetrics, narrate: bool) -> Self {
        let (mut rng, mut storage) = (Rng::with_seed(seed), Storage::default());
        storage.graceful = rng.bool();
        outside::create_owner(&mut rng, &mut storage);
        Self {
            process: Process::start(&storage, metrics),
            slow_callbacks: rng.u8(0..3) == 0,
            rng,
            narrate,
            storage,
            restarts: 0,
            referee: Referee::default(),
            requests: Vec::new(),
        }
    }

    pub async fn run(mut self) -> Vec<Event> {
        let weights = MOVES.map(|(action, weights)| (action, weights[self.rng.usize(0..3)]));
        for _ in 0..self.rng.usize(STORM) {
            let action = self.pick(&weights).unwrap();
            self.make(action).await;
        }
        self.say(format_args!("the faults stop"));
        if self.storage.owner().is_none() {
            outside::create_owner(&mut self.rng, &mut self.storage);
        }
        self.come_to_rest().await;
        // Whatever the storm left in the ledger, such as a reserved name, is used only now.
        let replicas = self.storage.owner().unwrap().replicas;
        self.storage.scale(replicas + 1);
        self.say(format_args!("one more is wanted"));
        self.come_to_rest().await;

        self.process.wake();
        self.make(Move::Pass).await;
        let silent = self.requests.is_empty() && self.process.timer.is_none();
        assert!(
            silent && !self.process.is_due(),
            "a pass at rest is not silent"
        );
        self.storage.history
    }

    /// A pass runs only when the store or a timer asks for one, so a lost wake-up shows.
    async fn come_to_rest(&mut self) {
        let fair = MOVES.map(|(action, _)| (action, 1));
        for _ in 0..CALM {
            match (self.pick(&fair[..FAIR_MOVES]), self.process.timer) {
                (Some(action), _) => self.make(action).await,
                (None, Some(timer)) => advance(timer - Instant::now()).await,
                (None, None) => {
                    judge_rest(&self.storage);
                    return self.judge_store();
                }
            }
        }
        panic!("not at rest {CALM} moves after the faults stopped");
    }

    fn judge_store(&self) {
        let store = self.process.kind.cache.lock();
        assert_eq!(store.pending(Instant::now()).0, 0, "pending writes at rest");
        assert_eq!(store.len(), self.storage.pods.len(), "cached Pods at rest");
        for pod in self.storage.pods.values() {
            let cached = store.get(&Key::new("ns", &pod.name));
            assert_eq!(
                cached.map(|it| it.meta().version),
                Some(pod.version),
                "{pod:?}"
            );
        }
    }

    fn say(&self, what: fmt::Arguments<'_>) {
        if self.narrate {
            println!("{what}");
        }
    }

    fn garbage(&self) -> Option<String> {
        let mut pods = self.storage.pods.values();
        let garbage = pods.find(|pod| self.storage.is_garbage(pod) && !pod.deleting);
        garbage.map(|pod| pod.name.clone())
    }

    fn pick(&mut self, weights: &[(Move, u32)]) -> Option<Move> {
        let possible = weights.iter().filter(|(action, _)| match action {
            Move::Pass => self.process.is_due(),
            Move::WatchPods => self.process.lags_on_pods(&self.storage),
            Move::WatchOwner => self.process.lags_on_owner(&self.storage),
            Move::CollectGarbage => self.garbage().is_some(),
            Move::Outside | Move::Wait | Move::Bookmark | Move::Relist | Move::Restart => true,
            _ => self.requests.iter().any(|it| it.allows(*action)),
        });
        let possible: Vec<_> = possible.collect();
        let mut left = self.rng.choice(0..possible.iter().map(|it| it.1).sum())?;
        let picked = possible.into_iter().find(|(_, weight)| {
            let hit = left < *weight;
            left = left.saturating_sub(*weight);
            hit
        });
        picked.map(|it| it.0)
    }

    async fn make(&mut self, action: Move) {
        let (events, owners) = (self.storage.history.len(), self.storage.owners.len());
        self.say(format_args!("{action:?}"));
        match action {
            Move::Pass => {
                if let Some(owner) = self.process.begin_pass(&self.storage, self.slow_callbacks) {
                    let reached = self.process.reached.unwrap();
                    self.say(format_args!("    for {owner:?}, watch at {reached}"));
                    self.referee.pass_begins(owner, &self.storage, reached);
                }
            }
            Move::WatchPods => self.process.watch_pods(&self.storage),
            Move::WatchOwner => self.process.watch_owner(),
            Move::CollectGarbage => drop(self.storage.delete(&self.garbage().unwrap())),
            Move::Outside => outside::act(&mut self.rng, &mut self.storage),
            Move::Wait => {
                let millis = self.rng.choice([20, 300, 300, 2_000, 40_000]).unwrap();
                advance(Duration::from_millis(millis)).await;
            }
            Move::Bookmark => self.process.bookmark(),
            Move::Relist => {
                self.storage.next_version();
                self.process.begin_list(&self.storage);
            }
            Move::Cancel => self.process.end_pass(true),
            Move::Restart => {
                self.process = Process::start(&self.storage, self.process.kind.metrics.clone());
                self.referee = Referee::default();
                self.restarts += 1;
            }
            _ => self.handle_request(action),
        }
        for event in &self.storage.history[events..] {
            self.say(format_args!("    {event:?}"));
        }
        for owner in &self.storage.owners[owners..] {
            self.say(format_args!("    {owner:?}"));
        }
        self.process.run();
        self.take_requests();
    }

    fn is_ours(&self, request: &Request) -> bool {
        self.referee.owner().map(|uid| (self.restarts, uid)) == Some(request.sender)
    }

    fn take_requests(&mut self) {
        self.requests
            .retain(|it| it.answer.is_none() || it.allows(Move::Reply));
        let sent = std::mem::take(&mut *self.process.wire.0.lock());
        for (call, client) in sent {
            self.say(format_args!("    sends {call:?}"));
            let in_flight = self.requests.iter();
            let in_flight = in_flight.filter(|it| it.answer.is_none() && self.is_ours(it));
            let in_flight: Vec<_> = in_flight.map(|it| &it.call).collect();
            let reached = self.process.reached.unwrap();
            self.referee.sent(&call, &self.storage, reached, &in_flight);
            self.requests.push(Request {
                call,
                sender: (self.restarts, self.referee.owner().unwrap()),
                client: Some(client),
                answer: None,
            });
        }
    }

    fn handle_request(&mut self, action: Move) {
        let open = (0..self.requests.len()).filter(|&at| self.requests[at].allows(action));
        let at = self.rng.choice(open.collect::<Vec<_>>()).unwrap();
        let mut request = self.requests.remove(at);
        self.say(format_args!("    {:?}", request.call));
        let reply = match action {
            Move::Reply => request.answer.clone(),
            Move::Lose => {
                if request.answer.is_none() && self.rng.u8(0..3) == 0 {
                    // Storage never gets it.
                    request.answer = Some(Answer::HangUp);
                }
                let timeout = Answer::Error(504, "Timeout");
                let busy = Answer::Error(429, "TooManyRequests");
                self.rng.choice([Answer::HangUp, timeout, busy])
            }
            // Admission comes before storage, so this hides a name that is taken.
            Move::Refuse => Some(
                request
                    .answer
                    .insert(Answer::Error(403, "Forbidden"))
                    .clone(),
            ),
            _ => {
                if let (Move::Alter, Call::Create(pod)) = (action, &mut request.call) {
                    pod.matching = false;
                }
                judge_landing(&request.call, request.sender.1, &self.storage);
                if self.is_ours(&request) {
                    self.referee.serving(&request.call, &self.storage);
                }
                request.answer = Some(self.storage.serve(&request.call));
                let prompt = action == Move::Serve && self.rng.bool();
                request.answer.clone().filter(|_| prompt)
            }
        };
        if let Some(answer) = reply {
            self.say(format_args!("    gets {answer:?}"));
            self.referee.answered(&request.call, &answer);
            request.client.take().unwrap().send(answer).unwrap();
        }
        self.requests.push(request);
    }
}
