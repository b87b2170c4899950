//! What a CRD's schema does to an object: it prunes unknown fields and nulls, and fills in defaults.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Debug, Default)]
pub struct Schema {
    properties: BTreeMap<String, Schema>,
    additional: Option<Box<Schema>>,
    items: Option<Box<Schema>>,
    default: Option<Value>,
    /// For a list that server-side apply merges: the fields that tell its items apart, or none in a set.
    merge_keys: Option<Vec<String>>,
    nullable: bool,
    keeps_unknown: bool,
    /// Its `apiVersion`, `kind` and `metadata` are kept whatever the schema says.
    is_resource: bool,
}

impl Schema {
    pub fn of_resource(schema: &Value) -> Self {
        Self {
            is_resource: true,
            ..Self::new(schema)
        }
    }

    fn new(schema: &Value) -> Self {
        let nested = |field: &str| {
            let nested = &schema[field];
            (nested.is_object() || *nested == true).then(|| Box::new(Self::new(nested)))
        };
        let properties = schema["properties"].as_object().into_iter().flatten();
        let properties = properties.map(|(name, schema)| (name.clone(), Self::new(schema)));
        Self {
            properties: properties.collect(),
            additional: nested("additionalProperties"),
            items: nested("items"),
            default: schema.get("default").filter(|it| !it.is_null()).cloned(),
            merge_keys: matches!(
                schema["x-kubernetes-list-type"].as_str(),
                Some("map" | "set")
            )
            .then(|| {
                let keys = schema["x-kubernetes-list-map-keys"]
                    .as_array()
                    .into_iter()
                    .flatten();
                keys.filter_map(Value::as_str).map(str::to_owned).collect()
            }),
            nullable: schema["nullable"] == true,
            keeps_unknown: schema["x-kubernetes-preserve-unknown-fields"] == true,
            is_resource: schema["x-kubernetes-embedded-resource"] == true,
        }
    }

    /// `path` has the names of the fields that lead to a list, and nothing for the items on the way.
    pub fn merge_keys(&self, path: &[&str]) -> Option<&[String]> {
        let Some((name, rest)) = path.split_first() else {
            return self.merge_keys.as_deref();
        };
        let fields = self.items.as_deref().unwrap_or(self);
        fields
            .properties
            .get(*name)
            .or(fields.additional.as_deref())?
            .merge_keys(rest)
    }

    pub fn apply(&self, value: &mut Value) {
        if let Some(default) = &self.default
            && value.is_null()
            && !self.nullable
        {
            *value = default.clone();
        }
        match value {
            Value::Object(fields) => {
                for (name, property) in &self.properties {
                    if let Some(default) = &property.default {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
                fields.retain(|name, field| self.apply_to_field(name, field));
            }
            Value::Array(items) => {
                if let Some(schema) = &self.items {
                    items.iter_mut().for_each(|item| schema.apply(item));
                }
            }
            _ => {}
        }
    }

    /// Returns whether the field stays.
    fn apply_to_field(&self, name: &str, field: &mut Value) -> bool {
        if self.is_resource && matches!(name, "apiVersion" | "kind" | "metadata") {
            return true;
        }
        let Some(schema) = self.properties.get(name).or(self.additional.as_deref()) else {
            return self.keeps_unknown;
        };
        schema.apply(field);
        schema.nullable || !field.is_null()
    }
}

/// A built-in kind is decoded into a Go type, which cannot tell a null from an absent field.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
