//! Background work on a thread and runtime of its own, so that it goes on whatever becomes of the
//! runtime that started it: each `#[tokio::test]` has one that ends with the test.

use std::thread::JoinHandle;

use tokio_util::sync::CancellationToken;

use crate::error::{Context, Result};

/// Dropping it stops the work and every task that it spawned.
#[derive(Debug)]
pub(crate) struct Worker {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// `make` is called within the new runtime, so clients and sockets that it makes belong there.
    pub fn spawn<W>(name: &str, make: impl FnOnce() -> Result<W> + Send + 'static) -> Result<Self>
    where
        W: Future<Output = ()>,
    {
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let (report, started) = std::sync::mpsc::channel();
        let run = move || -> Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.cannot("start a runtime")?.block_on(async {
                let work = make()?;
                let _ = report.send(());
                stopped.run_until_cancelled(work).await;
                Ok(())
            })
        };
        let (fail, failure) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || drop(fail.send(run())))
            .cannot(format_args!("start the {name} thread"))?;
        if started.recv().is_err() {
            failure
                .recv()
                .cannot(format_args!("start the {name} thread"))??;
        }
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
