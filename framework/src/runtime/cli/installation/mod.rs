//! The command `manifests`: everything that runs the controller in a cluster.

mod folder;
mod forms;
mod parts;
mod text;

use super::flags::Manifests;
use crate::{BoxError, api::object::check_dns_label, runtime::manager::Manager};
use forms::{Installation, RELEASE_NAMESPACE};
use parts::{Parts, own_namespace};

/// The roles depend on these flags, so `manifests` must be given them itself.
const SCOPE_FLAGS: [&str; 4] = [
    "--namespace",
    "--watch-namespaces",
    "--owner-selector",
    "--leader-elect-resource-name",
];
/// The Deployment, the Service and the roles rely on the values that these have.
const FIXED_FLAGS: [&str; 5] = [
    "--leader-elect",
    "--shutdown-timeout",
    "--metrics-bind-address",
    "--health-probe-bind-address",
    "--leader-elect-resource-namespace",
];

/// Returns what is to be printed, which is nothing if a folder has been written.
pub(super) fn generate(manager: &Manager, flags: &Manifests) -> Result<String, BoxError> {
    let options = flags.scope.checked_options(&manager.name)?;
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
        let given = flags
            .install_namespace
            .clone()
            .or(options.scope.home.clone());
        let namespace = given.unwrap_or_else(|| own_namespace(manager));
        check_dns_label("install namespace", &namespace)?;
        namespace
    };
    let installation = Installation {
        parts: Parts::new(manager, &options, &namespace)?,
        image: &flags.image,
        arguments: arguments(flags)?,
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

fn arguments(flags: &Manifests) -> Result<Vec<String>, String> {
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
    Ok([&always[..], &flags.scope.as_arguments(), &flags.run_flags].concat())
}
