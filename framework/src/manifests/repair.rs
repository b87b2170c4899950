//! Repairs a derived schema so that it installs, and accepts what the built-in kinds accept.
//!
//! kube inlines every type, which loses their names. So the schema is walked beside a second one
//! of the same type that keeps its `$ref`s, and those tell which parts came from k8s-openapi.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::{Value, json};

use super::rules::{NAME_PATH, QUANTITY_PATTERN, VALUE_PATTERN};

/// Built-in kinds read a missing field as an empty one, so some that their schema calls required,
/// such as an HTTP header's value, may be left out. These are never valid when empty.
const REALLY_REQUIRED: [&str; 7] = [
    "containerPort",
    "containers",
    "key",
    "mountPath",
    "name",
    "operator",
    "port",
];

/// The types in which the API server lets even those fields be empty. It does not look at the last
/// two while their feature gates are off.
const NOTHING_REQUIRED: [&str; 4] = [
    "LocalObjectReference",
    "OwnerReference",
    "ContainerRestartRuleOnExitCodes",
    "FileKeySelector",
];

/// Lists that server-side apply merges by key: (type, field, key). A keyed list refuses repeats,
/// so `env` and `ports`, where Kubernetes allows them, stay atomic.
const KEYED_LISTS: [(&str, &str, &str); 4] = [
    ("PodSpec", "containers", "name"),
    ("PodSpec", "initContainers", "name"),
    ("PodSpec", "volumes", "name"),
    ("Container", "volumeMounts", "mountPath"),
];

/// Repairs the schema of one version. `named` is the schema of the same type with its `$ref`s.
pub(super) fn repair_root(schema: &mut JSONSchemaProps, named: &Value) {
    repair(schema, &Origin::of(named, [named]), false, &[]);
    default_status(schema);
    move_name_rules(schema);
}

/// The parts of the named schema that one node of the CRD was made from. There are several
/// because kube merges an `Option`'s or an enum's alternatives.
struct Origin<'a> {
    root: &'a Value,
    parts: Vec<&'a Value>,
    names: Vec<&'a str>,
}

impl<'a> Origin<'a> {
    fn of(root: &'a Value, parts: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut origin = Self {
            root,
            parts: Vec::new(),
            names: Vec::new(),
        };
        parts.into_iter().for_each(|part| origin.add(part));
        origin
    }

    fn add(&mut self, part: &'a Value) {
        self.parts.push(part);
        let reference = part["$ref"].as_str();
        if let Some(name) = reference.and_then(|it| it.strip_prefix("#/$defs/"))
            && !self.names.contains(&name)
        {
            self.names.push(name);
            self.add(&self.root["$defs"][name]);
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            for alternative in part[keyword].as_array().into_iter().flatten() {
                self.add(alternative);
            }
        }
    }

    fn child(&self, pick: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        Self::of(self.root, self.parts.iter().copied().filter_map(pick))
    }

    /// The type's short name, if it is one of k8s-openapi's.
    fn built_in(&self) -> Option<&'a str> {
        let name = self.names.iter().find(|name| name.starts_with("io.k8s."))?;
        name.rsplit('.').next()
    }
}

/// `list_keys` are the fields by which the list around `schema` is merged, which must stay required.
fn repair(
    schema: &mut JSONSchemaProps,
    origin: &Origin,
    inside_built_in: bool,
    list_keys: &[String],
) {
    let type_name = origin.built_in();
    let built_in = inside_built_in || type_name.is_some();
    if inside_built_in {
        schema.description = None;
    }
    if built_in {
        let lenient = type_name.is_some_and(|name| NOTHING_REQUIRED.contains(&name));
        if let Some(required) = &mut schema.required {
            required.retain(|field| {
                list_keys.contains(field) || !lenient && REALLY_REQUIRED.contains(&field.as_str())
            });
        }
        schema.required.take_if(|required| required.is_empty());
    } else if schema.format.as_deref() == Some("int32") {
        schema.minimum.get_or_insert(i32::MIN.into());
        schema.maximum.get_or_insert(i32::MAX.into());
    }
    match type_name {
        // A rule that reads one has given it a type.
        Some("Quantity") if schema.max_length.is_none() => accept_quantities(schema),
        Some("LabelSelector") => schema.x_kubernetes_map_type = Some("atomic".into()),
        Some("FieldsV1" | "RawExtension") => {
            schema.x_kubernetes_preserve_unknown_fields = Some(true);
        }
        _ => {}
    }

    for (field, property) in schema.properties.iter_mut().flatten() {
        let origin = origin.child(|part| part["properties"].get(field));
        repair(property, &origin, built_in, &[]);
        // Server-side apply, unlike other writes, does not drop a null before it validates.
        if built_in && !schema.required.iter().flatten().any(|it| it == field) {
            property.nullable = Some(true);
        }
        let keyed = KEYED_LISTS
            .iter()
            .find(|list| Some(list.0) == type_name && list.1 == field);
        if let Some(&(_, _, key)) = keyed {
            property.x_kubernetes_list_type = Some("map".into());
            property.x_kubernetes_list_map_keys = Some(vec![key.into()]);
        }
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        let keys = schema.x_kubernetes_list_map_keys.as_deref();
        let origin = origin.child(|part| part.get("items"));
        repair(item, &origin, built_in, keys.unwrap_or_default());
        if built_in {
            read_null_as_empty(item);
        }
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        let origin = origin.child(|part| part.get("additionalProperties"));
        repair(value, &origin, built_in, &[]);
        if built_in {
            read_null_as_empty(value);
        }
    }
}

