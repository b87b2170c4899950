//! The names of a new controller, checked against what Cargo and Kubernetes accept.

use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Its namespace has `-system` after it, and may have 63 characters.
const LONGEST_PROGRAM: usize = 56;
/// The kind of its list has `List` after it, and may have 63 characters.
const LONGEST_KIND: usize = 59;
/// The CRD's name has the plural before it, and may have 253 characters.
const LONGEST_GROUP: usize = 190;
/// Cargo's own folders, and the crates that the new one depends on.
const TAKEN_IN_CARGO: &str = "build deps examples incremental k8s-openapi serde serde-json tokio \
    workload-sdk workload-sdk-testkit";
/// `manifests` refuses these, because the cluster has roles, a namespace or a Service that they would replace.
const TAKEN_IN_KUBERNETES: &str = "admin cluster-admin edit view kube kubernetes";
/// kubectl and the simulation would take these for the built-in kinds.
const BUILT_IN_KINDS: &str = "ConfigMap ControllerRevision CronJob DaemonSet Deployment Event Job Lease List \
    Namespace Node PersistentVolumeClaim Pod PodDisruptionBudget ReplicaSet Secret Service ServiceAccount \
    StatefulSet Status";

#[derive(Debug)]
pub struct Names {
    /// Of the crate, its program and its objects in a cluster.
    pub program: String,
    pub kind: String,
    pub group: String,
}

impl Names {
    pub fn new(folder: &Path, kind: Option<&str>, group: &str) -> Result<Self> {
        let name = folder
            .file_name()
            .context("name the folder without `..` at its end")?;
        let name = &*name.to_string_lossy();
        let words = Vec::from_iter(name.split(['-', '_']));
        ensure!(
            words.iter().all(|word| is_alphanumeric(word))
                && name.starts_with(|it: char| it.is_ascii_alphabetic())
                && name.len() <= LONGEST_PROGRAM,
            "the folder's name {name:?} also names the program, so it must begin with a letter and have at most \
             {LONGEST_PROGRAM} letters, digits and single dashes or underscores between them"
        );
        let program = words.join("-").to_lowercase();
        ensure!(
            !TAKEN_IN_CARGO.split(' ').any(|it| it == program),
            "Cargo cannot give this crate the name {program:?}; choose another folder"
        );
        ensure!(
            !TAKEN_IN_KUBERNETES.split(' ').any(|it| it == program),
            "Kubernetes uses the name {program:?} for objects of its own; choose another folder"
        );
        let capitalized = words
            .iter()
            .map(|word| word[..1].to_uppercase() + &word[1..]);
        let kind = kind.map_or_else(|| capitalized.collect(), String::from);
        check_kind(&kind)?;
        check_group(group)?;
        Ok(Self {
            program,
            kind,
            group: group.into(),
        })
    }
}

fn is_alphanumeric(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric())
}

fn check_kind(kind: &str) -> Result<()> {
    ensure!(
        is_alphanumeric(kind)
            && kind.starts_with(|it: char| it.is_ascii_uppercase())
            && (2..=LONGEST_KIND).contains(&kind.len()),
        "the kind {kind:?} must begin with a capital letter and have 2 to {LONGEST_KIND} letters and digits, \
         as in RunnerPool"
    );
    ensure!(
        !BUILT_IN_KINDS
            .split(' ')
            .any(|it| it.eq_ignore_ascii_case(kind)),
        "{kind} is a built-in kind; choose another with --kind"
    );
    Ok(())
}

fn check_group(group: &str) -> Result<()> {
    let is_label = |label: &str| {
        let is_plain = |it| matches!(it, 'a'..='z' | '0'..='9' | '-');
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.chars().all(is_plain)
    };
    ensure!(
        group.contains('.') && group.split('.').all(is_label) && group.len() <= LONGEST_GROUP,
        "the group {group:?} must be a lower-case domain name with a dot in it and at most {LONGEST_GROUP} \
         characters, such as ci.example.com"
    );
    let is_under = |domain| format!(".{group}").ends_with(domain);
    ensure!(
        !is_under(".k8s.io") && !is_under(".kubernetes.io"),
        "the group {group:?} belongs to the Kubernetes project; use a domain of your own"
    );
    Ok(())
}
