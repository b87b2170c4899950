//! `rollout status`. It prints a line whenever there is news, and on a terminal keeps a bar for each revision below those.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    output::{plain, print, print_line},
    workload::{POLL, Seen, Workload},
};
use crate::{
    BoxError,
    api::{
        object::check_dns_subdomain,
        status::{HELD_BACK, ROLLED_OUT, RevisionStatus, RolloutStatus},
    },
};

const BAR_WIDTH: usize = 24;

pub(super) async fn follow(
    workload: &Workload,
    watches: bool,
    limit: Option<Duration>,
) -> Result<(), BoxError> {
    let mut screen = Screen {
        is_terminal: io::stdout().is_terminal(),
        ..Screen::default()
    };
    let following = until_the_end(workload, watches, &mut screen);
    match limit {
        None => following.await,
        Some(limit) => match timeout(limit, following).await {
            Ok(outcome) => outcome,
            Err(_) => Err(format!(
                "{workload} is not rolled out after {limit:?}: {}",
                plain(&screen.news)
            )
            .into()),
        },
    }
}

async fn until_the_end(
    workload: &Workload,
    watches: bool,
    screen: &mut Screen,
) -> Result<(), BoxError> {
    let mut has_read = false;
    loop {
        let seen = match workload.read().await {
            Ok(seen) => seen,
            Err(error) if has_read && (error.suggests_outage() || error.code() == Some(429)) => {
                sleep(POLL * 4).await;
                continue;
            }
            Err(error) => return Err(workload.explain("read", &error)),
        };
        has_read = true;
        let status = &seen.status;
        let rolled_out = status
            .conditions
            .get(ROLLED_OUT)
            .filter(|_| seen.is_answered());
        if let Some(failure) = seen.failure() {
            screen.draw_bars(status);
            let blocker = blocker(workload, &seen)
                .await
                .map(|blocker| format!("; {blocker}"));
            return Err(plain(&format!(
                "{workload}: {failure}{}",
                blocker.unwrap_or_default()
            ))
            .into());
        }
        if let Some(end) =
            rolled_out.filter(|condition| condition.is_true() || condition.reason() == HELD_BACK)
        {
            screen.draw_bars(status);
            let how_far = if end.is_true() {
                "successfully rolled out"
            } else {
                "rolled out as far as it may be"
            };
            print_line(&format!("{workload} {how_far}: {}", end.message()));
            return Ok(());
        }
        let mut news = rolled_out
            .map_or("its controller has not seen the last change", |condition| {
                condition.message()
            })
            .to_owned();
        if let Some(blocker) = blocker(workload, &seen).await {
            news += &format!("; {blocker}");
        }
        screen.show(workload, news, status);
        if !watches {
            return Ok(());
        }
        sleep(POLL * 2).await;
    }
}

/// The child that the rollout waits for, with the cause if it is a Pod that gives one.
async fn blocker(workload: &Workload, seen: &Seen) -> Option<String> {
    let (kind, name) = seen
        .status
        .waiting_for
        .split_once('/')
        .filter(|_| seen.is_answered())?;
    check_dns_subdomain("name", name).ok()?;
    let pod = if kind == "Pod" {
        workload.pod(name).await
    } else {
        None
    };
    let cause = pod
        .as_ref()
        .and_then(trouble_of)
        .map(|cause| format!(" ({cause})"));
    Some(format!(
        "{}/{name} is not available{}",
        kind.to_lowercase(),
        cause.unwrap_or_default()
    ))
}

fn trouble_of(pod: &Pod) -> Option<String> {
    let status = json!(pod.status);
    let all = |list: &str| status[list].as_array().into_iter().flatten();
    let containers = all("initContainerStatuses").chain(all("containerStatuses"));
    let conditions = all("conditions").filter(|condition| condition["status"] == "False");
    let mut causes = containers
        .map(|container| &container["state"]["waiting"])
        .chain(conditions);
    causes.find_map(|cause| {
        let reason = cause["reason"].as_str()?;
        Some(
            cause["message"]
                .as_str()
                .map_or(reason.into(), |message| format!("{reason}: {message}")),
        )
    })
}

#[derive(Default)]
struct Screen {
    is_terminal: bool,
    news: String,
    /// In a pipe, the last line.
    line: String,
    /// How many lines of bars are above the cursor.
    bars: usize,
}

impl Screen {
    fn show(&mut self, workload: &Workload, news: String, status: &RolloutStatus) {
        let mut line = format!("Waiting for {workload}: {news}");
        if !self.is_terminal && !status.revisions.is_empty() {
            let each = status.revisions.iter().map(|it| {
                format!(
                    "{} {}/{}",
                    label(it, status),
                    it.available_replicas,
                    it.replicas
                )
            });
            line += &format!(" [available: {}]", Vec::from_iter(each).join(", "));
        }
        if line != self.line {
            self.erase_bars();
            print_line(&line);
        }
        (self.line, self.news) = (line, news);
        self.draw_bars(status);
    }

    fn erase_bars(&mut self) {
        print(&"\x1b[A\x1b[2K".repeat(std::mem::take(&mut self.bars)));
    }

    fn draw_bars(&mut self, status: &RolloutStatus) {
        if self.is_terminal {
            let bars = bars(status);
            self.erase_bars();
            self.bars = bars.len();
            // A line that wrapped could not be erased as one.
            print(&format!("\x1b[?7l{}\x1b[?7h", bars.concat()));
        }
    }
}

fn label(revision: &RevisionStatus, status: &RolloutStatus) -> String {
    let id = &revision.revision;
    let role = match id {
        _ if *id == status.failed_revision => "failed",
        _ if *id == status.update_revision => "new",
        _ => "old",
    };
    format!(
        "{role} {}",
        if id.is_empty() { "(no revision)" } else { id }
    )
}

/// `#` stands for available replicas, and `-` for the other ones.
fn bars(status: &RolloutStatus) -> Vec<String> {
    let only = [RevisionStatus {
        revision: status.update_revision.clone(),
        replicas: status.replicas,
        available_replicas: status.available_replicas,
    }];
    let revisions = if status.revisions.is_empty() {
        &only[..]
    } else {
        &status.revisions
    };
    let total: u64 = revisions
        .iter()
        .map(|revision| u64::from(revision.replicas.unsigned_abs()))
        .sum();
    let width = |count: i32| {
        (u64::from(count.unsigned_abs()) * BAR_WIDTH as u64)
            .div_ceil(total.max(1))
            .min(BAR_WIDTH as u64) as usize
    };
    let bar = |revision: &RevisionStatus| {
        let RevisionStatus {
            replicas,
            available_replicas: available,
            ..
        } = *revision;
        let bar = format!(
            "{:-<length$}",
            "#".repeat(width(available)),
            length = width(replicas)
        );
        format!(
            "  {:<18} [{bar:<BAR_WIDTH$}] {available} of {replicas} available\n",
            plain(&label(revision, status))
        )
    };
    revisions.iter().map(bar).collect()
}
