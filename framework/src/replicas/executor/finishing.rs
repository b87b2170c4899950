//! Taking each Pod whose update in place has begun through the rest of it, and opening the gates of new Pods.
//!
//! Such a Pod counts as unavailable throughout, so none of this concerns the planner. It goes on whatever the strategy says
//! by now, since a Pod would otherwise be left without its traffic.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::state::Executor;
use crate::{
    Error, Meta, View,
    api::object::{
        Edit, Entry, Style, Uid,
        in_place::{Container, GATE, Next, ORDER, Order, Receipt},
    },
    children::Removal,
    client::Attempt,
    clock,
    plan::MAX_PER_CALL,
    writer::{EVICTION_BLOCKED, Intent, Memory, REQUESTS_AT_ONCE, Write, concurrently},
};

/// How long endpoints, proxies and disruption budgets get to notice that a Pod is unready, before it restarts.
const TIME_TO_WITHDRAW: Duration = Duration::from_secs(2);

/// When each Pod that is to restart was first seen to be unready.
#[derive(Default)]
struct Withdrawn(HashMap<Uid, Instant>);

impl Memory for Withdrawn {}

enum Task {
    /// A member of a group gets the revision that its leader has.
    CatchUp(Edit),
    /// With a receipt, this ends the update.
    OpenGate(Option<Receipt>),
    CloseGate {
        asks_the_budget: bool,
    },
    Send(Order, BTreeMap<String, Container>),
}

fn next_of<V>(pod: &Entry<V>) -> Option<&Next> {
    let state = pod
        .meta()
        .in_place
        .as_ref()
        .filter(|_| !pod.meta().is_deleting())?;
    state.next.as_ref()
}

/// Whether it may still get traffic in the containers that it is to lose.
fn is_yet_to_withdraw<V>(pod: &Entry<V>) -> bool {
    matches!(
        next_of(pod),
        Some(Next::Withdraw { .. } | Next::AwaitWithdrawal)
    )
}

/// Whether its gate is closed for a restart that has not been asked for yet.
fn is_withdrawing<V>(pod: &Entry<V>) -> bool {
    is_gate_closed(pod) && matches!(next_of(pod), Some(Next::AwaitWithdrawal | Next::Send(_)))
}

fn is_gate_closed<V>(pod: &Entry<V>) -> bool {
    pod.meta()
        .in_place
        .as_ref()
        .is_some_and(|state| state.is_gate_closed)
}

