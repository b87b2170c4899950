//! The command `manifests`: everything that runs the controller in a cluster.

mod folder;
mod forms;
mod parts;
mod text;

use super::flags::{CERT_DIR, Manifests};
use crate::{BoxError, Options, runtime::manager::Manager, webhook::SERVICE_PORT};
use forms::{Installation, RELEASE_NAMESPACE};
use parts::Parts;

/// The roles depend on these flags, so `manifests` must be given them itself.
const SCOPE_FLAGS: [&str; 5] = [
    "--metrics-secure",
    "--namespace",
    "--watch-namespaces",
    "--owner-selector",
    "--leader-elect-resource-name",
];
/// The Deployment, the Service and the roles rely on the values that these have.
const FIXED_FLAGS: [&str; 8] = [
    "--webhook-bind-address",
    "--webhook-url",
    "--cert-dir",
    "--leader-elect",
    "--shutdown-timeout",
    "--metrics-bind-address",
    "--health-probe-bind-address",
    "--leader-elect-resource-namespace",
];

/// Returns what is to be printed, which is nothing if a folder has been written.
pub(super) fn generate(manager: &Manager, flags: &Manifests) -> Result<String, BoxError> {
    let options = flags.rbac.options(manager)?;
    if flags.image.is_empty()
        || flags
            .image
            .contains(|it: char| it.is_whitespace() || it.is_control())
    {
        let why = "must be a name without spaces, such as registry.example.com/pool:1.0";
        return Err(format!("the image {:?} {why}", flags.image).into());
    }
    let namespace = if flags.helm.is_some() {
        RELEASE_NAMESPACE.to_owned()
    } else {
        flags
            .rbac
            .place
            .namespace(&options, &manager.own_namespace())?
    };
    let installation = Installation {
        parts: Parts::new(
            manager,
            &options,
            &namespace,
            flags.rbac.cert_secret.as_deref(),
        )?,
        image: &flags.image,
        arguments: arguments(flags, manager, &options)?,
        monitoring: flags.monitoring,
    };
    let generated = installation.parts.generated();
    match (&flags.kustomize, &flags.helm) {
        (Some(path), _) => folder::write(path, &installation.kustomize_folder()?, &generated)?,
        (_, Some(path)) => folder::write(path, &installation.helm_chart()?, &generated)?,
        (None, None) => return installation.documents(),
    }
    Ok(String::new())
}

fn arguments(
    flags: &Manifests,
    manager: &Manager,
    options: &Options,
) -> Result<Vec<String>, String> {
    for argument in &flags.run_flags {
        // Helm sends these unescaped in a server-side apply, which the API server reads as YAML.
        if argument.contains(|it| matches!(it, '\u{7f}'..='\u{9f}')) {
            return Err(format!(
                "the flag {argument:?} has a control character that would not reach the Pod"
            ));
        }
        let flag = argument.split('=').next().unwrap_or_default();
        if SCOPE_FLAGS.contains(&flag) || flag.starts_with("-n") {
            return Err(format!(
                "put {flag} before the `--`, so that the roles are made to fit it"
            ));
        }
        if FIXED_FLAGS.contains(&flag) {
            return Err(format!(
                "{flag} cannot be set here, because the manifests rely on the value that it has"
            ));
        }
    }
    let always = ["run", "--leader-elect", "--log-format=json"].map(String::from);
    let serving = [
        options
            .metrics_secure
            .then(|| "--metrics-secure=true".into()),
        (!manager.webhooks.is_empty()).then(|| format!("--webhook-bind-address=:{SERVICE_PORT}")),
        options
            .cert_dir
            .as_ref()
            .map(|_| format!("--cert-dir={CERT_DIR}")),
    ];
    let serving = Vec::from_iter(serving.into_iter().flatten());
    Ok([
        &always[..],
        &flags.rbac.place.scope.as_arguments(),
        &serving,
        &flags.run_flags,
    ]
    .concat())
}
