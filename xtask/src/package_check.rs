//! `cargo xtask package-check`: the crates as a user gets them, from git and as packages.
//!
//! It checks the last commit. Every step builds in `target/package-check` from the workspace's
//! lockfile, so that they share their dependencies.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use workload_sdk_testkit::{Cluster, Process, eventually};

use crate::new::{self, Shape};

/// The names differ in length, which moves rustfmt's line breaks.
const SCAFFOLDS: [(&str, Shape); 5] = [
    ("db", Shape::Pool),
    ("rollout", Shape::Rollout),
    ("sharded-message-broker_cluster", Shape::Ordinals),
    ("shards", Shape::Job),
    ("inference", Shape::Groups),
];

const LIBRARIES: [&str; 2] = ["workload-sdk", "workload-sdk-testkit"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Check {
    root: &'static Path,
    url: String,
    target: PathBuf,
    /// Outside the checkout, where none of the workspace's settings reach.
    outside: PathBuf,
}

pub fn run() -> Result<()> {
    let root = crate::workspace_root();
    let changes = output(
        Command::new("git")
            .args(["status", "--porcelain"])
            .current_dir(root),
    )?;
    ensure!(
        changes.is_empty(),
        "git serves only what is committed; commit these first:\n{changes}"
    );
    let outside = tempfile::tempdir()?;
    let check = Check {
        root,
        url: new::file_url(root),
        target: root.join("target/package-check"),
        outside: outside.path().to_owned(),
    };

    for (name, shape) in SCAFFOLDS {
        eprintln!("== The scaffold {name}, with the SDK from {}", check.url);
        let folder = check.scaffold(name, shape, None)?;
        // Clippy has seen the templates in the workspace. Only their layout depends on the name.
        output(&mut check.cargo(&folder, &["fmt", "--check"]))?;
        check.test(&folder)?;
    }
    eprintln!("== The guide's crate");
    check.guide()?;
    eprintln!("== myreplicaset, installed from git");
    let from_git = check.install("from-git", &["--git", &check.url, "myreplicaset"])?;
    reconciles(root, &from_git)?;
    eprintln!("== The packaged libraries");
    check.package()?;
    let folder = check.outside.join(SCAFFOLDS[0].0);
    eprintln!("== {}, with the packaged libraries", folder.display());
    check.switch_to_packages(&folder)?;
    check.test(&folder)?;
    eprintln!("== myreplicaset, installed from its package");
    reconciles(root, &check.install_packaged()?)?;
    eprintln!("== All passed");
    Ok(())
}

impl Check {
    fn cargo(&self, folder: &Path, args: &[&str]) -> Command {
        let mut cargo = crate::cargo::command();
        cargo
            .args(args)
            .current_dir(folder)
            .env("CARGO_TARGET_DIR", &self.target)
            .env("CARGO_BUILD_BUILD_DIR", &self.target)
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
    }

    fn seed_lockfile(&self, folder: &Path) -> Result<()> {
        fs::copy(self.root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
        Ok(())
    }

    fn scaffold(&self, name: &str, shape: Shape, kind: Option<&str>) -> Result<PathBuf> {
        let options = new::Options {
            folder: self.outside.join(name),
            kind: kind.map(String::from),
            group: "ci.example.com".into(),
            shape,
            git: Some(self.url.clone()),
        };
        new::write(&options)?;
        Ok(options.folder)
    }

    fn test(&self, folder: &Path) -> Result<()> {
        let mut tests = 0;
        for file in fs::read_dir(folder.join("src"))? {
            tests += fs::read_to_string(file?.path())?.matches("test]").count();
        }
        let report = output(&mut self.cargo(folder, &["test"]))?;
        ensure!(
            tests > 0 && report.contains(&format!("ok. {tests} passed")),
            "not all {tests} tests ran:\n{report}"
        );
        Ok(())
    }

    fn guide(&self) -> Result<()> {
        let folder = self.scaffold("runnerpool", Shape::Pool, Some("RunnerPool"))?;
        for (name, text) in files(&fs::read_to_string(self.root.join("docs/guide.md"))?) {
            fs::write(folder.join(name), text)
                .with_context(|| format!("cannot write the guide's {name}"))?;
        }
        self.test(&folder)
    }

    /// Has a scaffold depend on the packages, as if they had been published.
    fn switch_to_packages(&self, folder: &Path) -> Result<()> {
        let (path, from_git) = (folder.join("Cargo.toml"), format!("git = \"{}\"", self.url));
        let manifest = fs::read_to_string(&path)?;
        ensure!(
            manifest.matches(&from_git).count() == LIBRARIES.len(),
            "no {from_git} in\n{manifest}"
        );
        let manifest = manifest.replace(&from_git, &format!("version = \"{VERSION}\""));
        Ok(fs::write(path, manifest + &patch(&LIBRARIES))?)
    }

    /// The packages depend on each other, so one command must make them all. Using them is their verification.
    fn package(&self) -> Result<()> {
        let mut args = vec!["package", "--no-verify", "--package", "myreplicaset"];
        args.extend(LIBRARIES.iter().flat_map(|name| ["--package", name]));
        output(&mut self.cargo(self.root, &args))?;
        for name in LIBRARIES {
            let folder = self.unpack(name)?;
            for file in ["LICENSE", "README.md"] {
                ensure!(
                    folder.join(file).is_file(),
                    "the package of {name} has no {file}"
                );
            }
        }
        Ok(())
    }

    fn unpack(&self, name: &str) -> Result<PathBuf> {
        let archive = self.target.join(format!("package/{name}-{VERSION}.crate"));
        output(
            Command::new("tar")
                .arg("-xzf")
                .arg(archive)
                .current_dir(&self.outside),
        )?;
        Ok(self.outside.join(format!("{name}-{VERSION}")))
    }

    fn install_packaged(&self) -> Result<PathBuf> {
        let folder = self.unpack("myreplicaset")?;
        let manifest = folder.join("Cargo.toml");
        fs::write(
            &manifest,
            fs::read_to_string(&manifest)? + &patch(&["workload-sdk"]),
        )?;
        self.seed_lockfile(&folder)?;
        output(&mut self.cargo(&folder, &["update", "--quiet", "--workspace"]))?;
        self.install(
            "from-package",
            &["--path", &format!("myreplicaset-{VERSION}")],
        )
    }

    /// Returns the installed program.
    fn install(&self, root: &str, source: &[&str]) -> Result<PathBuf> {
        let args = ["install", "--debug", "--locked", "--root", root];
        output(self.cargo(&self.outside, &args).args(source))?;
        Ok(self.outside.join(root).join("bin/myreplicaset"))
    }
}

/// The end of a Cargo.toml that gets these libraries from their unpacked packages.
fn patch(libraries: &[&str]) -> String {
    let lines = libraries
        .iter()
        .map(|name| format!("{name}.path = '../{name}-{VERSION}'\n"));
    format!("\n[patch.crates-io]\n{}", String::from_iter(lines))
}

/// Has `program` install its own CRD in a new cluster and fill the sample set.
#[tokio::main]
async fn reconciles(root: &Path, program: &Path) -> Result<()> {
    let cluster = Cluster::builder().start().await?;
    let namespace = cluster.namespace("installed").await?;
    let kubectl = |line: &str| cluster.kubectl(line.split(' ').chain(["-n", &namespace]));
    let crd = output(Command::new(program).arg("crd"))?;
    kubectl("apply -f -").stdin(crd).await?;
    let sample = fs::read_to_string(root.join("examples/myreplicaset/samples/frontend.yaml"))?;
    let apply = || kubectl("apply -f -").stdin(&sample).into_future();
    eventually("the CRD is served", apply)
        .satisfies(|_| true)
        .await?;

    let mut run = Command::new(program);
    run.args([
        "run",
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--kubeconfig",
    ])
    .arg(cluster.kubeconfig());
    let controller = Process::spawn(&mut run)?;
    let ready = || kubectl("get mrs frontend -o jsonpath={.status.readyReplicas}").into_future();
    let filled = eventually("frontend has 3 ready Pods", ready).is("3").await;
    filled.with_context(|| format!("the controller's log:\n{}", controller.stderr()))?;
    eprint!("{}", kubectl("get mrs,pods").await?);
    Ok(())
}

/// Runs `command` with its progress on show, and returns its standard output.
fn output(command: &mut Command) -> Result<String> {
    let done = command.stderr(Stdio::inherit()).output();
    let done = done.with_context(|| format!("cannot run {command:?}"))?;
    let text = String::from_utf8_lossy(&done.stdout).into_owned();
    ensure!(
        done.status.success(),
        "{command:?} failed ({})\n{text}",
        done.status
    );
    Ok(text)
}

/// The files that the guide shows. A code block follows a line such as `` `src/api.rs`: `` or
/// `` At the end of `src/api.rs`: ``.
fn files(markdown: &str) -> BTreeMap<&str, String> {
    let (mut files, mut lines) = (BTreeMap::<_, String>::new(), markdown.lines());
    while let Some(line) = lines.next() {
        let line = line.trim_start_matches("At the end of ");
        if let Some(name) = line.strip_prefix('`').and_then(|it| it.strip_suffix("`:")) {
            let fence = |line: &&str| line.starts_with("```");
            lines.find(fence);
            let block = lines.by_ref().take_while(|line| !fence(line));
            let file = files
                .entry(name)
                .and_modify(|it| it.push('\n'))
                .or_default();
            file.extend(block.flat_map(|line| [line, "\n"]));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guide_shows_the_files_that_the_scenarios_compile_and_run() -> Result<()> {
        let root = crate::workspace_root();
        let guide = fs::read_to_string(root.join("docs/guide.md"))?;
        let (shown, folder) = (files(&guide), root.join("tests/src/examples/guide"));
        assert_eq!(shown.len(), fs::read_dir(folder.join("src"))?.count());
        for (name, text) in shown {
            let file = fs::read_to_string(folder.join(name))?;
            assert!(file.lines().eq(text.lines()), "the guide's {name} differs");
        }
        Ok(())
    }
}