impl<V: View<Resource: Serialize>> Executor<'_, V> {
    /// Returns whether there was any Pod to look at.
    pub(super) async fn continue_updates(&mut self) -> bool {
        let call = self.call;
        let busy = call.entries(|pod| {
            next_of(pod).is_some()
                && !pod.state().has_ended()
                && call.group.matches(pod.meta().labels())
        });
        if busy.is_empty() {
            return false;
        }
        let mut tasks = self.tasks_for(&busy);
        if tasks.len() > MAX_PER_CALL {
            tasks.truncate(MAX_PER_CALL);
            self.writer.pass.continue_later();
        }
        let this = &*self;
        let results = concurrently(
            REQUESTS_AT_ONCE,
            tasks,
            |(pod, task): (Meta, Task)| async move { this.carry_out(&pod, task).await },
        );
        for error in results.await.into_iter().filter_map(Result::err) {
            if error.reason() == EVICTION_BLOCKED {
                self.blocked += 1;
                self.writer.pass.warn(&error);
            } else {
                self.removal_errors.push(error);
            }
        }
        true
    }

    fn tasks_for(&self, busy: &[Entry<V>]) -> Vec<(Meta, Task)> {
        let call = self.call;
        let now = Instant::now();
        let earlier = self
            .writer
            .remember(|Withdrawn(times)| std::mem::take(times))
            .unwrap_or_default();
        let mut withdrawn = HashMap::new();
        // A budget is spent only once a Pod shows as unready, so the next must not ask before.
        let mut may_ask_the_budget = !busy.iter().any(is_withdrawing);
        let mut tasks = Vec::new();
        for pod in busy {
            let meta = pod.meta();
            let Some((state, next)) = meta.in_place.as_ref().zip(next_of(pod)) else {
                continue;
            };
            let group = call.group_of(meta);
            let members = || group.iter().flat_map(|group| group.members.values());
            if let Some(group) = group.as_ref().filter(|group| group.has_members_behind) {
                if group.speaker.meta().uid == meta.uid {
                    tasks.extend(self.catch_up(pod));
                }
                continue;
            }
            let restarts = state.pending.as_ref().is_some_and(|order| order.restarts);
            let task = match next {
                Next::OpenGate => Task::OpenGate(None),
                // After a change back to the template before, a member that had not restarted yet is done at once.
                Next::Finish(_) if restarts && members().any(is_yet_to_withdraw) => continue,
                Next::Finish(receipt) => Task::OpenGate(Some(*receipt)),
                Next::Replace(cause) => {
                    self.fall_back(meta, cause);
                    continue;
                }
                // It has become protected since it was chosen, as a server does that has just been given players.
                Next::Withdraw { .. } | Next::AwaitWithdrawal | Next::Send(_)
                    if restarts && call.protects(pod) =>
                {
                    tasks.extend(
                        state
                            .is_gate_closed
                            .then(|| (meta.clone(), Task::OpenGate(None))),
                    );
                    continue;
                }
                Next::Withdraw { is_ready } => {
                    // A member that waits behind its gate has spent the group's share of the budget.
                    let is_group_withdrawing = members().any(is_gate_closed);
                    let asks_the_budget =
                        call.removal == Removal::Evict && *is_ready && !is_group_withdrawing;
                    if asks_the_budget && !std::mem::take(&mut may_ask_the_budget) {
                        continue;
                    }
                    Task::CloseGate { asks_the_budget }
                }
                Next::AwaitWithdrawal | Next::AwaitKubelet => continue,
                // Its replacement can be long in coming, as while it is protected.
                Next::Send(_) if self.sources.updates.is_some_and(|it| it.is_refused(meta)) => {
                    continue;
                }
                Next::Send(containers) => {
                    if restarts {
                        let since = *withdrawn
                            .entry(meta.uid.clone())
                            .or_insert(earlier.get(&meta.uid).copied().unwrap_or(now));
                        if now < since + TIME_TO_WITHDRAW {
                            self.ask_again_at(since + TIME_TO_WITHDRAW);
                            continue;
                        } else if members().any(is_yet_to_withdraw) {
                            continue;
                        }
                    }
                    Task::Send(
                        state.pending.clone().unwrap_or_default(),
                        containers.clone(),
                    )
                }
            };
            tasks.push((meta.clone(), task));
        }
        self.writer.remember(|Withdrawn(times)| *times = withdrawn);
        tasks
    }

    fn catch_up(&self, leader: &Entry<V>) -> Vec<(Meta, Task)> {
        let revision = leader.meta().labels().get(&self.call.revision_label);
        let edits = self
            .sources
            .updates
            .zip(revision)
            .and_then(|(updates, id)| updates.edits(self.call.members_of(leader), id));
        if edits.is_none() {
            self.fall_back(
                leader.meta(),
                "the other members of its group cannot follow",
            );
        }
        edits
            .into_iter()
            .flatten()
            .map(|(member, edit)| (member, Task::CatchUp(edit)))
            .collect()
    }

    async fn carry_out(&self, pod: &Meta, task: Task) -> Result<(), Error> {
        self.writer.pass.ensure_current()?;
        match task {
            Task::CatchUp(edit) => self
                .send_update(pod, edit, Intent::Update("group"))
                .await
                .map(drop),
            Task::OpenGate(receipt) => self.set_gate(pod, "True", receipt).await,
            Task::CloseGate { asks_the_budget } => {
                if asks_the_budget {
                    self.writer.ensure_budget_allows_restart(pod).await?;
                }
                self.set_gate(pod, "False", None).await
            }
            Task::Send(order, containers) => match self.send_order(pod, order, &containers).await {
                // A server that has no such subresource answers 404.
                Err(error)
                    if error.is_refusal()
                        || error.status().is_some_and(|status| status.code == 404) =>
                {
                    self.fall_back(pod, error.message());
                    Ok(())
                }
                result => result,
            },
        }
    }

    async fn set_gate(
        &self,
        pod: &Meta,
        status: &str,
        receipt: Option<Receipt>,
    ) -> Result<(), Error> {
        let mut condition = json!({ "type": GATE, "status": status, "lastTransitionTime": format!("{:.0}", clock::now()) });
        if let Some(receipt) = receipt {
            condition["message"] = json!(receipt).to_string().into();
        }
        let edit = strategic(
            Some("status"),
            "status",
            json!({ "conditions": [condition] }),
        );
        self.patch(pod, edit).await.map(drop)
    }

    /// A resize cannot change the annotation too. If the second write fails, the first is repeated, which does no harm.
    async fn send_order(
        &self,
        pod: &Meta,
        mut order: Order,
        containers: &BTreeMap<String, Container>,
    ) -> Result<(), Error> {
        let spec = |field: &str, values: Vec<(String, Value)>| {
            let mut lists = BTreeMap::<_, Vec<_>>::new();
            for (name, value) in values {
                if let Some(container) = containers.get(&name) {
                    lists
                        .entry(container.list)
                        .or_default()
                        .push(json!({ "name": name, field: value }));
                }
            }
            json!(lists)
        };
        let mut target = pod.clone();
        let resources = Vec::from_iter(std::mem::take(&mut order.resources));
        if !resources.is_empty() {
            let edit = strategic(Some("resize"), "spec", spec("resources", resources));
            let Some(resized) = self.patch(pod, edit).await? else {
                return Ok(());
            };
            target = resized;
            order.is_resized = true;
        }
        let mut images = Vec::new();
        for (name, image) in std::mem::take(&mut order.images) {
            let old = containers
                .get(&name)
                .map(|container| (container.id.clone(), container.image.clone()));
            order.replaced.extend(old.map(|old| (name.clone(), old)));
            images.push((name, image.into()));
        }
        let edit = strategic(None, "spec", spec("image", images));
        let edit = edit.with_metadata("annotations", json!({ ORDER: json!(order).to_string() }));
        self.patch(&target, edit).await.map(drop)
    }

    /// `None` after a conflict.
    async fn patch(&self, target: &Meta, edit: Edit) -> Result<Option<Meta>, Error> {
        Ok(
            match self
                .writer
                .send(Write::Patch {
                    target,
                    intent: Intent::Patch,
                    edit,
                })
                .await?
            {
                Attempt::Applied(after) => after.map(|after| after.meta().clone()),
                Attempt::Conflict(_) => {
                    // The change behind it may be one that the view does not show, which wakes nobody.
                    self.writer.pass.continue_later();
                    None
                }
            },
        )
    }
}

fn strategic(subresource: Option<&str>, field: &str, value: Value) -> Edit {
    Edit {
        body: serde_json::Map::from_iter([(field.to_owned(), value)]),
        subresource: subresource.map(Into::into),
        style: Style::Strategic,
    }
}
