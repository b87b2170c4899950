//! The instruction that a Pod carries for its node, on a real cluster and in a simulation.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// What a simulated node does with a Pod that is scheduled to it.
///
/// Set it with an annotation or label named [`PodBehavior::KEY`]. On a real cluster,
/// `Nodes::set_pod` goes before that and `Nodes::set_namespace` after it. A Pod that has failed or
/// succeeded stays so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PodBehavior {
    /// Running and ready.
    #[default]
    Ready,
    /// Running, but not ready.
    Unready,
    /// Pending, as if its image were being pulled.
    Pending,
    /// Failed, with exit code 1.
    Failed,
    /// Succeeded.
    Succeeded,
    /// Left wholly alone: the test writes its status, and once deleted it stays terminating.
    Manual,
}

impl PodBehavior {
    /// The annotation or label that sets a Pod's behaviour, to a value of [`as_str`](Self::as_str).
    pub const KEY: &str = "workload-sdk-testkit/behavior";

    /// The annotation that has a Pod run, ready, for so many seconds before it fails or succeeds.
    pub const RUN_SECONDS_KEY: &str = "workload-sdk-testkit/run-seconds";

    /// The annotation, with any value, that has a Pod's node find no room for a resize.
    pub const NO_ROOM_KEY: &str = "workload-sdk-testkit/no-room";

    /// How long a Pod with this behaviour and these annotations has left to run. `None` once it is to end, or if it never is.
    pub(crate) fn time_left(
        self,
        annotations: Option<&BTreeMap<String, String>>,
        started: Timestamp,
        now: Timestamp,
    ) -> Result<Option<Duration>, String> {
        let seconds = annotations.and_then(|all| all.get(Self::RUN_SECONDS_KEY));
        let Some(seconds) = seconds.filter(|_| matches!(self, Self::Failed | Self::Succeeded))
        else {
            return Ok(None);
        };
        let seconds: u32 = seconds.parse().map_err(|_| {
            format!(
                "{} is {seconds:?}, which is not a whole number",
                Self::RUN_SECONDS_KEY
            )
        })?;
        let left = SignedDuration::from_secs(seconds.into()) - now.duration_since(started);
        Ok(left.is_positive().then(|| left.unsigned_abs()))
    }

    /// The value for [`KEY`](Self::KEY): the variant's name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unready => "unready",
            Self::Pending => "pending",
            Self::Failed => "failed",
            Self::Succeeded => "succeeded",
            Self::Manual => "manual",
        }
    }

    /// Reads a value of [`KEY`](Self::KEY).
    pub(crate) fn parse(value: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|known| known.as_str() == value);
        found.ok_or_else(|| {
            let known = Self::ALL.map(Self::as_str).join(", ");
            format!("{} is {value:?}, but must be one of: {known}", Self::KEY)
        })
    }

    const ALL: [Self; 6] = [
        Self::Ready,
        Self::Unready,
        Self::Pending,
        Self::Failed,
        Self::Succeeded,
        Self::Manual,
    ];
}
