//! The check itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
};

use fastrand::Rng;
use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use workload_sdk::{manifests, schemars::JsonSchema};

use super::generator::Generator;
use crate::error::{Error, Result};

/// Converts generated objects of each of two versions to the other and back, and fails if a field has changed or a function
/// has panicked. The objects follow from the CRD's schema, and are the same in every run.
#[must_use]
#[derive(Clone, Debug)]
pub struct RoundTrip {
    cases: u64,
    lost: Vec<String>,
    given: BTreeMap<String, Vec<Value>>,
}

impl Default for RoundTrip {
    fn default() -> Self {
        Self {
            cases: 200,
            lost: Vec::new(),
            given: BTreeMap::new(),
        }
    }
}

impl RoundTrip {
    /// 200 objects of each version, of which no field may change.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many objects of each version are tried.
    pub fn cases(mut self, cases: u64) -> Self {
        self.cases = cases;
        self
    }

    /// Lets a field such as `spec.zone` change, since the other version has no place for it. A cluster keeps it in an annotation.
    pub fn losing(mut self, path: impl Into<String>) -> Self {
        self.lost.push(path.into());
        self
    }

    /// Gives a field only these values, where a pattern or a rule allows fewer than its type does.
    pub fn with_values(
        mut self,
        path: impl Into<String>,
        values: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Self {
        self.given
            .insert(path.into(), values.into_iter().map(Into::into).collect());
        self
    }

    /// An object that a `TryFrom` refuses is passed over, unless it refuses them all.
    pub fn check<A, B>(&self) -> Result<()>
    where
        A: CustomResourceExt
            + JsonSchema
            + Serialize
            + DeserializeOwned
            + TryFrom<B, Error: Display>,
        B: CustomResourceExt
            + JsonSchema
            + Serialize
            + DeserializeOwned
            + TryFrom<A, Error: Display>,
    {
        self.check_from::<A, B>()?;
        self.check_from::<B, A>()
    }

    fn check_from<A, B>(&self) -> Result<()>
    where
        A: CustomResourceExt
            + JsonSchema
            + Serialize
            + DeserializeOwned
            + TryFrom<B, Error: Display>,
        B: CustomResourceExt + TryFrom<A, Error: Display>,
    {
        let (from, by_way_of) = (A::api_resource(), B::api_resource().version);
        let crd = json!(manifests::crd::<A>());
        let schemas = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        let (mut has_tried, mut last_refusal) = (false, String::new());
        for seed in 0..self.cases {
            let mut generator = Generator {
                rng: Rng::with_seed(seed),
                given: &self.given,
            };
            let mut object = json!({ "apiVersion": from.api_version, "kind": from.kind, "metadata": { "name": "a" } });
            for part in ["spec", "status"]
                .into_iter()
                .filter(|part| schemas[part].is_object())
            {
                object[part] = generator.value(&schemas[part], part);
            }
            // The outer error is a refusal, and the inner one a failure.
            let trip = catch_unwind(AssertUnwindSafe(|| {
                let typed: A =
                    serde_json::from_value(object.clone()).map_err(|error| error.to_string())?;
                let before = json!(typed);
                let other = B::try_from(typed).map_err(|error| error.to_string())?;
                let back = A::try_from(other)
                    .map_err(|error| format!("it cannot be converted back: {error}"));
                Ok(back.and_then(|back| self.compare(&before, &json!(back))))
            }));
            match trip.unwrap_or_else(|_| Ok(Err("a conversion has panicked".into()))) {
                Ok(Ok(())) => has_tried = true,
                Ok(Err(cause)) => {
                    return Err(Error::new(format!(
                        "from {} to {by_way_of} and back, {cause}\nThe object was {object}",
                        from.version
                    )));
                }
                Err(refusal) => last_refusal = refusal,
            }
        }
        if has_tried {
            return Ok(());
        }
        Err(Error::new(format!(
            "no generated {} converts to {by_way_of}, so give its fields `with_values`: {last_refusal}",
            from.version
        )))
    }

    fn compare(&self, before: &Value, after: &Value) -> Result<(), String> {
        ["spec", "status"]
            .into_iter()
            .try_for_each(|part| self.compare_at(part, &before[part], &after[part]))
    }

    fn compare_at(&self, path: &str, before: &Value, after: &Value) -> Result<(), String> {
        match (before, after) {
            _ if before == after || self.lost.iter().any(|lost| lost == path) => Ok(()),
            (Value::Object(one), Value::Object(other)) => {
                let names = BTreeSet::from_iter(one.keys().chain(other.keys()));
                names.into_iter().try_for_each(|name| {
                    self.compare_at(&format!("{path}.{name}"), &before[name], &after[name])
                })
            }
            (Value::Array(one), Value::Array(other)) if one.len() == other.len() => one
                .iter()
                .zip(other)
                .try_for_each(|(before, after)| self.compare_at(path, before, after)),
            _ => Err(format!("{path} changes from {before} to {after}")),
        }
    }
}
