//! Takes an object's secrets out of a text that may quote it, such as an admission policy's warning.

use bytes::Bytes;
use prost::Message;
use serde_json::Value;

use crate::api::object::{Encoded, protobuf::text};

/// Anything shorter is no secret, and would match all over a message.
const SHORTEST_SECRET: usize = 4;

/// The values of environment variables, and the data of Secrets and ConfigMaps.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn of<'a>(objects: impl IntoIterator<Item = Encoded<'a>>) -> Self {
        let mut secrets = Vec::new();
        for object in objects {
            match object {
                Encoded::Json(json) => find_in_json(
                    &serde_json::from_str(json).unwrap_or_default(),
                    &mut secrets,
                ),
                // Of the kinds that have such fields, only Pods are asked for as protobuf.
                Encoded::Protobuf(pod) => {
                    find_in_pod(pod.decode().unwrap_or_default(), &mut secrets)
                }
            }
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        // The longest first, since one may hold another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn mask(&self, text: String) -> String {
        let hide = |text: String, secret| text.replace(secret, "***");
        self.0.iter().fold(text, hide)
    }
}

fn find_in_json(value: &Value, found: &mut Vec<String>) {
    let variables = value["env"].as_array().into_iter().flatten();
    let values = variables.map(|variable| &variable["value"]);
    let data = ["data", "stringData"].map(|field| value[field].as_object());
    let data = data.into_iter().flatten().flat_map(|data| data.values());
    found.extend(values.chain(data).filter_map(Value::as_str).map(Into::into));

    let fields = value.as_object().into_iter().flat_map(|it| it.values());
    for inner in fields.chain(value.as_array().into_iter().flatten()) {
        find_in_json(inner, found);
    }
}

fn find_in_pod(Pod { spec }: Pod, found: &mut Vec<String>) {
    let ephemeral = spec.ephemeral_containers.iter().map(|it| &it.common);
    let containers = spec.containers.iter().chain(&spec.init_containers);
    let variables = containers.chain(ephemeral).flat_map(|it| &it.env);
    found.extend(variables.map(|variable| text(&variable.value).into()));
}

#[derive(Message)]
struct Pod {
    #[prost(message, required, tag = "2")]
    spec: Spec,
}

#[derive(Message)]
struct Spec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "34")]
    ephemeral_containers: Vec<EphemeralContainer>,
}

#[derive(Message)]
struct EphemeralContainer {
    #[prost(message, required, tag = "1")]
    common: Container,
}

#[derive(Message)]
struct Container {
    #[prost(message, repeated, tag = "7")]
    env: Vec<Variable>,
}

#[derive(Message)]
struct Variable {
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn environment_values_and_secret_data_are_masked() {
        let env = json!([{ "value": "hunter" }, { "value": "hunter22" }, { "value": "a" }]);
        let pod = json!({ "spec": { "containers": [{ "env": env }] } });
        let secret = json!({ "stringData": { "key": "swordfish" } });
        let secrets = Secrets::of([
            Encoded::Json(&pod.to_string()),
            Encoded::Json(&secret.to_string()),
        ]);
        let text = "a Pod has hunter22 and swordfish".into();
        assert_eq!(secrets.mask(text), "a Pod has *** and ***");
    }
}
