//! The simulation calls the same functions.

use anyhow::Result;
use workload_sdk_testkit::simulation::Simulation;

use super::{installed::old_pool, laptop::assert_refused};

#[test]
fn manifests_are_converted_and_admitted_and_so_are_the_controllers_pods() -> Result<()> {
    let mut pool = old_pool("desktops", ":80");
    pool["spec"]["size"] = 2.into();
    pool["spec"]["pod"]["metadata"]["labels"][sessionpool::HOLDS_SESSIONS] = "true".into();
    let mut run = Simulation::new(sessionpool::manager)
        .apply(pool.to_string())
        .start()?;
    run.settle()?;
    let world = run.world();
    let marks = world.pods().into_iter().map(|pod| {
        pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"].clone()
    });
    assert_eq!(Vec::from_iter(marks), ["false", "false"]);

    pool["metadata"]["name"] = "twin".into();
    assert_refused(
        world.create(pool).map_err(Into::into),
        "spec.selector: selects the Pods of desktops",
    );
    assert_refused(
        world.create(old_pool("other", "80")).map_err(Into::into),
        "listen must be :PORT",
    );
    Ok(())
}
