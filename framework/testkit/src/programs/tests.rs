//! Finding and installing programs, with a script in the place of the package manager.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Program;
use super::install::Installer;
use super::package::{KUBERNETES, Package};
use crate::Result;

/// Its package manager runs `script`, with the folder to install into as `$7`.
fn installer(folder: &Path, script: &str) -> Installer {
    let conda = folder.join("conda");
    // A file that this process has written may still be open in another test's child, and then cannot be run.
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", write]).arg(&conda).arg(script);
    assert!(shell.status().unwrap().success());
    Installer {
        cache: folder.join("a cache"),
        conda: Some(conda),
    }
}

async fn install_etcd(installer: &Installer) -> Result<PathBuf> {
    let package = Package::providing(Program::Etcd, KUBERNETES);
    installer.provide(&package, Program::Etcd).await
}

const INSTALLS: &str = r#"mkdir "$7" "$7/bin" && echo "$8" >"$7/bin/etcd" && echo >>"$0.runs""#;

#[tokio::test]
async fn parallel_callers_install_once() {
    let folder = tempfile::tempdir().unwrap();
    let installer = installer(folder.path(), INSTALLS);
    for etcd in futures::future::join_all((0..4).map(|_| install_etcd(&installer))).await {
        assert_eq!(fs::read_to_string(etcd.unwrap()).unwrap(), "etcd=3.4.16\n");
    }
    assert_eq!(fs::read(folder.path().join("conda.runs")).unwrap(), b"\n");
}

#[tokio::test]
async fn failed_install_is_reported_with_a_way_out_and_a_later_try_recovers() {
    let folder = tempfile::tempdir().unwrap();
    for (script, expected) in [
        (r#"mkdir "$7"; exit 1"#, "conda failed"),
        (r#"mkdir "$7""#, "cannot find etcd in what was installed"),
    ] {
        let error = install_etcd(&installer(folder.path(), script)).await;
        let error = error.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(error.contains("set WORKLOAD_TESTKIT_BIN"), "{error}");
    }
    let etcd = install_etcd(&installer(folder.path(), INSTALLS)).await;
    assert!(etcd.unwrap().is_file());
}

#[tokio::test]
async fn missing_package_manager_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let installer = Installer {
        cache: folder.path().into(),
        conda: None,
    };
    let error = install_etcd(&installer).await.unwrap_err();
    assert!(error.to_string().contains("micromamba"), "{error}");
}

#[tokio::test]
async fn kubernetes_version_must_be_three_numbers() {
    for version in ["", "1.32", "v1.32.3", "1.32.", "1.32.*", "1.32.3/.."] {
        let error = Program::Etcd.path_for(Some(version)).await.unwrap_err();
        assert!(error.to_string().contains("give three numbers"), "{error}");
    }
}

#[test]
fn users_folder_must_hold_the_program() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("etcd"), "").unwrap();
    assert_eq!(
        Program::Etcd.find_in(folder.path()).unwrap(),
        folder.path().join("etcd")
    );
    let error = Program::Kubectl
        .find_in(folder.path())
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("kubectl does not exist: put it there, or unset WORKLOAD_TESTKIT_BIN"),
        "{error}"
    );
}
