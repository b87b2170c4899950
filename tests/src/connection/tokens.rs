//! Tokens as files and plugins give them, and their replacement under a running leader.

use std::{fs, path::Path, time::Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{
    kubeconfig::{Kubeconfig, plugin, replace},
    renewed,
};
use crate::{
    operations::replica::Replica,
    support::{Scene, set},
};

fn token_in(kubeconfig: &Path) -> Result<String> {
    let document: Value = serde_json::from_slice(&fs::read(kubeconfig)?)?;
    let token = document["users"][0]["user"]["token"].as_str();
    Ok(token.context("no token")?.into())
}

/// The token of a new account `doomed`, which may do anything in the scene's namespace.
async fn revocable_token(scene: &Scene) -> Result<String> {
    let (cluster, namespace) = (scene.cluster, &*scene.namespace);
    let access = cluster.service_account(namespace, "doomed").await?;
    let bind = format!(
        "create rolebinding doomed -n {namespace} --clusterrole=cluster-admin \
         --serviceaccount={namespace}:doomed"
    );
    cluster.kubectl(bind.split(' ')).await?;
    let can_list = ["auth", "can-i", "list", "pods", "-n", namespace];
    eventually("the role", || access.kubectl(can_list).into_future())
        .is("yes\n")
        .await?;
    token_in(access.kubeconfig())
}

/// The API server remembers a good token for 10 s more.
async fn revoke(scene: &Scene) -> Result<()> {
    let delete = ["delete", "serviceaccount", "doomed", "-n", &scene.namespace];
    scene.cluster.kubectl(delete).await?;
    Ok(())
}

/// The leader must meet a 401, and go on without a failed renewal.
pub async fn recovers(scene: &Scene, leader: Replica) -> Result<String> {
    leader.logs("read the credentials again").await?;
    renewed(scene, 1).await?;
    scene.create_set(set("web", 2)).await?;
    scene.status("web", |it| it.replicas == 2).await?;
    let log = leader.stop().await?;
    assert!(!log.contains("Unauthorized"), "{log}");
    Ok(log)
}

#[tokio::test]
async fn space_around_a_token_is_ignored() -> Result<()> {
    let scene = Scene::new("newline").await?;
    let token = token_in(scene.cluster.kubeconfig())?;
    let file = scene.cluster.temp_dir()?.join("token");
    for ending in ["\n", "\r\n"] {
        fs::write(&file, format!("{token}{ending}"))?;
        let user = json!({ "token": "", "tokenFile": file });
        Kubeconfig::new(&scene)?.user(user).works().await?;
    }
    let user = json!({ "token": format!("{token}\n") });
    Kubeconfig::new(&scene)?.user(user).works().await.map(drop)
}

#[tokio::test]
async fn unusable_token_is_named_but_not_quoted() -> Result<()> {
    let scene = Scene::new("bad-token").await?;
    let folder = scene.cluster.temp_dir()?;
    fs::write(folder.join("two"), "hunter2\nhunter2\n")?;
    fs::write(folder.join("empty"), "\n")?;
    let file = |name| json!({ "tokenFile": folder.join(name) });
    let oidc = json!({ "name": "oidc", "config": { "id-token": "hunter2\nhunter2" } });
    for (user, words) in [
        (file("two"), "two must hold one token"),
        (file("empty"), "empty must hold one token"),
        (file("absent"), "cannot read the token file"),
        (json!({ "token": "hunter2\nhunter2" }), "on one line"),
        (json!({ "auth-provider": oidc }), "on one line"),
    ] {
        let kubeconfig = Kubeconfig::new(&scene)?.user(user);
        let log = kubeconfig.fails_saying(&[words]).await?;
        assert!(!log.contains("hunter2"), "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn revoked_token_is_read_again_and_the_lease_is_kept() -> Result<()> {
    type Content = fn(&str) -> String;
    let replaced = async |user: fn(&Path) -> Value, content: Content| {
        let scene = Scene::new("revoked").await?;
        let file = scene.cluster.temp_dir()?.join("credential");
        let old = revocable_token(&scene).await?;
        let new = token_in(scene.cluster.kubeconfig())?;
        replace(&file, content(&old))?;
        let kubeconfig = Kubeconfig::new(&scene)?.user(user(&file));
        let leader = kubeconfig.start(&["--leader-elect"])?;
        leader.ready().await?;

        replace(&file, content(&new))?;
        revoke(&scene).await?;
        let log = recovers(&scene, leader).await?;
        assert!(!log.contains(&old) && !log.contains(&new), "{log}");
        anyhow::Ok(())
    };
    tokio::try_join!(
        replaced(|file| json!({ "tokenFile": file }), str::to_owned),
        replaced(plugin, |token| json!({ "token": token }).to_string()),
        replaced(plugin, |token| {
            json!({ "token": token, "expirationTimestamp": "2120-01-01T00:00:00Z" }).to_string()
        }),
    )?;
    Ok(())
}

#[tokio::test]
async fn lasting_401_runs_the_plugin_at_most_once_a_second_until_it_helps() -> Result<()> {
    let scene = Scene::new("refused").await?;
    let folder = scene.cluster.temp_dir()?;
    let status = folder.join("status");
    let issue = |token| replace(&status, json!({ "token": token }).to_string());
    issue(revocable_token(&scene).await?)?;
    let kubeconfig = Kubeconfig::new(&scene)?.user(plugin(&status));
    let replica = kubeconfig.start(&[])?;
    replica.ready().await?;
    revoke(&scene).await?;

    // Each new set makes requests, which are refused once the server has forgotten the token.
    let runs = || async {
        let name = format!("idle-{}", fastrand::u32(..));
        scene.create_set(set(&name, 0)).await?;
        anyhow::Ok(fs::read(folder.join("runs"))?.len())
    };
    let first = eventually("a reload", runs).satisfies(|it| *it > 1).await?;
    let started = Instant::now();
    let last = eventually("more reloads", runs);
    let last = last.satisfies(|it| *it >= first + 4).await?;
    assert!(last - first <= started.elapsed().as_secs() as usize + 2);

    replace(&status, "not JSON: [")?;
    replica.logs("cannot read the credentials again").await?;
    issue(token_in(scene.cluster.kubeconfig())?)?;
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await.map(drop)
}

#[tokio::test]
async fn token_file_outranks_a_token_unless_it_cannot_be_read() -> Result<()> {
    let scene = Scene::new("both-tokens").await?;
    let (good, file) = (
        token_in(scene.cluster.kubeconfig())?,
        scene.cluster.temp_dir()?.join("token"),
    );
    let user = |token: &str| json!({ "token": token, "tokenFile": file });
    Kubeconfig::new(&scene)?.user(user(&good)).works().await?;
    fs::write(&file, good)?;
    Kubeconfig::new(&scene)?
        .user(user("expired"))
        .works()
        .await
        .map(drop)
}
