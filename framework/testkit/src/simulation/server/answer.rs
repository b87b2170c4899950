//! A successful answer, and its form on the wire.

use serde_json::{Value, json};

use super::{
    object::Object, rejection::json_response, request::Request, store::Store, watch::Watch,
};

#[derive(Debug)]
pub enum Answer {
    Object(u16, Object),
    /// Something that is not stored, such as a `Scale` or a `Status`.
    Json(u16, Value),
    List {
        items: Vec<Object>,
        version: u64,
        next: Option<String>,
    },
    Watch(Watch),
}

impl Answer {
    pub(super) fn success(code: u16) -> Self {
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success",
        });
        Self::Json(code, status)
    }

    /// A watch gives the events that there are so far, and ends.
    pub fn into_response(self, request: &Request, store: &Store) -> http::Response<Vec<u8>> {
        let metadata_only = request.metadata_only;
        match self {
            Self::Object(code, it) => json_response(code, it.encode(metadata_only).into_owned()),
            Self::Json(code, json) => json_response(code, json.to_string()),
            Self::List {
                items,
                version,
                next,
            } => {
                let mut metadata = json!({ "resourceVersion": version.to_string() });
                if let Some(next) = next {
                    metadata["continue"] = json!(next);
                }
                let (api_version, kind) = if metadata_only {
                    ("meta.k8s.io/v1", "PartialObjectMetadata")
                } else {
                    (&*request.kind.api_version, &*request.kind.name)
                };
                let items: Vec<_> = items.iter().map(|it| it.encode(metadata_only)).collect();
                let items = items.join(",");
                let head = format!(r#""kind":"{kind}List","apiVersion":"{api_version}""#);
                json_response(
                    200,
                    format!(r#"{{{head},"metadata":{metadata},"items":[{items}]}}"#),
                )
            }
            Self::Watch(watch) if watch.is_expired() => json_response(200, watch.expiry(store)),
            Self::Watch(mut watch) => json_response(
                200,
                std::iter::from_fn(|| watch.next_event(store)).collect(),
            ),
        }
    }
}
