//! Conversions to and from `LabelSelector`, which nothing has validated.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::{
    Selector, SelectorError,
    error::{Cause, quoted},
    requirement::{Requirement, Test},
    syntax,
};

/// An empty `LabelSelector` gives [`Selector::everything`].
impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let mut requirements = Vec::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            requirements.push(Requirement::equals(key, value)?);
        }
        for (index, expression) in selector.match_expressions.iter().flatten().enumerate() {
            requirements.push(read_expression(index, expression)?);
        }
        Ok(Self::new(requirements))
    }
}

/// Fails on `>` and `<`. A `!=`, or a second `=` on one key, becomes an expression.
impl TryFrom<&Selector> for LabelSelector {
    type Error = SelectorError;

    fn try_from(selector: &Selector) -> Result<Self, SelectorError> {
        let mut labels = BTreeMap::new();
        let mut expressions = Vec::new();
        for requirement @ Requirement { key, test } in selector.0.iter() {
            let (operator, values) = match test {
                Test::Equals(value) if !labels.contains_key(key) => {
                    labels.insert(key.clone(), value.first().cloned().unwrap_or_default());
                    continue;
                }
                Test::Equals(values) | Test::In(values) => ("In", Some(values)),
                Test::NotEquals(values) | Test::NotIn(values) => ("NotIn", Some(values)),
                Test::Exists => ("Exists", None),
                Test::DoesNotExist => ("DoesNotExist", None),
                Test::GreaterThan(_) | Test::LessThan(_) => {
                    return Err(Cause::StringFormOnly.at(requirement));
                }
            };
            expressions.push(LabelSelectorRequirement {
                key: key.clone(),
                operator: operator.to_owned(),
                values: values.map(|values| values.iter().cloned().collect()),
            });
        }
        Ok(Self {
            match_labels: (!labels.is_empty()).then_some(labels),
            match_expressions: (!expressions.is_empty()).then_some(expressions),
        })
    }
}

fn read_expression(
    index: usize,
    expression: &LabelSelectorRequirement,
) -> Result<Requirement, SelectorError> {
    let at = |field: &str, cause: Cause| cause.at(format!("matchExpressions[{index}].{field}"));
    let mut values = BTreeSet::new();
    for (index, value) in expression.values.iter().flatten().enumerate() {
        let value = syntax::value(value);
        values.insert(value.map_err(|cause| at(&format!("values[{index}]"), cause))?);
    }
    let test = match (expression.operator.as_str(), values.is_empty()) {
        ("In", false) => Test::In(values),
        ("NotIn", false) => Test::NotIn(values),
        ("Exists", true) => Test::Exists,
        ("DoesNotExist", true) => Test::DoesNotExist,
        ("In" | "NotIn", true) => return Err(at("values", Cause::NoValues)),
        ("Exists" | "DoesNotExist", false) => return Err(at("values", Cause::HasValues)),
        (operator, _) => {
            let expected = "In, NotIn, Exists or DoesNotExist";
            let found = quoted(operator);
            return Err(at("operator", Cause::Unexpected { expected, found }));
        }
    };
    let key = syntax::key(&expression.key).map_err(|cause| at("key", cause))?;
    Ok(Requirement { key, test })
}
