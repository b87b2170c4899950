//! Converting objects between the versions of a kind, by way of the stored one.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
};

use kube::{
    Resource,
    api::ApiResource,
    core::Status,
    core::{
        TypeMeta,
        conversion::{ConversionRequest, ConversionResponse},
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{
    leftovers,
    outcome::Panics,
    stand_in::{original_of, stand_in},
};
use crate::api::object::decode;

/// One version of a kind, as a function each to read it and to make the other version from it.
#[derive(Clone)]
struct Side {
    resource: ApiResource,
    through_its_type: fn(&Value) -> Result<Value, String>,
    into_the_other: fn(&Value) -> Result<Value, String>,
}

impl Side {
    fn of<This, Other>() -> Self
    where
        This: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
        Other: TryFrom<This, Error: Display> + Serialize,
    {
        fn read<K: DeserializeOwned>(object: &Value) -> Result<K, String> {
            decode(&object.to_string()).map_err(|error| error.to_string())
        }
        fn write(object: impl Serialize) -> Result<Value, String> {
            serde_json::to_value(object).map_err(|error| error.to_string())
        }
        Self {
            resource: ApiResource::erase::<This>(&()),
            through_its_type: |object| write(read::<This>(object)?),
            into_the_other: |object| {
                write(Other::try_from(read::<This>(object)?).map_err(|error| error.to_string())?)
            },
        }
    }
}

/// The conversions between one version and the stored one.
#[derive(Clone)]
pub(crate) struct Conversion {
    other: Side,
    stored: Side,
}

impl Conversion {
    pub fn between<Other, Stored>() -> Self
    where
        Other: Resource<DynamicType = ()>
            + Serialize
            + DeserializeOwned
            + TryFrom<Stored, Error: Display>,
        Stored: Resource<DynamicType = ()>
            + Serialize
            + DeserializeOwned
            + TryFrom<Other, Error: Display>,
    {
        Self {
            other: Side::of::<Other, Stored>(),
            stored: Side::of::<Stored, Other>(),
        }
    }

    pub fn other(&self) -> &ApiResource {
        &self.other.resource
    }

    pub fn stored(&self) -> &ApiResource {
        &self.stored.resource
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.stored().plural, self.stored().group)
    }
}

/// The result has the metadata of `object`, whatever the author's function has done with it.
fn convert_once(object: &Value, from: &Side, to: &Side) -> Result<Value, String> {
    let mut converted = (from.into_the_other)(object)?;
    if !converted.is_object() {
        return Err("the result is no object".into());
    }
    converted["metadata"] = object["metadata"].clone();
    if let Some(restored) = leftovers::restore(&mut converted, &to.resource.version)
        && (to.through_its_type)(&restored).is_ok()
    {
        converted = restored;
    }
    let content = |object: Value| json!({ "spec": object["spec"], "status": object["status"] });
    let before = leftovers::with_unknown_fields((from.through_its_type)(object)?, object);
    let after = (to.into_the_other)(&converted)
        .map_err(|cause| format!("the result cannot be converted back: {cause}"))?;
    leftovers::keep(
        &mut converted,
        &from.resource.version,
        content(before),
        content(after),
    )?;
    Ok(converted)
}

#[derive(Clone, Default)]
pub(super) struct Conversions(pub Vec<Conversion>);

/// The objects stay as text, so that one which does not parse is the only one to suffer.
#[derive(Deserialize)]
pub(super) struct Review {
    #[serde(flatten)]
    types: TypeMeta,
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    objects: Vec<Box<RawValue>>,
}

/// What the API server needs of any converted object.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
    metadata: Metadata,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    name: Option<Value>,
    namespace: Option<Value>,
    uid: Option<Value>,
    labels: Option<Value>,
    annotations: Option<Value>,
}

