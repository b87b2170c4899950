//! The kinds that the server knows: a table of built-in ones, and those of the given CRDs.

use std::sync::Arc;

use serde_json::Value;

use super::schema::Schema;

#[derive(Debug, Default)]
pub struct Kind {
    /// Its position in [`Kinds`].
    pub id: usize,
    pub api_version: String,
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    pub has_generation: bool,
    /// A delete is answered with the object, and not with a `Status`.
    pub returns_deleted: bool,
    /// An update must name a resourceVersion.
    pub needs_version: bool,
    /// An update of an object that does not exist creates it.
    pub creates_on_update: bool,
    pub scale: Option<ScalePaths>,
    /// Only custom resources have one.
    pub schema: Option<Schema>,
}

/// The JSON pointers behind the `scale` subresource.
#[derive(Debug)]
pub struct ScalePaths {
    pub wanted: String,
    pub current: String,
    pub selector: Option<String>,
}

impl Kind {
    /// Whether this is the built-in kind of that name.
    pub fn is(&self, name: &str) -> bool {
        self.schema.is_none() && self.name == name
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Clone, Copy, PartialEq)]
enum Trait {
    ClusterScoped,
    Status,
    Generation,
    Scale,
    ReturnsDeleted,
    NeedsVersion,
    CreatesOnUpdate,
}

#[rustfmt::skip]
const BUILT_IN: &[(&str, &str, &str, &[Trait])] = {
    use Trait::*;
    &[
        ("v1", "Pod", "pods", &[Status, Generation, ReturnsDeleted]),
        ("v1", "Namespace", "namespaces", &[ClusterScoped, Status, ReturnsDeleted]),
        ("v1", "Node", "nodes", &[ClusterScoped, Status]),
        ("v1", "Event", "events", &[CreatesOnUpdate]),
        ("v1", "ConfigMap", "configmaps", &[]),
        ("v1", "Secret", "secrets", &[]),
        ("v1", "Service", "services", &[Status, ReturnsDeleted, CreatesOnUpdate]),
        ("v1", "ServiceAccount", "serviceaccounts", &[ReturnsDeleted]),
        ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", &[Status, ReturnsDeleted]),
        ("v1", "PodTemplate", "podtemplates", &[Generation, ReturnsDeleted]),
        ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", &[Status, Generation, NeedsVersion]),
        ("coordination.k8s.io/v1", "Lease", "leases", &[NeedsVersion, CreatesOnUpdate]),
        ("apps/v1", "ControllerRevision", "controllerrevisions", &[]),
        ("apps/v1", "Deployment", "deployments", &[Status, Generation, Scale]),
        ("apps/v1", "ReplicaSet", "replicasets", &[Status, Generation, Scale]),
        ("apps/v1", "StatefulSet", "statefulsets", &[Status, Generation, Scale]),
        ("apps/v1", "DaemonSet", "daemonsets", &[Status, Generation]),
        ("batch/v1", "Job", "jobs", &[Status, Generation]),
        ("batch/v1", "CronJob", "cronjobs", &[Status, Generation]),
    ]
};

#[derive(Debug)]
pub struct Kinds(Vec<Arc<Kind>>);

impl Kinds {
    pub fn built_in() -> Self {
        let kinds = BUILT_IN.iter().enumerate();
        let kinds = kinds.map(|(id, &(api_version, name, plural, traits))| Kind {
            id,
            api_version: api_version.into(),
            name: name.into(),
            plural: plural.into(),
            namespaced: !traits.contains(&Trait::ClusterScoped),
            has_status: traits.contains(&Trait::Status),
            has_generation: traits.contains(&Trait::Generation),
            returns_deleted: traits.contains(&Trait::ReturnsDeleted),
            needs_version: traits.contains(&Trait::NeedsVersion),
            creates_on_update: traits.contains(&Trait::CreatesOnUpdate),
            scale: traits.contains(&Trait::Scale).then(|| ScalePaths {
                wanted: "/spec/replicas".into(),
                current: "/status/replicas".into(),
                selector: Some("/spec/selector".into()),
            }),
            schema: None,
        });
        Self(kinds.map(Arc::new).collect())
    }

    /// Serves the storage version of a CustomResourceDefinition, in place of any earlier one.
    pub fn add(&mut self, crd: &Value) -> Result<(), String> {
        let text = |pointer: &str, of: &Value| {
            let text = of.pointer(pointer).and_then(Value::as_str);
            let missing = || format!("the CRD {} has no {pointer}", crd["metadata"]["name"]);
            text.map(str::to_owned).ok_or_else(missing)
        };
        let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
        let version = versions
            .find(|version| version["storage"] == true)
            .ok_or_else(|| format!("the CRD {} has no storage version", crd["metadata"]["name"]))?;
        let subresources = &version["subresources"];
        let pointer = |path| Some(subresources["scale"][path].as_str()?.replace('.', "/"));
        let scale = pointer("specReplicasPath").zip(pointer("statusReplicasPath"));
        let api_version = format!("{}/{}", text("/spec/group", crd)?, text("/name", version)?);
        let plural = text("/spec/names/plural", crd)?;
        let earlier = self.served_at(&api_version, &plural).map(|kind| kind.id);
        let kind = Arc::new(Kind {
            id: earlier.unwrap_or(self.0.len()),
            api_version,
            name: text("/spec/names/kind", crd)?,
            plural,
            namespaced: crd["spec"]["scope"] != "Cluster",
            has_status: subresources["status"].is_object(),
            has_generation: true,
            needs_version: true,
            scale: scale.map(|(wanted, current)| ScalePaths {
                wanted,
                current,
                selector: pointer("labelSelectorPath"),
            }),
            schema: Some(Schema::of_resource(&version["schema"]["openAPIV3Schema"])),
            ..Kind::default()
        });
        match earlier {
            Some(id) => self.0[id] = kind,
            None => self.0.push(kind),
        }
        Ok(())
    }

    pub fn served_at(&self, api_version: &str, plural: &str) -> Option<&Arc<Kind>> {
        let mut kinds = self.0.iter();
        kinds.find(|kind| kind.plural == plural && kind.api_version == api_version)
    }

    /// The kind of a manifest or an owner reference, at any version of its group.
    pub fn of(&self, api_version: &str, name: &str) -> Option<&Arc<Kind>> {
        let mut kinds = self.0.iter();
        kinds.find(|kind| kind.name == name && kind.group() == group_of(api_version))
    }

    /// By `Kind` or `Kind.group`. A built-in kind goes before a custom one of the same name.
    pub fn named(&self, name: &str) -> Option<&Arc<Kind>> {
        let mut kinds = self.0.iter();
        match name.split_once('.') {
            Some((name, group)) => kinds.find(|kind| kind.name == name && kind.group() == group),
            None => kinds.find(|kind| kind.name == name),
        }
    }
}
