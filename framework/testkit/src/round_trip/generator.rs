//! Random values that fit a CRD's schema, as far as its types, bounds and enums go.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Map, Value, json};

const TEXTS: [&str; 6] = ["", "a", "web-1", "0", "a,b=c: d", "\"é\" 🦀"];

pub(super) struct Generator<'a> {
    pub rng: Rng,
    /// What to choose from for the field at each path.
    pub given: &'a BTreeMap<String, Vec<Value>>,
}

impl Generator<'_> {
    /// A list's elements have the `path` of the list.
    pub fn value(&mut self, schema: &Value, path: &str) -> Value {
        let choices = self.given.get(path).or(schema["enum"].as_array());
        if let Some(chosen) = choices.and_then(|choices| self.rng.choice(choices)) {
            return chosen.clone();
        }
        let bound = |keyword: &str| schema[keyword].as_f64().map(|bound| bound as i64);
        match (schema["type"].as_str(), schema["format"].as_str()) {
            (Some("object"), _) => self.object(schema, path),
            (Some("array"), _) => {
                let fewest = bound("minItems").unwrap_or(0);
                let count = self
                    .rng
                    .i64(fewest..=fewest + 2)
                    .min(bound("maxItems").unwrap_or(i64::MAX));
                (0..count)
                    .map(|_| self.value(&schema["items"], path))
                    .collect()
            }
            (Some("boolean"), _) => self.rng.bool().into(),
            (Some("integer" | "number"), _) => {
                let (least, most) = (
                    bound("minimum").unwrap_or(i32::MIN.into()),
                    bound("maximum").unwrap_or(i32::MAX.into()),
                );
                let number = self
                    .rng
                    .choice([least, most, 0, 1, 2, 7, 80, 1000])
                    .unwrap_or_default();
                number.min(most).max(least).into()
            }
            (Some("string"), Some("date-time")) => "2030-01-02T03:04:05Z".into(),
            (Some("string"), Some("byte")) => "YQ==".into(),
            (Some("string"), _) if schema["pattern"].is_null() => json!(self.rng.choice(TEXTS)),
            // A quantity, a port or a percentage is the likeliest, and this is each of the first two.
            _ => self.rng.u8(1..).to_string().into(),
        }
    }

    fn object(&mut self, schema: &Value, path: &str) -> Value {
        let mut fields = Map::new();
        let depth = path.split('.').count() as u32;
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"]
                .as_array()
                .is_some_and(|all| all.contains(&name.as_str().into()));
            // Deeper fields are rarer, or a Pod template would have thousands.
            if is_required || self.rng.u32(..=depth) == 0 {
                fields.insert(name.clone(), self.value(field, &format!("{path}.{name}")));
            }
        }
        if schema["additionalProperties"].is_object() {
            for key in ["a", "example.com/b"]
                .into_iter()
                .take(self.rng.usize(..=2))
            {
                fields.insert(
                    key.into(),
                    self.value(&schema["additionalProperties"], &format!("{path}.{key}")),
                );
            }
        }
        fields.into()
    }
}
