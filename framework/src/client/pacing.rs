//! Reads the connections some milliseconds apart while many requests are waiting for a slow server.
//!
//! The API server sends each reply and each watch event in several small pieces, and waking up for a piece costs
//! more than handling it. A lone request is never delayed, and neither is the Lease.

use std::{
    io::{self, ErrorKind::WouldBlock, Read, Write},
    net::Shutdown,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper_util::client::legacy::connect::{Connected, Connection};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep_until},
};

/// With fewer requests than this under way, the server might run out of work during a pause.
const FEWEST_WAITING: u32 = 6;
/// A server that usually answers within this time is never held back.
const QUICK_WAIT: Duration = Duration::from_millis(10);
/// A pause lasts this part of the usual wait beyond that. With longer ones, the server was seen to sit idle.
const PART_OF_A_WAIT: f64 = 0.6;
/// The latest wait makes up this part of the usual one. Single waits differ too much to go by.
const WEIGHT_OF_THE_LATEST: f64 = 0.25;
/// After a request is sent, this many pauses have the full length. Each further one is half as long as the one before.
const FULL_PAUSES: u32 = 2;
/// The resolution of tokio's timers.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// A longer wait counts as this one. That limits a pause to 60 ms, and how long one request that hung has an effect.
const LONGEST_WAIT: Duration = Duration::from_millis(110);

/// Connections that share one of these end their pauses together.
#[derive(Clone, Default)]
pub(super) struct Pace(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    waiting: u32,
    usual_wait: Duration,
    pause_ends: Option<Instant>,
    /// How many pauses have begun since the latest request did.
    pauses_since_latest_request: u32,
}

/// A request counts as waiting until this is dropped.
pub(super) struct Waiting {
    pace: Pace,
    since: Instant,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut state = self.pace.0.lock();
        state.waiting -= 1;
        let wait = self.since.elapsed().min(LONGEST_WAIT);
        state.usual_wait = state.usual_wait.mul_f64(1.0 - WEIGHT_OF_THE_LATEST)
            + wait.mul_f64(WEIGHT_OF_THE_LATEST);
    }
}

impl Pace {
    /// For connections that are always read at once. No request is ever counted as waiting on it.
    pub fn never_pausing() -> Self {
        Self::default()
    }

    pub fn waiting(&self) -> Waiting {
        let mut state = self.0.lock();
        state.waiting += 1;
        state.pauses_since_latest_request = 0;
        Waiting {
            pace: self.clone(),
            since: Instant::now(),
        }
    }

    pub fn apply_to(&self, stream: TcpStream) -> io::Result<Paced> {
        Ok(Paced {
            socket: stream.into_std()?,
            registered: None,
            pace: self.clone(),
            pause: None,
        })
    }

    /// When a connection that has just been emptied is to be read again. `None` for as soon as it has data.
    fn next_read(&self) -> Option<Instant> {
        let mut state = self.0.lock();
        if state.waiting < FEWEST_WAITING {
            return None;
        }
        let now = Instant::now();
        if state.pause_ends.is_none_or(|end| end <= now) {
            let full = state
                .usual_wait
                .saturating_sub(QUICK_WAIT)
                .mul_f64(PART_OF_A_WAIT);
            // While no request follows, as at the end of a batch, the server is running out of work.
            let halvings = state
                .pauses_since_latest_request
                .saturating_sub(FULL_PAUSES - 1);
            let pause = full / 2_u32.saturating_pow(halvings);
            state.pause_ends = (pause >= SHORTEST_PAUSE).then(|| now + pause);
            state.pauses_since_latest_request += u32::from(state.pause_ends.is_some());
        }
        state.pause_ends
    }
}

