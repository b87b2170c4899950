//! A kubeconfig that a test edits, and what the program makes of it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    operations::replica::Replica,
    support::{Scene, set},
};

/// Starts as the administrator's, which leads straight to the API server.
pub struct Kubeconfig<'a> {
    scene: &'a Scene,
    folder: PathBuf,
    document: Value,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Kubeconfig<'a> {
    pub fn new(scene: &'a Scene) -> Result<Self> {
        Ok(Self {
            scene,
            variables: Vec::new(),
            folder: scene.cluster.temp_dir()?,
            document: serde_json::from_slice(&fs::read(scene.cluster.kubeconfig())?)?,
        })
    }

    /// Sets one field of the cluster.
    pub fn cluster(mut self, field: &str, value: impl serde::Serialize) -> Self {
        self.document["clusters"][0]["cluster"][field] = json!(value);
        self
    }

    pub fn user(mut self, user: Value) -> Self {
        self.document["users"][0]["user"] = user;
        self
    }

    /// Sets an environment variable of the program.
    pub fn variable(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    pub fn save(&self) -> Result<PathBuf> {
        let path = self.folder.join("kubeconfig");
        fs::write(&path, self.document.to_string())?;
        Ok(path)
    }

    pub fn start(&self, flags: &[&str]) -> Result<Replica> {
        Replica::spawn(
            Replica::command(self.scene, &self.save()?)
                .envs(self.variables.clone())
                .args(flags),
        )
    }

    /// The program must reconcile a new set, and stop cleanly. Returns its log.
    pub async fn works(&self) -> Result<String> {
        let name = format!("web-{}", fastrand::u32(..));
        let replica = self.start(&[])?;
        self.scene.create_set(set(&name, 1)).await?;
        let ready = self.scene.status(&name, |it| it.replicas == 1).await;
        ready.with_context(|| replica.process.stderr())?;
        replica.stop().await
    }

    /// The program must fail with a last line that holds each of `words`. Returns its log.
    pub async fn fails_saying(&self, words: &[&str]) -> Result<String> {
        let process = self.start(&["--leader-elect"])?.process;
        let (status, log) = (process.wait().await?, process.stderr());
        assert_eq!(status.code(), Some(1), "{log}");
        assert!(!log.contains("panicked"), "{log}");
        let last = log.lines().last().unwrap_or_default();
        for word in words {
            assert!(last.contains(word), "no {word:?} in: {log}");
        }
        Ok(log)
    }
}

/// Replaces a file in one step, as the kubelet does.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, content)?;
    Ok(fs::rename(draft, path)?)
}

/// A user whose credential plugin prints the file `status` as its result, and adds a line to the
/// file `runs` beside it.
pub fn plugin(status: &Path) -> Value {
    let version = "client.authentication.k8s.io/v1";
    let script = format!(
        r#"echo >>"${{0%/*}}/runs"; read -r status <"$0"
        printf '{{"apiVersion":"{version}","kind":"ExecCredential","status":%s}}' "$status""#
    );
    json!({ "exec": {
        "apiVersion": version,
        "command": "/bin/sh",
        "args": ["-c", script, status],
        "interactiveMode": "Never",
    } })
}