impl Conversions {
    /// Fails only for what is no Kubernetes object. The answer is a failure for a version that this program does not have, since
    /// a later release, in which the CRD is ahead of this replica, could convert the objects.
    pub fn answer(
        &self,
        review: Review,
        panics: &Panics,
    ) -> serde_json::Result<ConversionResponse> {
        let Request {
            uid,
            desired_api_version,
            objects,
        } = review.request;
        let request = ConversionRequest {
            types: Some(review.types),
            uid,
            desired_api_version: desired_api_version.clone(),
            objects: Vec::new(),
        };
        let mut converted = Vec::new();
        for text in &objects {
            let head: Head = serde_json::from_str(text.get())?;
            if let Some(unknown) = [&head.api_version, &desired_api_version]
                .into_iter()
                .find(|version| !self.has(&head.kind, version))
            {
                let status = Status::failure(
                    &format!("this replica has no {} of {unknown}", head.kind),
                    "InternalError",
                );
                return Ok(ConversionResponse::for_request(request).failure(status));
            }
            let (object, result) = match serde_json::from_str(text.get()) {
                Ok(object) => {
                    let object = original_of(&object).unwrap_or(object);
                    let result = self.convert(&object, &desired_api_version, panics);
                    (object, result)
                }
                Err(error) => (json!(head), Err(error.to_string())),
            };
            converted.push(result.unwrap_or_else(|cause| {
                // A server-side apply has parts of objects converted, to work out who owns which field.
                if !cause.contains("missing field") {
                    let name = |part: Option<Value>| {
                        part.as_ref().and_then(Value::as_str).map(str::to_owned)
                    };
                    tracing::warn!(
                        kind = head.kind,
                        namespace = name(head.metadata.namespace),
                        name = name(head.metadata.name),
                        cause,
                        "serving an object without its spec"
                    );
                }
                stand_in(&object, &desired_api_version, cause)
            }));
        }

        Ok(ConversionResponse::for_request(request).success(converted))
    }

    /// In an upgrade, the CRD may store another version than this program does. So one of its own stored version is tried
    /// against all others.
    pub fn ensure_storable(&self, object: &Value, panics: &Panics) -> Result<(), String> {
        let of_its_kind = self
            .0
            .iter()
            .filter(|conversion| object["kind"] == conversion.stored().kind);
        let mut targets = of_its_kind.filter_map(|Conversion { other, stored }| {
            let mut pairs = [(other, stored), (stored, other)].into_iter();
            pairs
                .find(|(from, _)| object["apiVersion"] == from.resource.api_version)
                .map(|(_, to)| to)
        });
        targets.try_for_each(|to| {
            self.convert(object, &to.resource.api_version, panics)
                .map(drop)
        })
    }

    fn has(&self, kind: &str, api_version: &str) -> bool {
        let mut versions = self
            .0
            .iter()
            .flat_map(|conversion| [conversion.other(), conversion.stored()]);
        versions.any(|version| version.kind == kind && version.api_version == api_version)
    }

    /// `None` for the stored version too.
    fn of_version(&self, kind: &Value, api_version: &Value) -> Option<&Conversion> {
        self.0.iter().find(|conversion| {
            *kind == conversion.other().kind && *api_version == conversion.other().api_version
        })
    }

    fn convert(&self, object: &Value, wanted: &str, panics: &Panics) -> Result<Value, String> {
        let (kind, given) = (&object["kind"], &object["apiVersion"]);
        let step = |version: &Value| match version.as_str().zip(kind.as_str()) {
            Some((name, kind_name)) if self.has(kind_name, name) => {
                Ok(self.of_version(kind, version))
            }
            _ => Err(format!("this program does not have {version}")),
        };
        let converting = || {
            let mut object = object.clone();
            if given == wanted {
                return Ok(object);
            }
            if let Some(inwards) = step(given)? {
                object = convert_once(&object, &inwards.other, &inwards.stored)?;
            }
            if let Some(outwards) = step(&wanted.into())? {
                object = convert_once(&object, &outwards.stored, &outwards.other)?;
            }
            Ok(object)
        };
        let result =
            catch_unwind(AssertUnwindSafe(converting)).unwrap_or_else(|_| Err(panics.record()));
        result.map_err(|cause: String| {
            format!(
                "cannot convert it to {wanted} from {}: {cause}",
                given.as_str().unwrap_or_default()
            )
        })
    }
}
