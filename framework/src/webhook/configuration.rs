//! What tells the API server about the webhooks: the two admission configurations, and a CRD's `conversion`.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde_json::{Value, json};

use super::routes::{CONVERSION_PATH, CONVERTIBLE_PATH, Route, Webhooks};
use crate::manifests::ManifestError;

pub(crate) const SERVICE_PORT: u16 = 9443;
pub(crate) const CONFIGURATION_KINDS: [&str; 2] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];
/// On a CRD, it names the program that converts its objects.
pub(crate) const CONVERTED_BY: &str = "workload-sdk/converted-by";
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// Where the API server finds the program.
#[derive(Clone)]
pub(crate) enum Destination {
    Service {
        namespace: String,
        name: String,
    },
    /// With no slash at its end.
    Url(String),
}

impl Destination {
    /// A manifest has no `bundle`, so that applying it again keeps the one that the program has put in.
    pub fn client_config(&self, path: &str, bundle: Option<&str>) -> Value {
        let mut config = match self {
            Self::Service { namespace, name } => {
                json!({ "service": { "namespace": namespace, "name": name, "port": SERVICE_PORT, "path": path } })
            }
            Self::Url(url) => json!({ "url": format!("{url}{path}") }),
        };
        if let Some(bundle) = bundle {
            config["caBundle"] = json!(ByteString(bundle.into()));
        }
        config
    }
}

/// Which objects an installation is asked about.
#[derive(Clone)]
pub(crate) struct Reach {
    /// Empty for all namespaces.
    pub watched: Vec<String>,
    pub install_namespace: String,
    /// The names of the manager's CRDs.
    pub own_kinds: Vec<String>,
}

impl Reach {
    /// A kind that is not the program's own may be needed to start it, or the cluster.
    fn namespace_selector(&self, is_own_kind: bool) -> Value {
        let mut expressions = Vec::new();
        if !self.watched.is_empty() {
            expressions
                .push(json!({ "key": NAMESPACE_NAME, "operator": "In", "values": self.watched }));
        }
        if !is_own_kind {
            let mut spared = vec!["kube-node-lease", "kube-system", &self.install_namespace];
            spared.dedup();
            expressions
                .push(json!({ "key": NAMESPACE_NAME, "operator": "NotIn", "values": spared }));
        }
        if expressions.is_empty() {
            json!({})
        } else {
            json!({ "matchExpressions": expressions })
        }
    }
}

impl Webhooks {
    /// One of each of the [`CONFIGURATION_KINDS`], even if it is empty, so that applying it takes away the webhooks of an
    /// earlier release.
    pub(crate) fn configurations(
        &self,
        name: &str,
        reach: &Reach,
        destination: &Destination,
        bundle: Option<&str>,
    ) -> Result<[Value; 2], ManifestError> {
        let complete = |mut entry: Value, path: &str| {
            entry["clientConfig"] = destination.client_config(path, bundle);
            entry["admissionReviewVersions"] = json!(["v1"]);
            entry["sideEffects"] = "None".into();
            entry["timeoutSeconds"] = 10.into();
            entry
        };
        let (mut mutating, mut validating) = (Vec::new(), Vec::new());
        for route in &self.admission {
            let list = if route.webhook.mutates {
                &mut mutating
            } else {
                &mut validating
            };
            list.push(complete(entry_for(route, reach, destination)?, &route.path));
        }
        validating.extend(
            self.checks_of_convertibility(reach)
                .map(|entry| complete(entry, CONVERTIBLE_PATH)),
        );
        let [mutating_kind, validating_kind] = CONFIGURATION_KINDS;
        Ok([(mutating_kind, mutating), (validating_kind, validating)].map(|(kind, webhooks)| {
            json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": name }, "webhooks": webhooks })
        }))
    }

