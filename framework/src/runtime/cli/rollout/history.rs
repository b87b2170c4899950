//! `rollout history`.

use serde_json::Value;

use super::{
    changes,
    output::{print, print_line},
    workload::Workload,
};
use crate::{
    BoxError,
    replicas::revisions::{Data, id_of},
};

/// With a `number`, prints the template of that revision.
pub(super) async fn show(workload: &Workload, number: Option<i64>) -> Result<(), BoxError> {
    let seen = workload
        .read()
        .await
        .map_err(|error| workload.explain("read", &error))?;
    let revisions = workload.revisions(&seen).await?;
    if let Some(number) = number {
        let data = revisions
            .iter()
            .find(|revision| revision.number == number)
            .and_then(|revision| revision.data());
        let data = data.ok_or_else(|| format!("{workload} has no revision {number}"))?;
        print(&serde_saphyr::to_string::<Value>(&data.template)?);
        return Ok(());
    }
    let status = &seen.status;
    let row = |number: &str, id: &str, state: &str, change: &str| {
        print_line(format!("{number:<10}{id:<12}{state:<10}{change}").trim_end())
    };
    row("REVISION", "ID", "STATE", "CHANGES");
    let mut earlier: Option<Data> = None;
    for revision in &revisions {
        let id = id_of(revision);
        let states = [
            ("failed", &status.failed_revision),
            ("undone", &status.undone_revision),
            ("current", &status.current_revision),
            ("updating", &status.update_revision),
        ];
        let state = states
            .into_iter()
            .find(|(_, holder)| *holder == id)
            .map_or("", |(state, _)| state);
        let data = revision.data();
        let changes = earlier
            .as_ref()
            .zip(data.as_ref())
            .map(|(old, new)| changes::between(old, new));
        let mut changes = changes.into_iter().flatten();
        row(
            &revision.number.to_string(),
            id,
            state,
            &changes.next().unwrap_or_default(),
        );
        changes.for_each(|change| row("", "", "", &change));
        earlier = data;
    }
    Ok(())
}
