//! Open watches: delivering their events, late or not, and breaking them.

use std::time::Duration;

use super::state::{Engine, Event, Stream, is_chatter};
use crate::simulation::{
    connection::{Response, reset, streaming},
    fault::Fault,
    server::Watch,
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

impl Engine {
    /// The response will take `delay` to arrive, and no event can overtake it.
    pub(super) fn open_stream(&mut self, watch: Watch, delay: Duration) -> Response {
        let (number, from) = (self.next_number(), watch.position());
        let (frames, response) = streaming(number, self.receipts.clone());
        let stream = Stream {
            watch,
            frames,
            read: from,
            delivery_due: true,
        };
        self.listed.insert(stream.watch.collection.clone(), true);
        if stream.watch.is_expired() {
            stream.send(stream.watch.expiry(&self.world.server.store));
            return response;
        }
        if let Some(timeout) = stream.watch.timeout {
            self.after(timeout, Event::EndWatch(number));
        }
        self.after(BOOKMARK_PERIOD, Event::Bookmark(number));
        self.streams.insert(number, stream);
        self.record_progress(number, from);
        self.after(delay, Event::StartWatch(number));
        response
    }

    pub(super) fn start_stream(&mut self, number: u64) {
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.delivery_due = false;
            self.wake_watches();
        }
    }

    /// Puts a delivery on the agenda for each watch that is behind.
    pub(super) fn wake_watches(&mut self) {
        let store = &self.world.server.store;
        let mut behind = Vec::new();
        for (&number, stream) in &mut self.streams {
            if !stream.delivery_due && stream.watch.has_events(store) {
                stream.delivery_due = true;
                behind.push((number, stream.watch.kind.clone()));
            }
        }
        for (number, kind) in behind {
            let mut delay = self.dice.latency();
            if self.dice.strikes(Fault::WatchLag) {
                delay += self.dice.delay(&[40, 400, 4_000, 40_000]);
                let plural = &kind.plural;
                self.record_fault(
                    Fault::WatchLag,
                    format_args!("{plural} are held for {delay:?}"),
                );
            }
            self.after(delay, Event::Deliver(number));
        }
    }

    pub(super) fn deliver(&mut self, number: u64) {
        self.forget_abandoned_streams();
        let Some(stream) = self.streams.get_mut(&number) else {
            return;
        };
        // Stopping half way lets a reconcile see each state between two events.
        let in_part = self.dice.faults_on && self.dice.rng.bool();
        let most = if in_part {
            self.dice.rng.usize(1..=3)
        } else {
            usize::MAX
        };
        for _ in 0..most {
            let Some(line) = stream.watch.next_event(&self.world.server.store) else {
                break;
            };
            stream.send(line);
        }
        stream.delivery_due = false;
        let kind = stream.watch.kind.clone();
        if !is_chatter(&kind) {
            self.mark_activity();
        }
        self.wake_watches();
    }

    pub(super) fn send_bookmark(&mut self, number: u64) {
        self.forget_abandoned_streams();
        if let Some(stream) = self.streams.get_mut(&number) {
            if let Some(line) = stream.watch.bookmark(&self.world.server.store) {
                stream.send(line);
            }
            self.after(BOOKMARK_PERIOD, Event::Bookmark(number));
        }
    }

    pub fn cut_a_watch(&mut self) {
        if let Some(stream) = self.take_a_stream(Fault::CutWatch)
            && self.dice.rng.bool()
        {
            let _ = stream.frames.unbounded_send(Err(reset()));
        }
    }

    pub fn expire_a_watch(&mut self) {
        if let Some(stream) = self.take_a_stream(Fault::ExpiredWatch) {
            self.world.server.store.compact();
            stream.send(stream.watch.expiry(&self.world.server.store));
        }
    }

    pub(super) fn break_all_watches(&mut self) {
        for stream in std::mem::take(&mut self.streams).into_values() {
            let _ = stream.frames.unbounded_send(Err(reset()));
        }
    }

    fn take_a_stream(&mut self, fault: Fault) -> Option<Stream> {
        self.forget_abandoned_streams();
        let number = *self.dice.rng.choice(self.streams.keys())?;
        let stream = self.streams.remove(&number)?;
        self.record_fault(
            fault,
            format_args!("the watch of {}", stream.watch.kind.plural),
        );
        Some(stream)
    }

    fn forget_abandoned_streams(&mut self) {
        self.streams.retain(|_, stream| !stream.frames.is_closed());
    }

    pub(super) fn record_progress(&mut self, number: u64, position: u64) {
        let Some(stream) = self.streams.get_mut(&number) else {
            return;
        };
        stream.read = position;
        let kind = stream.watch.kind.id;
        let of_kind = self.streams.values().filter(|it| it.watch.kind.id == kind);
        if let Some(least) = of_kind.map(|it| it.read).min() {
            self.world.mark_shown(kind, least);
        }
    }
}