    /// One for each converted kind. A whole object in the stored version needs neither this nor a conversion.
    fn checks_of_convertibility(&self, reach: &Reach) -> impl Iterator<Item = Value> {
        let kinds = BTreeMap::from_iter(
            self.conversions()
                .iter()
                .map(|conversion| (conversion.crd_name(), conversion.stored())),
        );
        kinds.into_iter().map(move |(name, stored)| {
            let resources = [stored.plural.clone(), format!("{}/status", stored.plural)];
            let expression = format!("request.kind.version != '{}' || !has(object.spec)", stored.version);
            json!({
                "name": format!("convertible.{name}"),
                "rules": [{ "apiGroups": [stored.group], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"] }],
                "matchPolicy": "Exact",
                "matchConditions": [{ "name": "is-converted", "expression": expression }],
                "namespaceSelector": reach.namespace_selector(true),
                "failurePolicy": "Fail",
            })
        })
    }

    /// Has the API server ask this `program` to convert the objects of `crd`, if it can. `crd` has all the kind's versions.
    pub(crate) fn set_conversion(
        &self,
        crd: &mut CustomResourceDefinition,
        program: &str,
        destination: &Destination,
    ) -> Result<(), ManifestError> {
        let name = crd.metadata.name.clone().unwrap_or_default();
        let conversions = Vec::from_iter(
            self.conversions()
                .iter()
                .filter(|conversion| conversion.crd_name() == name),
        );
        let Some(stored) = conversions
            .first()
            .map(|conversion| &conversion.stored().version)
        else {
            return Ok(());
        };
        let refusal = |reason| ManifestError::Versions {
            name: name.clone(),
            reason,
        };
        for conversion in &conversions {
            let (other, second) = (conversion.other(), conversion.stored());
            if (&other.group, &other.plural) != (&second.group, &second.plural)
                || other.version == second.version
            {
                return Err(refusal(format!(
                    "{} {} is no other version of {} {}",
                    other.api_version, other.kind, second.api_version, second.kind
                )));
            }
            if second.version != *stored {
                return Err(refusal(format!(
                    "both {stored} and {} are to be stored; give `converts` the same second type each time",
                    second.version
                )));
            }
        }
        for version in &mut crd.spec.versions {
            version.storage = version.name == *stored;
            if !version.storage
                && conversions
                    .iter()
                    .all(|conversion| conversion.other().version != version.name)
            {
                return Err(refusal(format!(
                    "nothing converts {}; add it with `converts` too",
                    version.name
                )));
            }
        }
        let webhook = json!({ "clientConfig": destination.client_config(CONVERSION_PATH, None), "conversionReviewVersions": ["v1"] });
        let conversion =
            serde_json::from_value(json!({ "strategy": "Webhook", "webhook": webhook }));
        crd.spec.conversion = conversion.map_err(|error| refusal(error.to_string()))?;
        crd.metadata
            .annotations
            .get_or_insert_default()
            .insert(CONVERTED_BY.into(), program.into());
        Ok(())
    }
}

fn entry_for(
    route: &Route,
    reach: &Reach,
    destination: &Destination,
) -> Result<Value, ManifestError> {
    let Route { name, webhook, .. } = route;
    let resource = &webhook.resource;
    let selector = webhook
        .selector
        .clone()
        .and_then(|selector| LabelSelector::try_from(&selector).map_err(|error| error.to_string()));
    let refusal = |reason| ManifestError::Webhook {
        name: name.clone(),
        reason,
    };
    let selector = selector.map_err(refusal)?;

    let is_own_kind = reach
        .own_kinds
        .contains(&format!("{}.{}", resource.plural, resource.group));
    if !is_own_kind && webhook.is_namespaced && reach.watched.contains(&reach.install_namespace) {
        return Err(refusal(format!(
            "it is never asked about the controller's own namespace, so that the controller can start, and {} is to be watched; give --install-namespace another",
            reach.install_namespace
        )));
    }
    // A laptop can vanish without taking its configuration away.
    let could_block_others = !webhook.is_namespaced || matches!(destination, Destination::Url(_));
    let fails_open = webhook
        .fails_open
        .unwrap_or(could_block_others && !is_own_kind);
    Ok(json!({
        "name": name,
        "rules": [{ "apiGroups": [resource.group], "apiVersions": [resource.version], "resources": [resource.plural], "operations": webhook.operations }],
        "matchPolicy": "Equivalent",
        "namespaceSelector": reach.namespace_selector(is_own_kind),
        "objectSelector": selector,
        "failurePolicy": if fails_open { "Ignore" } else { "Fail" },
    }))
}
