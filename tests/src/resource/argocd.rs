//! The shipped Argo CD health check, run in Lua 5.1 on objects that the API server returns.

use std::fs;

use anyhow::{Context, Result, anyhow};
use mlua::{IntoLua, Lua, StdLib, Table};
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{example, kubectl, kustomized};
use crate::support::{Scene, set};

/// The script as Argo CD finds it, once the shipped component has been added to its settings.
async fn installed_script(scene: &Scene) -> Result<String> {
    let folder = scene.cluster.temp_dir()?;
    fs::create_dir(folder.join("health"))?;
    for file in fs::read_dir(example("myreplicaset/deploy/argocd"))? {
        let file = file?;
        fs::copy(file.path(), folder.join("health").join(file.file_name()))?;
    }
    let settings = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": { "name": "argocd-cm" },
        "data": { "url": "kept" },
    });
    fs::write(folder.join("settings.yaml"), settings.to_string())?;
    let kustomization = "namespace: argocd\nresources: [settings.yaml]\ncomponents: [health]\n";
    fs::write(folder.join("kustomization.yaml"), kustomization)?;

    let settings = kustomized(scene.cluster, &folder).await?.remove(0);
    assert_eq!(settings["metadata"]["name"], "argocd-cm");
    assert_eq!(settings["data"]["url"], "kept");
    let script = &settings["data"]["resource.customizations.health.apps.example.com_MyReplicaSet"];
    Ok(script.as_str().context("no script")?.to_owned())
}

fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    match value {
        Value::Null => Ok(mlua::Nil),
        Value::Bool(value) => value.into_lua(lua),
        Value::Number(value) => value.as_f64().into_lua(lua),
        Value::String(value) => value.as_str().into_lua(lua),
        Value::Array(items) => {
            let items = items.iter().map(|item| to_lua(lua, item));
            items.collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)
        }
        Value::Object(fields) => {
            let table = lua.create_table()?;
            for (name, value) in fields {
                table.set(name.as_str(), to_lua(lua, value)?)?;
            }
            table.into_lua(lua)
        }
    }
}

/// The status and message. As in Argo CD, the script has no string library and reads `obj`.
fn health(script: &str, object: &Value) -> mlua::Result<(String, String)> {
    let lua = Lua::new_with(StdLib::TABLE, Default::default())?;
    lua.globals().set("obj", to_lua(&lua, object)?)?;
    let health: Table = lua.load(script).eval()?;
    let message: Option<String> = health.get("message")?;
    Ok((health.get("status")?, message.unwrap_or_default()))
}

/// What the shipped script says of any `object`.
pub fn shipped_health(object: &Value) -> Result<String> {
    let script = fs::read_to_string(example("myreplicaset/deploy/argocd/health.lua"))?;
    Ok(health(&script, object)
        .map_err(|error| anyhow!("{error}"))?
        .0)
}

#[tokio::test]
async fn health_follows_a_set_through_progress_failure_and_a_stall() -> Result<()> {
    let scene = Scene::new("argocd").await?;
    let script = installed_script(&scene).await?;
    let look = || async {
        let object = serde_json::from_str(&kubectl(&scene, "get mrs web -o json").await?)?;
        health(&script, &object).map_err(|error| anyhow!("{error}"))
    };
    let becomes = async |status: &str, message: &str| {
        eventually(format!("the set is {status}: {message}"), look)
            .satisfies(|health| health.0 == status && health.1.contains(message))
            .await
    };
    let change = |replicas: i32, container: Value| {
        let template = json!({ "spec": { "containers": [container] } });
        let patch = json!({ "spec": { "replicas": replicas, "template": template } });
        kubectl(&scene, &format!("patch mrs web --type=merge -p {patch}"))
    };

    let nodes = scene.cluster.nodes();
    nodes.set_namespace(&scene.namespace, PodBehavior::Unready);
    scene.create_set(set("web", 1)).await?;
    becomes("Progressing", "has not seen the latest spec").await?;
    let _controller = scene.start();
    becomes("Progressing", "0 of 1 replicas are available").await?;
    nodes.set_namespace(&scene.namespace, PodBehavior::Ready);
    becomes("Healthy", "").await?;

    change(2, json!({ "name": "NOT_VALID", "image": "nginx" })).await?;
    becomes("Degraded", "NOT_VALID").await?;
    let probe = json!({ "tcpSocket": { "port": 1_u64 << 40 } });
    change(2, json!({ "name": "main", "livenessProbe": probe })).await?;
    becomes("Degraded", "tcpSocket.port").await?;
    change(2, json!({ "name": "main", "image": "nginx" })).await?;
    becomes("Healthy", "").await?;
    Ok(())
}
