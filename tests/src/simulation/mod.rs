//! The test kit's simulation: the project's own schedules on it, and the tests of the simulation itself.

mod conformance;
mod failures;
mod groups;
mod jobs;
mod rollouts;
mod runs;
mod schedules;

use workload_sdk_testkit::simulation::{Fault, Object, Simulation};

pub fn timeline_lines() -> anyhow::Result<usize> {
    Ok(std::env::var("WORKLOAD_TIMELINE_LINES").map_or(Ok(60), |it| it.parse())?)
}

/// MyReplicaSet without its schema, which takes a debug build a second to generate.
const SET_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: myreplicasets.apps.example.com }
spec:
  group: apps.example.com
  scope: Namespaced
  names: { kind: MyReplicaSet, plural: myreplicasets }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true }
";

/// The CRD of another kind without its schema.
fn bare_crd(kind: &str, group: &str) -> String {
    SET_CRD
        .replace("MyReplicaSet", kind)
        .replace("myreplicaset", &kind.to_lowercase())
        .replace("apps.example.com", group)
}

/// The faults that take away what counting rests on: a write that is undone, comes back or is changed on its way.
const BEYOND_COUNTING: [Fault; 4] = [
    Fault::StorageRestore,
    Fault::WriteAfterRestart,
    Fault::DuplicateCreate,
    Fault::AlteredCreate,
];

/// The controller has chosen to remove it. The label says so even if `retire` has not been called yet, and
/// how a job's Pod ends need not count then.
fn is_withdrawn(pod: &Object) -> bool {
    pod.label("workload-sdk/draining").is_some()
}

/// Gives each seed to one of the `mixes`, so that it replays by itself. `soak` is the run's name in `cargo xtask soak`.
fn play_mixes(soak: &str, mixes: Vec<Simulation>) -> anyhow::Result<()> {
    let first = crate::support::seed()?;
    let count = mixes.len() as u64;
    let cases = crate::support::cases(count.max(15) * 2)?;
    let mut failures = Vec::new();
    for (position, mix) in (0..).zip(mixes) {
        let seeds = (0..cases).map(|case| first.wrapping_add(case));
        let seeds = Vec::from_iter(seeds.filter(|seed| seed % count == position));
        if !seeds.is_empty() {
            match mix.timeline_lines(timeline_lines()?).run(seeds) {
                Ok(report) => println!("{report}\n"),
                Err(error) => failures.push(error.to_string()),
            }
        }
    }
    anyhow::ensure!(
        failures.is_empty(),
        "{}\n\nreplay with `cargo xtask soak {soak} --seed SEED --cases 1`",
        failures.join("\n\n")
    );
    Ok(())
}
