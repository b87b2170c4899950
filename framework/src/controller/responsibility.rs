//! Which installation reconciles an owner that several watch.
//!
//! A Lease keeps apart only the processes that share it. So an annotation on each owner names the Lease of
//! the installation that is responsible for it, and the others leave the owner alone while that is held.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    installation::{Activity, Installation},
    owner::Owner,
    reconcile::Reconcile,
    shared::{Responsibility, Shared},
};
use crate::{
    Error,
    api::object::{Edit, Key},
    client::Attempt,
    ownership::CONFLICT_RETRIES,
};

/// The annotation's value once an installation has finished with an owner that has left its selector.
const HANDED_OVER: &str = "";
/// How long an installation gets to hand an owner over, if it may be running but is not known to watch that.
const TIME_TO_HAND_OVER: Duration = Duration::from_secs(60);

impl<O: Owner> Reconcile<O> {
    /// Returns when to ask again, if the owner must be left alone for now.
    pub async fn take_responsibility(&self) -> Result<Option<Duration>, Error> {
        let Some(installation) = self.controller.installation.as_deref() else {
            return Ok(None);
        };
        let owner = self.owner();
        let before = self.responsibility();
        let named = owner.installation(&self.controller.annotation);
        match (named, &before) {
            (Some(name), Responsibility::Elsewhere { .. }) if name == installation.name => {
                self.take_over_after(installation.lease_duration);
            }
            (Some(name), _) if name == installation.name => {}
            (Some(HANDED_OVER), _) => {
                self.take_over_after(Duration::ZERO);
                self.sign(installation).await?;
            }
            (Some(other), _) => self.take_over_if_left(installation, other).await?,
            // `kubectl replace` drops the annotation, and that installation is about to put it back.
            (None, Responsibility::Elsewhere { other, .. }) => {
                self.take_over_if_left(installation, other).await?
            }
            (None, _) => self.sign(installation).await?,
        }
        Ok(match self.responsibility() {
            Responsibility::Ours => None,
            Responsibility::Elsewhere { .. } => Some(installation.retry_period),
            Responsibility::TakenOver { quiet_at } => {
                Some(quiet_at.saturating_duration_since(Instant::now()))
                    .filter(|left| !left.is_zero())
            }
        })
    }

    /// After a takeover, the caches may lack the other installation's last writes.
    pub async fn catch_up(&self) -> Result<(), Error> {
        if matches!(self.responsibility(), Responsibility::TakenOver { .. }) {
            self.pass.catch_up().await?;
            self.set_responsibility(Responsibility::Ours);
        }
        Ok(())
    }

    async fn take_over_if_left(
        &self,
        installation: &Installation,
        other: &str,
    ) -> Result<(), Error> {
        let (mut since, mut is_reported) = match self.responsibility() {
            Responsibility::Elsewhere {
                other: same,
                since,
                is_reported,
            } if same == other => (since, is_reported),
            _ => (Instant::now(), false),
        };
        let activity = installation
            .activity_of(other, installation.retry_period)
            .await?;
        if let Activity::Running {
            holder,
            coverage: Some(coverage),
        } = &activity
            && coverage.includes(self.owner().identity())
        {
            since = Instant::now();
            if !std::mem::replace(&mut is_reported, true) {
                self.report_overlap(installation, other, holder);
            }
            self.record(|record| record.still_named = None);
        }
        if self.record(|record| record.still_named.as_deref() == Some(other)) == Some(true) {
            return Ok(());
        }
        let has_stopped = matches!(activity, Activity::Stopped);
        if !has_stopped && since.elapsed() < TIME_TO_HAND_OVER {
            let other = other.to_owned();
            self.set_responsibility(Responsibility::Elsewhere {
                other,
                since,
                is_reported,
            });
            return Ok(());
        }

        // This comes first too, since the write may commit although it fails.
        self.take_over_after(installation.lease_duration);
        self.sign(installation).await?;
        // If it is running, it needs time to see the annotation and to finish its writes. If it has still
        // stopped, its next leader will list the owner as it is now.
        let activity = installation.activity_of(other, Duration::ZERO).await?;
        self.take_over_after(match activity {
            Activity::Stopped => Duration::ZERO,
            _ => installation.lease_duration,
        });
        tracing::info!(
            from = other,
            "took the owner over from another installation"
        );
        Ok(())
    }

    fn report_overlap(&self, installation: &Installation, other: &str, holder: &str) {
        let host = holder.rsplit_once('_').map_or(holder, |(host, _)| host);
        let message = format!(
            "the installation with the Lease {other}, led by {host}, reconciles this object. The one with the \
             Lease {} watches it too, and leaves it alone",
            installation.name,
        );
        tracing::warn!("{message}");
        self.publish(true, "ReconciledElsewhere", message);
    }

    /// Names this installation in the annotation, provided that the annotation is as it was found.
    async fn sign(&self, installation: &Installation) -> Result<(), Error> {
        let (found, key) = (self.owner(), &self.controller.annotation);
        let signed = self.patch_owner(
            "name its installation in an annotation",
            |owner| match owner {
                Some(owner) if owner.installation(key) == found.installation(key) => {
                    Ok(Some(naming(key, &installation.name)))
                }
                _ => Err(Error::conflict("the owner has changed")),
            },
        );
        match self.without_waking(signed).await {
            // A policy that forbids changes to the owner must not stop its children from being replaced.
            Err(error) if error.is_refusal() => {
                self.pass.warn(&error);
                self.record(|record| {
                    record.still_named = found.installation(key).map(str::to_owned)
                });
                Ok(())
            }
            signed => signed,
        }
    }

    fn take_over_after(&self, wait: Duration) {
        self.set_responsibility(Responsibility::TakenOver {
            quiet_at: Instant::now() + wait,
        });
    }

    fn responsibility(&self) -> Responsibility {
        self.record(|record| record.responsibility.clone())
            .unwrap_or_default()
    }

    fn set_responsibility(&self, responsibility: Responsibility) {
        self.record(|record| record.responsibility = responsibility);
    }
}

impl<O: Owner> Shared<O> {
    /// For an owner that has left the cache with no write unconfirmed. If it has only left the owner selector,
    /// this lets the next installation begin at once. After a failure, that waits for a minute.
    pub async fn hand_over(&self, key: &Key) {
        let owners = self.owners.objects();
        let Some(installation) = self
            .installation
            .as_ref()
            .filter(|_| owners.filter().can_hide())
        else {
            return;
        };
        let mut found = owners.get(key).await.ok().flatten();
        for _ in 0..CONFLICT_RETRIES {
            let Some(owner) = found.as_ref().and_then(|entry| entry.child()) else {
                return;
            };
            if !owner.identity().hidden
                || owner.installation(&self.annotation) != Some(&installation.name)
            {
                return;
            }
            match owners
                .patch(owner.identity(), naming(&self.annotation, HANDED_OVER))
                .await
            {
                Ok(Attempt::Conflict(live)) => found = live,
                Ok(Attempt::Applied(_)) | Err(_) => return,
            }
        }
    }
}

fn naming(annotation: &str, installation: &str) -> Edit {
    Edit::metadata("annotations", json!({ annotation: installation }))
}
