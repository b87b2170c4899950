//! The example controllers and the guide's, as their users run them.

mod fleet;
#[path = "guide/src"]
mod guide {
    mod api;
    mod controller;
}
mod pieces;
mod scaffolds;
mod sessionpool;
mod snippets;
mod volumepool;

use std::{fs, path::PathBuf};

use anyhow::Result;
use kube::Config;
use workload_sdk_testkit::eventually;

use crate::support::Scene;

fn folder(example: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../examples", example]
        .iter()
        .collect()
}

pub async fn kubectl(scene: &Scene, line: &str) -> Result<String> {
    scene.kubectl(line).await
}

/// Applies an example's sample, and its RBAC moved to the scene's namespace. Returns the
/// credentials of its service account.
pub async fn install(scene: &Scene, example: &str, sample: &str) -> Result<Config> {
    let namespace = &scene.namespace;
    for file in ["deploy/rbac.yaml", &format!("samples/{sample}.yaml")] {
        let text = fs::read_to_string(folder(example).join(file))?;
        let apply = scene.cluster.kubectl(["apply", "-f", "-", "-n", namespace]);
        apply
            .stdin(text.replace(&format!("{example}-system"), namespace))
            .await?;
    }
    let account = scene.cluster.service_account(namespace, example).await?;
    let kind = if example == "volumepool" {
        "pvc"
    } else {
        "pods"
    };
    let allowed = || {
        account
            .kubectl(["auth", "can-i", "list", kind, "-n", namespace])
            .into_future()
    };
    eventually("the role is in force", allowed)
        .is("yes\n")
        .await?;
    let mut config = account.config();
    config.default_namespace = namespace.clone();
    Ok(config)
}

/// If one outgrows its limit, look for what the framework lacks.
#[test]
fn examples_stay_short() -> Result<()> {
    for (example, limit) in [
        ("myreplicaset", 300),
        ("fleet", 150),
        ("sessionpool", 200),
        ("volumepool", 150),
        ("workloads", 4 * 200),
        ("modelserver", 120),
        ("pieces", 150),
    ] {
        let mut code = 0;
        for file in fs::read_dir(folder(example).join("src"))? {
            let path = file?.path();
            let text = fs::read_to_string(&path)?;
            let lines = text.lines().map(str::trim);
            let count = lines
                .filter(|line| !line.is_empty() && !line.starts_with("//"))
                .count();
            assert!(count <= 200, "{} has {count} lines of code", path.display());
            code += count;
        }
        println!("{example}: {code} lines of code");
        assert!(
            (1..=limit).contains(&code),
            "{example} has {code} lines of code"
        );
    }
    Ok(())
}