/// One task must do both the reading and the writing, unless the pace never pauses.
pub(super) struct Paced {
    /// It never blocks.
    socket: std::net::TcpStream,
    /// A second handle to it, for as long as we wait for it. Whatever arrives for a socket that is registered with
    /// tokio wakes the thread, even if no task is listening.
    registered: Option<TcpStream>,
    pace: Pace,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Paced {
    /// Registers the socket, and returns `None`, if `operation` would have to wait.
    fn unless_registered<T>(
        &mut self,
        operation: impl FnOnce(&std::net::TcpStream) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        if self.registered.is_none() {
            match operation(&self.socket) {
                Err(error) if error.kind() == WouldBlock => {
                    self.registered = Some(TcpStream::from_std(self.socket.try_clone()?)?)
                }
                done => return done.map(Some),
            }
        }
        Ok(None)
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        if let Some(length) =
            self.unless_registered(|mut socket| socket.read(buffer.initialize_unfilled()))?
        {
            buffer.advance(length);
        } else if let Some(registered) = &mut self.registered {
            ready!(Pin::new(registered).poll_read(cx, buffer))?;
        }
        let is_emptied = buffer.remaining() > 0;
        if is_emptied && let Some(time) = self.pace.next_read() {
            self.pause = Some(Box::pin(sleep_until(time)));
            if self.registered.take().is_some() {
                // A write may have been waiting on that registration.
                cx.waker().wake_by_ref();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = self.unless_registered(|mut socket| socket.write(data))?;
        match &mut self.registered {
            Some(registered) => Pin::new(registered).poll_write(cx, data),
            None => Poll::Ready(Ok(written.unwrap_or_default())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

impl Connection for Paced {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, copy, split},
        net::TcpListener,
        time::sleep,
    };

    use super::*;

    async fn answer_after(pace: &Pace, millis: u64) {
        let _waiting = pace.waiting();
        sleep(Duration::from_millis(millis)).await;
    }

    /// Lets the next pause pass, and returns its length in milliseconds.
    async fn next_pause(pace: &Pace) -> Option<f64> {
        let pause = pace.next_read()? - Instant::now();
        sleep(pause).await;
        Some((pause.as_secs_f64() * 1e3).round())
    }

    #[tokio::test(start_paused = true)]
    async fn pause_follows_the_servers_usual_speed_and_needs_many_waiting_requests() {
        let pace = Pace::default();
        let mut waiting = Vec::from_iter((0..FEWEST_WAITING).map(|_| pace.waiting()));
        for (replies, wait, expected) in [
            (40, 10, None),
            (40, 30, Some(12.0)),
            (1, 9000, Some(24.0)),
            (40, 9000, Some(60.0)),
        ] {
            for _ in 0..replies {
                answer_after(&pace, wait).await;
            }
            assert_eq!(next_pause(&pace).await, expected, "after {wait} ms");
        }
        waiting.pop();
        assert_eq!(next_pause(&pace).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_fade_until_another_request_is_sent() {
        let pace = Pace::default();
        for _ in 0..40 {
            answer_after(&pace, 30).await;
        }
        let _waiting = Vec::from_iter((0..FEWEST_WAITING).map(|_| pace.waiting()));
        for expected in [12.0, 12.0, 6.0, 3.0] {
            assert_eq!(next_pause(&pace).await, Some(expected));
        }
        next_pause(&pace).await;
        assert_eq!(next_pause(&pace).await, None);
        let _another = pace.waiting();
        assert_eq!(next_pause(&pace).await, Some(12.0));
    }

    #[tokio::test]
    async fn more_than_the_buffers_hold_passes_both_ways_across_pauses() -> io::Result<()> {
        let pace = Pace::default();
        let mut waiting = Vec::from_iter((0..FEWEST_WAITING).map(|_| pace.waiting()));
        answer_after(&pace, 100).await;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let client = pace.apply_to(TcpStream::connect(listener.local_addr()?).await?)?;
        let (mut server, _) = listener.accept().await?;
        let echo = async move {
            let (mut reader, mut writer) = server.split();
            copy(&mut reader, &mut writer).await
        };
        let (sent, mut received) = (b"0123456789a".repeat(2 << 20), Vec::new());
        let (mut reader, mut writer) = split(client);
        let send = async {
            for part in sent.chunks(4 << 20) {
                // Pauses would fade without new requests.
                waiting.push(pace.waiting());
                writer.write_all(part).await?;
            }
            writer.shutdown().await
        };
        tokio::try_join!(send, echo, reader.read_to_end(&mut received))?;
        assert!(sent == received && pace.0.lock().pauses_since_latest_request > 0);
        Ok(())
    }
}
