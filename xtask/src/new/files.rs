//! The files of a new crate, made from `xtask/templates`.
//!
//! The Rust templates are a working controller for the kind `RunnerPool`. The scenarios compile and run them.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, Result, ensure};

use super::names::Names;

const KIND: &str = "RunnerPool";
const PROGRAM: &str = "runnerpool";
const GROUP: &str = "ci.example.com";
const GIT_URL: &str = "\"file:///path/to/workload-sdk\"";
/// Names that the derive macros rely on, or that no type can have.
const TAKEN_IN_RUST: &str =
    "Box Default Err From Into Iterator None Ok Option Result Self Send Sized Some String Sync Vec";

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Shape {
    /// Keeps a number of Pods, and spares the busy ones when it scales down.
    #[default]
    Pool,
    /// Also replaces the Pods, a few at a time, when their template changes.
    Rollout,
    /// Keeps numbered Pods with stable names, and replaces them in order.
    Ordinals,
    /// Runs Pods to completion, and counts each result once.
    Job,
    /// Keeps groups of Pods that live and die together.
    Groups,
}

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../../templates/", $path))
    };
}

impl Shape {
    fn sources(self) -> [(&'static str, &'static str); 4] {
        let shared_tests = template!("pool/tests.rs");
        let [api, controller, tests] = match self {
            Self::Pool => [
                template!("pool/api.rs"),
                template!("pool/controller.rs"),
                shared_tests,
            ],
            Self::Rollout => [
                template!("rollout/api.rs"),
                template!("rollout/controller.rs"),
                shared_tests,
            ],
            Self::Ordinals => [
                template!("ordinals/api.rs"),
                template!("ordinals/controller.rs"),
                shared_tests,
            ],
            Self::Job => [
                template!("job/src/api.rs"),
                template!("job/src/controller.rs"),
                template!("job/src/tests.rs"),
            ],
            Self::Groups => [
                template!("groups/src/api.rs"),
                template!("groups/src/controller.rs"),
                template!("groups/src/tests.rs"),
            ],
        };
        [
            ("src/main.rs", template!("pool/main.rs")),
            ("src/api.rs", api),
            ("src/controller.rs", controller),
            ("src/tests.rs", tests),
        ]
    }

    fn sample(self) -> &'static str {
        match self {
            Self::Pool | Self::Rollout | Self::Ordinals => template!("sample.yaml"),
            Self::Job => template!("job/sample.yaml"),
            Self::Groups => template!("groups/sample.yaml"),
        }
    }
}

/// Each file's path in the crate, and its text.
pub fn generate(shape: Shape, names: &Names, git_url: &str) -> Result<Vec<(&'static str, String)>> {
    ensure_no_clash(&shape.sources().map(|(_, text)| text).concat(), &names.kind)?;
    let git_url = serde_json::to_string(git_url)?;
    let replacements = [
        (KIND, &*names.kind),
        (PROGRAM, &names.program),
        (GROUP, &names.group),
        (GIT_URL, &git_url),
    ];
    let renamed = |(path, text)| (path, replace_all(text, &replacements));
    let mut files = formatted(&shape.sources().map(renamed))?;
    let others = [
        ("Cargo.toml", template!("Cargo.toml.in")),
        ("sample.yaml", shape.sample()),
        ("README.md", template!("README.md")),
        ("Dockerfile", template!("Dockerfile")),
        (".dockerignore", "/.git\n/target\n"),
        (".gitignore", "/target\n"),
    ];
    files.extend(others.map(renamed));
    // The crate starts with the versions that the SDK is tested with. Cargo drops the rest.
    files.push(("Cargo.lock", include_str!("../../../Cargo.lock").into()));
    Ok(files)
}

/// What one replacement puts in is not seen by the others.
fn replace_all(text: &str, replacements: &[(&str, &str)]) -> String {
    let Some(((old, new), others)) = replacements.split_first() else {
        return text.into();
    };
    Vec::from_iter(text.split(old).map(|part| replace_all(part, others))).join(new)
}

/// Fails if a type that is named after the kind would have a name that the code uses for something else.
fn ensure_no_clash(source: &str, kind: &str) -> Result<()> {
    let lines = source.lines().filter(|line| !line.trim().starts_with("//"));
    let outside_strings = lines.flat_map(|line| line.split('"').step_by(2));
    let words = outside_strings.flat_map(|code| code.split(|it: char| !it.is_ascii_alphanumeric()));
    let (ours, others): (BTreeSet<_>, _) = words
        .chain(TAKEN_IN_RUST.split(' '))
        .partition(|it| it.starts_with(KIND));
    for name in ours.iter().map(|it| it.replacen(KIND, kind, 1)) {
        ensure!(
            !others.contains(&*name),
            "the kind cannot be {kind}, because the code uses the name {name} already; choose another with --kind"
        );
    }
    Ok(())
}

/// Where lines break depends on the length of the names.
fn formatted(sources: &[(&'static str, String)]) -> Result<Vec<(&'static str, String)>> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("src"))?;
    // Without this, rustfmt would look for settings in the user's home.
    fs::write(folder.path().join("rustfmt.toml"), "edition = \"2024\"")?;
    for (path, text) in sources {
        fs::write(folder.path().join(path), text)?;
    }
    let status = Command::new("rustfmt")
        .arg(folder.path().join("src/main.rs"))
        .status();
    ensure!(
        status.context("cannot run rustfmt")?.success(),
        "rustfmt failed; if it is missing, run `rustup component add rustfmt`"
    );
    let read =
        |(path, _): &(&'static str, _)| Ok((*path, fs::read_to_string(folder.path().join(path))?));
    sources.iter().map(read).collect()
}
