//! `cargo xtask new`: writes the crate of a new controller.

mod files;
mod names;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

pub use files::Shape;
use names::Names;

const ESCAPED_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.');

#[derive(clap::Args)]
pub struct Options {
    /// The folder to write. The crate and its program are named after it.
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The kind of the custom resource [default: the folder's name, as in RunnerPool for runner-pool].
    #[arg(long)]
    pub kind: Option<String>,
    /// The API group of the custom resource, usually under a domain of yours.
    #[arg(long, default_value = "apps.example.com")]
    pub group: String,
    /// What the controller does with its Pods.
    #[arg(long, value_enum, default_value_t)]
    pub shape: Shape,
    /// Where Cargo gets the SDK [default: this checkout's https origin, or else the checkout itself].
    #[arg(long, value_name = "URL")]
    pub git: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let names = write(options)?;
    let (folder, kind) = (options.folder.display(), &names.kind);
    println!("Wrote a controller for the kind {kind} to {folder}.");
    if kind.ends_with('s') {
        println!(
            "Its resource name gets another plural ending. If {kind} is a plural, start again with a singular --kind."
        );
    }
    println!("Run `cargo test` there. Its README.md says how to go on.");
    Ok(())
}

/// Writes nothing unless every name is good and none of the files exists.
pub fn write(options: &Options) -> Result<Names> {
    let folder = std::path::absolute(&options.folder).context("the folder has no name")?;
    let names = Names::new(&folder, options.kind.as_deref(), &options.group)?;
    let git = options.git.clone().unwrap_or_else(default_git_url);
    let url = git.split_once("://");
    ensure!(
        url.is_some_and(|(scheme, rest)| !scheme.is_empty() && !rest.is_empty())
            && git.chars().all(|it| it.is_ascii_graphic()),
        "--git needs a URL without spaces, such as https://HOST/PATH, ssh://git@HOST/PATH or file:///PATH, not {git:?}"
    );
    let files = files::generate(options.shape, &names, &git)?;
    let mut present = Vec::from_iter(files.iter().map(|(name, _)| *name));
    present.retain(|name| folder.join(name).symlink_metadata().is_ok());
    ensure!(
        present.is_empty(),
        "nothing was written, because {} already has {}",
        folder.display(),
        present.join(", ")
    );
    let sources = folder.join("src");
    fs::create_dir_all(&sources).with_context(|| format!("cannot create {}", sources.display()))?;
    for (name, text) in files {
        let path = folder.join(name);
        fs::File::create_new(&path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(names)
}

/// An origin that holds credentials is not copied into the new crate.
fn default_git_url() -> String {
    let root = crate::workspace_root();
    let mut git = Command::new("git");
    let origin = git
        .args(["remote", "get-url", "origin"])
        .current_dir(root)
        .output();
    let origin = origin.ok().and_then(|it| String::from_utf8(it.stdout).ok());
    let origin = origin.filter(|it| it.starts_with("https://") && !it.contains('@'));
    origin.map_or_else(|| file_url(root), |it| it.trim().to_owned())
}

pub fn file_url(folder: &Path) -> String {
    let path = folder.as_os_str().as_encoded_bytes();
    format!("file://{}", percent_encode(path, ESCAPED_IN_A_PATH))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(folder: PathBuf) -> Options {
        Options {
            folder,
            kind: None,
            group: "apps.example.com".into(),
            shape: Shape::Pool,
            git: None,
        }
    }

    #[test]
    fn crate_is_named_after_its_folder_and_keeps_no_name_of_the_template() -> Result<()> {
        let outside = tempfile::tempdir()?;
        for (shape, name, program, kind) in [
            (Shape::Pool, "game_servers/", "game-servers", "GameServers"),
            (Shape::Rollout, "rollout", "rollout", "Rollout"),
            (Shape::Ordinals, "a b/ShardSet2", "shardset2", "ShardSet2"),
        ] {
            let folder = outside.path().join(name);
            let names = write(&Options {
                shape,
                ..options(folder.clone())
            })?;
            assert_eq!((&*names.program, &*names.kind), (program, kind));
            for (file, _) in files::generate(shape, &names, "")? {
                let text = fs::read_to_string(folder.join(file))?.to_lowercase();
                assert!(
                    !text.contains("runnerpool") && !text.contains("ci.example"),
                    "{file}"
                );
            }
        }
        Ok(())
    }

    #[test]
    fn nothing_is_written_beside_a_file_that_would_be_overwritten() -> Result<()> {
        let outside = tempfile::tempdir()?;
        let folder = outside.path().join("pool");
        fs::create_dir(&folder)?;
        fs::write(folder.join("README.md"), "mine")?;
        let error = write(&options(folder.clone())).unwrap_err().to_string();
        assert!(error.ends_with("already has README.md"), "{error}");
        assert_eq!(fs::read_dir(&folder)?.count(), 1);
        assert_eq!(fs::read_to_string(folder.join("README.md"))?, "mine");
        Ok(())
    }

    #[test]
    fn bad_name_is_refused_with_the_reason() -> Result<()> {
        let outside = tempfile::tempdir()?;
        let (long, group) = ("a".repeat(57), "apps.example.com");
        for (name, kind, group, reason) in [
            ("my pool", None, group, "letters, digits"),
            ("2pools", None, group, "begin with a letter"),
            ("pool-", None, group, "letters, digits"),
            (&long, None, group, "at most 56"),
            ("tokio", None, group, "Cargo"),
            ("controller", None, group, "uses the name Controller"),
            ("admin", None, group, "objects of its own"),
            ("y", None, group, "2 to 59"),
            ("job", None, group, "built-in kind"),
            ("pool", Some("pool"), group, "capital letter"),
            ("pool", Some("My-Pool"), group, "capital letter"),
            ("pool", Some("Self"), group, "uses the name Self"),
            (
                "pool",
                Some("PodTemplate"),
                group,
                "uses the name PodTemplateSpec",
            ),
            ("pool", None, "apps", "a dot"),
            ("pool", None, "Example.com", "lower-case"),
            ("pool", None, "a\".com", "lower-case"),
            ("pool", None, "apps.k8s.io", "Kubernetes project"),
        ] {
            let options = Options {
                kind: kind.map(String::from),
                group: group.into(),
                ..options(outside.path().join(name))
            };
            let error = write(&options).unwrap_err().to_string();
            assert!(error.contains(reason), "{name} {kind:?} {group}: {error}");
        }
        assert_eq!(fs::read_dir(outside.path())?.count(), 0);
        Ok(())
    }
}
