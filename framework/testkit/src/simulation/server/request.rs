//! An HTTP request, read as an API call.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde_json::Value;

use super::{
    kinds::{Kind, Kinds},
    object::Key,
    rejection::{Rejection, Result},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresource {
    Status,
    Scale,
    Eviction,
    Resize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    Merge,
    Strategic,
    Json,
    Apply,
}

/// The query parameters that are honoured, or that make no difference to a simulation.
const PARAMETERS: [&str; 15] = [
    "allowWatchBookmarks",
    "continue",
    "dryRun",
    "fieldManager",
    "fieldSelector",
    "force",
    "gracePeriodSeconds",
    "labelSelector",
    "limit",
    "propagationPolicy",
    "resourceVersion",
    "resourceVersionMatch",
    "timeout",
    "timeoutSeconds",
    "watch",
];

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub kind: Arc<Kind>,
    /// For a create, the name is the body's. It is empty for a list, a watch or a generated name.
    pub key: Key,
    pub subresource: Option<Subresource>,
    pub body: Arc<Value>,
    pub metadata_only: bool,
    pub(super) patch_type: PatchType,
    query: BTreeMap<String, String>,
}

impl Request {
    /// A request with no options. A patch is a merge patch.
    pub fn new(verb: Verb, kind: &Arc<Kind>, key: Key, body: Value) -> Self {
        Self {
            verb,
            kind: kind.clone(),
            key,
            subresource: None,
            body: Arc::new(body),
            metadata_only: false,
            patch_type: PatchType::Merge,
            query: BTreeMap::new(),
        }
    }

    pub fn parse<B: AsRef<[u8]>>(kinds: &Kinds, http: &http::Request<B>) -> Result<Self> {
        let (kind, mut key, subresource) = route(kinds, http.uri().path())?;
        let query = form_urlencoded::parse(http.uri().query().unwrap_or_default().as_bytes());
        let query: BTreeMap<_, _> = query.into_owned().collect();
        if let Some(name) = query.keys().find(|it| !PARAMETERS.contains(&it.as_str())) {
            return Err(Rejection::unmodelled(format!("the parameter {name}")));
        }
        let watches = query
            .get("watch")
            .is_some_and(|it| it == "true" || it == "1");
        let verb = match (http.method(), key.name.is_empty()) {
            (&Method::GET, true) if watches => Verb::Watch,
            (&Method::GET, true) => Verb::List,
            (&Method::GET, false) if !watches => Verb::Get,
            (&Method::POST, collection) if collection == subresource.is_none() => Verb::Create,
            (&Method::PUT, false) => Verb::Update,
            (&Method::PATCH, false) => Verb::Patch,
            (&Method::DELETE, false) => Verb::Delete,
            (method, _) => return Err(Rejection::unmodelled(format!("{method} {}", http.uri()))),
        };
        let header = |name| http.headers().get(name).and_then(|it| it.to_str().ok());
        let patch_type = match (verb, header(CONTENT_TYPE).unwrap_or_default()) {
            (Verb::Patch, content_type) => patch_type(content_type)?,
            _ => PatchType::Merge,
        };
        let accept = header(ACCEPT).unwrap_or_default();
        if accept.contains("as=Table") {
            return Err(Rejection::unmodelled("answers in the form of a table"));
        }
        let body = match http.body().as_ref() {
            [] => Value::Null,
            bytes => serde_json::from_slice(bytes).map_err(Rejection::bad_request)?,
        };
        if key.name.is_empty() {
            key.name = body["metadata"]["name"].as_str().unwrap_or_default().into();
        }
        Ok(Self {
            subresource,
            metadata_only: accept.contains("as=PartialObjectMetadata"),
            patch_type,
            query,
            ..Self::new(verb, kind, key, body)
        })
    }

    /// The resource as RBAC names it, without the group: `pods` or `pods/status`.
    pub fn resource(&self) -> String {
        let suffix = match self.subresource {
            None => "",
            Some(Subresource::Status) => "/status",
            Some(Subresource::Scale) => "/scale",
            Some(Subresource::Eviction) => "/eviction",
            Some(Subresource::Resize) => "/resize",
        };
        format!("{}{suffix}", self.kind.plural)
    }

    /// The same for a list and a watch of the same objects.
    pub fn collection(&self) -> String {
        let selectors = ["labelSelector", "fieldSelector"].map(|it| self.parameter(it));
        format!("{} {} {selectors:?}", self.kind.id, self.key.namespace)
    }

    /// Whether it only asks what a write would do. An eviction or a delete can say so in its body.
    pub fn is_dry_run(&self) -> bool {
        let options = match (self.verb, self.subresource) {
            (Verb::Delete, _) => &*self.body,
            (_, Some(Subresource::Eviction)) => &self.body["deleteOptions"],
            _ => &Value::Null,
        };
        self.parameter("dryRun").is_some() || !options["dryRun"][0].is_null()
    }

    /// Whether it can change what is stored.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch) && !self.is_dry_run()
    }

    pub fn is_apply(&self) -> bool {
        self.patch_type == PatchType::Apply
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        let value = self.query.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    pub(super) fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>> {
        let number = self.parameter(name).map(str::parse).transpose();
        number.map_err(|_| Rejection::bad_request(format!("{name} must be a number")))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb.as_str(), self.resource())?;
        match (self.key.namespace.as_str(), self.key.name.as_str()) {
            (_, "") => Ok(()),
            ("" | "default", name) => write!(f, " {name}"),
            (namespace, name) => write!(f, " {namespace}/{name}"),
        }
    }
}

fn route<'a>(kinds: &'a Kinds, path: &str) -> Result<(&'a Arc<Kind>, Key, Option<Subresource>)> {
    let unknown = || Rejection::unmodelled(format!("the path {path}"));
    let segments: Vec<_> = path.split('/').filter(|it| !it.is_empty()).collect();
    let (api_version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(unknown()),
    };
    let (namespace, rest) = match rest {
        ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
        ["namespaces", namespace, rest @ ..] => (*namespace, rest),
        _ => ("", rest),
    };
    let (plural, name, subresource) = match *rest {
        [plural] => (plural, "", None),
        [plural, name] => (plural, name, None),
        [plural, name, subresource] => (plural, name, Some(subresource)),
        _ => return Err(unknown()),
    };
    let kind = kinds.served_at(&api_version, plural).ok_or_else(|| {
        Rejection::unmodelled(format!(
            "{plural} ({api_version}); for a custom resource, add its CRD with `Manager::crd` or \
             `Simulation::apply`"
        ))
    })?;
    let subresource = match subresource {
        None => None,
        Some("status") if kind.has_status => Some(Subresource::Status),
        Some("scale") if kind.scale.is_some() => Some(Subresource::Scale),
        Some("eviction") if kind.is("Pod") => Some(Subresource::Eviction),
        Some("resize") if kind.is("Pod") => Some(Subresource::Resize),
        Some(other) => {
            let what = format!("the subresource {plural}/{other}");
            return Err(Rejection::unmodelled(what));
        }
    };
    Ok((kind, Key::new(kind, namespace, name), subresource))
}

fn patch_type(content_type: &str) -> Result<PatchType> {
    match content_type {
        "application/merge-patch+json" => Ok(PatchType::Merge),
        "application/strategic-merge-patch+json" => Ok(PatchType::Strategic),
        "application/json-patch+json" => Ok(PatchType::Json),
        "application/apply-patch+yaml" => Ok(PatchType::Apply),
        other => Err(Rejection::unmodelled(format!("patches of type {other:?}"))),
    }
}
