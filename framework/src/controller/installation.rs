//! This installation of the program, and what the Leases of its other installations say about them.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Error,
    api::object::check_dns_subdomain,
    client::{
        ApiError,
        lease::{Coverage, Observer, holder},
    },
};

/// An installation that no owner has named for this long is forgotten.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// The processes that share one Lease.
pub(crate) struct Installation {
    /// `NAMESPACE/NAME` of that Lease.
    pub name: String,
    pub retry_period: Duration,
    pub lease_duration: Duration,
    client: Client,
    others: Mutex<HashMap<String, Other>>,
}

/// What another installation's Lease shows.
#[derive(Clone)]
pub(super) enum Activity {
    /// Its Lease is held. The holder is a host's name and a random suffix.
    Running {
        holder: String,
        coverage: Option<Coverage>,
    },
    /// Its Lease has expired or has been given up, so none of its writes can still commit.
    Stopped,
    /// The roles do not allow a look at its Lease.
    Unknown,
}

struct Other {
    observer: Observer,
    /// With the time at which the read was sent.
    last_read: Option<(Instant, Activity)>,
}

impl Installation {
    pub fn new(
        name: String,
        client: Client,
        retry_period: Duration,
        lease_duration: Duration,
    ) -> Self {
        Self {
            name,
            retry_period,
            lease_duration,
            client,
            others: Mutex::default(),
        }
    }

    /// What the installation of this name was doing no longer ago than `age`. Many owners share one read.
    pub(super) async fn activity_of(&self, other: &str, age: Duration) -> Result<Activity, Error> {
        let asked_at = Instant::now();
        // The name comes from an annotation, and becomes a part of a URL.
        let is_valid = |name: &str| check_dns_subdomain("name", name).is_ok();
        let lease = other.split_once('/');
        let Some((namespace, name)) =
            lease.filter(|(namespace, name)| is_valid(namespace) && is_valid(name))
        else {
            return Ok(Activity::Stopped);
        };
        let mut others = self.others.lock().await;
        others.retain(|_, it| {
            it.last_read
                .as_ref()
                .is_some_and(|(at, _)| at.elapsed() < REMEMBERED_FOR)
        });
        let known = others.entry(other.to_owned()).or_insert_with(|| Other {
            observer: Observer::new(self.retry_period * 3 / 2),
            last_read: None,
        });
        if let Some((sent, activity)) = &known.last_read
            && *sent + age > asked_at
        {
            return Ok(activity.clone());
        }

        let sent = Instant::now();
        let leases = Api::<Lease>::namespaced(self.client.clone(), namespace);
        let activity = match leases.get_opt(name).await.map_err(ApiError::from) {
            Ok(lease) => {
                let spec = lease.as_ref().map(|it| it.spec.clone().unwrap_or_default());
                if known.observer.wait(spec.as_ref(), "").is_zero() {
                    Activity::Stopped
                } else {
                    Activity::Running {
                        holder: spec
                            .as_ref()
                            .and_then(holder)
                            .unwrap_or_default()
                            .to_owned(),
                        coverage: lease.as_ref().and_then(Coverage::of),
                    }
                }
            }
            Err(error) if error.code() == Some(403) => Activity::Unknown,
            Err(error) => {
                return Err(error.into_error("FailedRead", &format!("read the Lease {other}")));
            }
        };
        known.last_read = Some((sent, activity.clone()));
        Ok(activity)
    }
}
