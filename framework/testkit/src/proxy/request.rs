//! A request in Kubernetes' terms: what rules match on and the log holds.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use http::Method;
use http::header::USER_AGENT;
use http::request::Parts;
use serde::Deserialize;
use serde_json::Value;

/// What a request does, as RBAC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object, or a path that is not a resource.
    Get,
    /// Reads one page of a collection.
    List,
    /// Opens a watch.
    Watch,
    /// `POST`.
    Create,
    /// `PUT`.
    Update,
    /// `PATCH`, including server-side apply.
    Patch,
    /// Deletes one object.
    Delete,
    /// Deletes a collection.
    DeleteCollection,
    /// Any write with `dryRun`, which stores nothing. RBAC has no such verb: it asks for that of
    /// the write.
    DryRun,
}

impl Verb {
    /// Whether the verb changes anything.
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch | Self::DryRun)
    }
}

/// A request that reached the proxy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// When it arrived.
    pub time: Instant,
    /// What it does.
    pub verb: Verb,
    /// The URL's path.
    pub path: String,
    /// The plural name, such as `pods`. Empty for discovery and other paths that are not resources.
    pub resource: String,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// The namespace in the path.
    pub namespace: Option<String>,
    /// The name in the path or, for a create, in the body.
    pub name: Option<String>,
    /// The decoded query parameters.
    pub query: BTreeMap<String, String>,
    /// The `User-Agent` header.
    pub user_agent: Option<String>,
    /// The body as the client sent it.
    pub body: Bytes,
    /// The status that the proxy answered with. `None` until then, or if it hung up.
    pub status: Option<u16>,
    /// The API server's status. `None` until then, or if the request was never forwarded.
    pub upstream_status: Option<u16>,
}

impl Request {
    pub(super) fn parse(head: &Parts, body: Bytes) -> Self {
        let segments: Vec<_> = head
            .uri
            .path()
            .split('/')
            .filter(|it| !it.is_empty())
            .collect();
        let scoped = match &segments[..] {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (namespace, target) = match scoped {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, scoped),
            ["namespaces", namespace, rest @ ..] => (Some((*namespace).to_owned()), rest),
            _ => (None, scoped),
        };
        let part = |index: usize| target.get(index).map(|it| (*it).to_owned());
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        let collection = target.len() == 1;
        let watch = query
            .get("watch")
            .is_some_and(|value| !matches!(&**value, "false" | "0"));
        let verb = match head.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if collection => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ if collection && watch => Verb::Watch,
            _ if collection => Verb::List,
            _ => Verb::Get,
        };
        let is_dry_run =
            verb.is_write() && (query.contains_key("dryRun") || asks_for_dry_run(verb, &body));
        Self {
            time: Instant::now(),
            verb: if is_dry_run { Verb::DryRun } else { verb },
            path: head.uri.path().to_owned(),
            resource: part(0).unwrap_or_default(),
            subresource: part(2),
            namespace,
            name: part(1).or_else(|| name_in(&body)),
            query,
            user_agent: head
                .headers
                .get(USER_AGENT)
                .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned()),
            body,
            status: None,
            upstream_status: None,
        }
    }

    /// Whether it has this verb and resource. `"pods"` does not cover `"pods/status"`.
    pub fn is(&self, verb: Verb, resource: &str) -> bool {
        let wanted = resource
            .split_once('/')
            .map_or((resource, None), |(resource, sub)| (resource, Some(sub)));
        self.verb == verb && (&*self.resource, self.subresource.as_deref()) == wanted
    }

    /// The body as JSON, or `Null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// A delete or an eviction can carry the option in its body.
fn asks_for_dry_run(verb: Verb, body: &[u8]) -> bool {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let options = match verb {
        Verb::Delete | Verb::DeleteCollection => &body,
        _ => &body["deleteOptions"],
    };
    !options["dryRun"][0].is_null()
}

fn name_in(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
    }
    serde_json::from_slice::<Object>(body)
        .ok()
        .map(|object| object.metadata.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_the_api_server_reads_them() {
        let cases = [
            ("GET /api/v1/pods?&limit=5", Verb::List, "pods", None, None),
            (
                "GET /api/v1/pods?watch=false",
                Verb::List,
                "pods",
                None,
                None,
            ),
            (
                "GET /api/v1/namespaces/a/pods?watch=1",
                Verb::Watch,
                "pods",
                Some("a"),
                None,
            ),
            (
                "PUT /apis/x.io/v1/namespaces/a/sets/b/scale",
                Verb::Update,
                "sets/scale",
                Some("a"),
                Some("b"),
            ),
            (
                "DELETE /api/v1/namespaces/a/pods",
                Verb::DeleteCollection,
                "pods",
                Some("a"),
                None,
            ),
            (
                "DELETE /api/v1/namespaces/a",
                Verb::Delete,
                "namespaces",
                None,
                Some("a"),
            ),
            (
                "PUT /api/v1/namespaces/a/finalize",
                Verb::Update,
                "namespaces/finalize",
                None,
                Some("a"),
            ),
            (
                "GET /api/v1/namespaces",
                Verb::List,
                "namespaces",
                None,
                None,
            ),
            (
                "PATCH /api/v1/nodes/n/status",
                Verb::Patch,
                "nodes/status",
                None,
                Some("n"),
            ),
            ("GET /apis/apps/v1", Verb::Get, "", None, None),
            ("GET /version", Verb::Get, "", None, None),
        ];
        for (line, verb, resource, namespace, name) in cases {
            let (method, uri) = line.split_once(' ').unwrap();
            let (head, ()) = http::Request::builder()
                .method(method)
                .uri(uri)
                .body(())
                .unwrap()
                .into_parts();
            let request = Request::parse(&head, Bytes::new());
            assert!(request.is(verb, resource), "{request:?}");
            assert_eq!(
                (request.namespace.as_deref(), request.name.as_deref()),
                (namespace, name),
                "{line}"
            );
        }
    }
}