/// A built-in kind reads a null in a map or list as Go's zero value. In a custom resource the API
/// server drops or refuses it, unless there is a default to put in its place.
fn read_null_as_empty(element: &mut JSONSchemaProps) {
    let empty = match element.type_.as_deref() {
        Some("string") if element.format.is_none() => json!(""),
        Some("integer") => json!(0),
        Some("object") if element.required.is_none() => json!({}),
        None if element.pattern.as_deref() == Some(QUANTITY_PATTERN) => json!("0"),
        _ => return,
    };
    // The API server refuses a CRD with a default that breaks the author's own rules.
    if !is_constrained(element) {
        element.default.get_or_insert(JSON(empty));
    }
}

/// Whether `schema` has any rule that an empty value might break.
fn is_constrained(schema: &JSONSchemaProps) -> bool {
    let pattern = schema.pattern.as_deref();
    if pattern == Some(QUANTITY_PATTERN) {
        return schema.x_kubernetes_validations.is_some() || schema.enum_.is_some();
    }
    let alternatives = [&schema.all_of, &schema.any_of, &schema.one_of];
    pattern.is_some_and(|it| it != VALUE_PATTERN)
        || alternatives.iter().any(|it| it.is_some())
        || schema.not.is_some()
        || schema.enum_.is_some()
        || schema.minimum.or(schema.maximum).is_some()
        || schema.min_length.or(schema.min_properties).is_some()
        || schema.x_kubernetes_validations.is_some()
}

/// A CRD cannot say "number or string", so the type is left open and narrowed by other means.
fn accept_quantities(schema: &mut JSONSchemaProps) {
    schema.x_kubernetes_int_or_string = None;
    schema.x_kubernetes_preserve_unknown_fields = Some(true);
    schema.pattern = Some(QUANTITY_PATTERN.into());
    // No string or number meets these bounds, and they do not apply to anything else.
    schema.not = Some(Box::new(JSONSchemaProps {
        min_length: Some(1),
        max_length: Some(0),
        minimum: Some(1.0),
        maximum: Some(0.0),
        ..JSONSchemaProps::default()
    }));
}

/// The API server applies a field's default only if the object around it exists.
fn default_status(root: &mut JSONSchemaProps) {
    let Some(status) = root.properties.as_mut().and_then(|it| it.get_mut("status")) else {
        return;
    };
    let mut fields = status.properties.iter().flatten();
    if status.required.is_none() && fields.any(|(_, field)| field.default.is_some()) {
        status.default.get_or_insert(JSON(json!({})));
    }
}

/// kube lets no transform reach the whole object, which alone can see its name.
fn move_name_rules(root: &mut JSONSchemaProps) {
    let properties = root.properties.get_or_insert_default();
    let spec = properties.get_mut("spec");
    let Some(rules) = spec.map(|spec| &mut spec.x_kubernetes_validations) else {
        return;
    };
    let all = rules.take().into_iter().flatten();
    let (of_name, others): (Vec<_>, _) =
        all.partition(|rule| rule.field_path.as_deref() == Some(NAME_PATH));
    *rules = Some(others).filter(|others| !others.is_empty());
    if !of_name.is_empty() {
        let of_type = |type_: &str| JSONSchemaProps {
            type_: Some(type_.into()),
            ..JSONSchemaProps::default()
        };
        let metadata = JSONSchemaProps {
            properties: Some([("name".into(), of_type("string"))].into()),
            ..of_type("object")
        };
        properties.insert("metadata".into(), metadata);
        root.x_kubernetes_validations
            .get_or_insert_default()
            .extend(of_name);
    }
}
