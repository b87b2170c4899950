//! Finds the cluster by the usual rules, and says what is wrong without quoting a kubeconfig.

use super::proxy;
use std::{ffi::OsStr, io::ErrorKind, path::Path};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// Unlike `Config::infer`, a broken kubeconfig is an error, not a reason to use another cluster.
pub(super) async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let named = path.map(Path::as_os_str).or(listed.as_deref());
    let shown = named.map_or("~/.kube/config".into(), |name| name.to_string_lossy());

    let mut kubeconfig = match read(path, listed.as_deref()) {
        Ok(kubeconfig) => kubeconfig,
        Err(error) if named.is_none() && context.is_none() && is_absent(&error) => {
            return Config::incluster().map_err(|error| {
                format!(
                    "found no cluster: there is no ~/.kube/config, and no Pod service account \
                     ({error}). Pass --kubeconfig or set KUBECONFIG"
                )
            });
        }
        Err(error) => return Err(explain(&error, &shown, &[])),
    };
    // kubectl accepts `HOST:PORT/`, which kube cannot parse.
    let clusters = kubeconfig.clusters.iter_mut();
    for server in clusters.filter_map(|it| it.cluster.as_mut()?.server.as_mut()) {
        if !server.contains("://") && server.ends_with('/') {
            server.pop();
        }
    }
    let contexts: Vec<_> = kubeconfig.contexts.iter().map(|c| c.name.clone()).collect();
    let options = KubeConfigOptions {
        context: context.map(Into::into),
        ..KubeConfigOptions::default()
    };
    let named_proxy = proxy_of(&kubeconfig, context);
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
    let mut config = config.map_err(|error| explain(&error, &shown, &contexts))?;
    let proxy = named_proxy.or_else(|| proxy::from_environment(&config.cluster_url));
    let proxy = proxy.map(|url| url.parse()).transpose();
    config.proxy_url = proxy.map_err(|error| format!("the proxy's URL is invalid: {error}"))?;
    Ok(config)
}

/// The cluster's `proxy-url`. kube drops it for a host in `NO_PROXY`, and kubectl does not.
fn proxy_of(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == name)?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == *name)?;
    cluster
        .cluster
        .as_ref()?
        .proxy_url
        .clone()
        .filter(|url| !url.is_empty())
}

/// As kubectl does, this passes over the absent files of a `KUBECONFIG` that has any other.
fn read(path: Option<&Path>, listed: Option<&OsStr>) -> Result<Kubeconfig, KubeconfigError> {
    if let Some(path) = path {
        return Kubeconfig::read_from(path);
    }
    let mut files = listed
        .into_iter()
        .flat_map(std::env::split_paths)
        .filter(|file| file.exists());
    let first = files
        .next()
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
    files.try_fold(first, |merged, file| {
        merged.merge(Kubeconfig::read_from(file)?)
    })
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(error, _) => error.kind() == ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}

fn explain(error: &KubeconfigError, file: &str, contexts: &[String]) -> String {
    let choose = match contexts {
        [] => "It has no contexts: pass another file with --kubeconfig".into(),
        _ => format!("Pass --context with one of: {}", contexts.join(", ")),
    };
    match error {
        KubeconfigError::ReadConfig(error, path) => format!(
            "cannot read the kubeconfig {}: {error}. Check --kubeconfig or KUBECONFIG",
            path.display()
        ),
        // The parser's own message quotes the lines around the fault, which may hold a token.
        KubeconfigError::Parse(error) => {
            let place = error.location().map_or(String::new(), |at| {
                format!(" at line {}, column {}", at.line(), at.column())
            });
            format!("{file} is not a valid kubeconfig{place}. Correct it, or pass --kubeconfig")
        }
        KubeconfigError::CurrentContextNotSet => {
            format!("the kubeconfig {file} has no current context. {choose}")
        }
        KubeconfigError::LoadContext(name) => {
            format!("the kubeconfig {file} has no context {name:?}. {choose}")
        }
        other => format!("cannot use the kubeconfig {file}: {other}. Correct its cluster or user"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn error(yaml: &str, context: Option<&str>) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, yaml).unwrap();
        load(Some(file.path()), context).await.unwrap_err()
    }

    #[tokio::test]
    async fn a_syntax_error_gives_its_line_but_not_its_text() {
        let error = error("users:\n- name: a\n  user: hunter2\n", None).await;
        assert!(
            error.contains("line 3") && !error.contains("hunter2"),
            "{error}"
        );
    }

    #[tokio::test]
    async fn an_unknown_context_lists_the_known_ones() {
        let yaml = "contexts:\n- name: kind\n  context: {cluster: a}\n";
        let error = error(yaml, Some("knid")).await;
        assert!(
            error.contains("\"knid\"") && error.ends_with("one of: kind"),
            "{error}"
        );
    }
}
