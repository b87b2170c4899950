//! Conversions to and from `LabelSelector` and kube's `Selector`, neither of which is validated.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::Expression;

use super::{
    Selector, SelectorError,
    error::{Cause, quoted},
    requirement::{Requirement, Test},
    syntax,
};

impl Selector {
    /// The selector `key=value`. Unlike parsing a formatted string, it cannot take a value for
    /// further requirements.
    ///
    /// ```
    /// use workload_sdk::Selector;
    ///
    /// assert_eq!(Selector::equals("revision", "7")?, "revision=7".parse()?);
    /// assert!(Selector::equals("revision", "7,tier=db").is_err());
    /// # Ok::<(), workload_sdk::SelectorError>(())
    /// ```
    pub fn equals(key: &str, value: &str) -> Result<Self, SelectorError> {
        Self::try_from(&LabelSelector {
            match_labels: Some([(key.to_owned(), value.to_owned())].into()),
            match_expressions: None,
        })
    }
}

/// An empty `LabelSelector` gives [`Selector::everything`].
impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let mut reader = Reader::default();
        let mut requirements = Vec::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            let requirement = reader.single(key, value, Test::Equals);
            requirements.push(
                requirement
                    .map_err(|cause| cause.at_field(format!("matchLabels[{}]", quoted(key))))?,
            );
        }
        for (index, expression) in selector.match_expressions.iter().flatten().enumerate() {
            requirements.push(reader.expression(index, expression)?);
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
                    labels.insert(key.clone(), only(value));
                    continue;
                }
                Test::Equals(values) | Test::In(values) => ("In", Some(values)),
                Test::NotEquals(values) | Test::NotIn(values) => ("NotIn", Some(values)),
                Test::Exists => ("Exists", None),
                Test::DoesNotExist => ("DoesNotExist", None),
                Test::GreaterThan(_) | Test::LessThan(_) => {
                    return Err(Cause::StringFormOnly.at_field(requirement));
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

impl TryFrom<&kube::core::Selector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &kube::core::Selector) -> Result<Self, SelectorError> {
        let mut reader = Reader::default();
        // Not by way of `LabelSelector`: kube's conversion keeps only one of `a=1,a=2`.
        let expressions = selector.clone().into_iter().enumerate();
        let requirements = expressions.map(|(index, expression)| {
            match &expression {
                Expression::Equal(key, value) => reader.single(key, value, Test::Equals),
                Expression::NotEqual(key, value) => reader.single(key, value, Test::NotEquals),
                Expression::In(key, values) => reader.set(key, values, Test::In),
                Expression::NotIn(key, values) => reader.set(key, values, Test::NotIn),
                Expression::Exists(key) => reader.requirement(key, Test::Exists),
                Expression::DoesNotExist(key) => reader.requirement(key, Test::DoesNotExist),
            }
            .map_err(|cause| cause.at_field(format!("expressions[{index}]")))
        });
        requirements.collect::<Result<_, _>>().map(Self::new)
    }
}

/// Fails on `>` and `<`.
impl TryFrom<&Selector> for kube::core::Selector {
    type Error = SelectorError;

    fn try_from(selector: &Selector) -> Result<Self, SelectorError> {
        let expression = |requirement: &Requirement| {
            let key = requirement.key.clone();
            Ok(match &requirement.test {
                Test::Equals(value) => Expression::Equal(key, only(value)),
                Test::NotEquals(value) => Expression::NotEqual(key, only(value)),
                Test::In(values) => Expression::In(key, values.clone()),
                Test::NotIn(values) => Expression::NotIn(key, values.clone()),
                Test::Exists => Expression::Exists(key),
                Test::DoesNotExist => Expression::DoesNotExist(key),
                Test::GreaterThan(_) | Test::LessThan(_) => {
                    return Err(Cause::StringFormOnly.at_field(requirement));
                }
            })
        };
        selector.0.iter().map(expression).collect()
    }
}

fn only(value: &BTreeSet<String>) -> String {
    value.first().cloned().unwrap_or_default()
}

type WithValues = fn(BTreeSet<String>) -> Test;

/// Checks keys and values, and stops as soon as they pass the size limit.
#[derive(Default)]
struct Reader {
    size: usize,
}

impl Reader {
    fn count<'a>(&mut self, text: &'a str) -> Result<&'a str, Cause> {
        self.size += text.len() + 1;
        if self.size > Selector::MAX_SIZE {
            return Err(Cause::TooLarge);
        }
        Ok(text)
    }

    fn value(&mut self, value: &str) -> Result<String, Cause> {
        syntax::value(self.count(value)?)
    }

    fn requirement(&mut self, key: &str, test: Test) -> Result<Requirement, Cause> {
        let key = syntax::key(self.count(key)?)?;
        Ok(Requirement { key, test })
    }

    fn single(&mut self, key: &str, value: &str, test: WithValues) -> Result<Requirement, Cause> {
        let value = self.value(value)?;
        self.requirement(key, test([value].into()))
    }

    fn set(
        &mut self,
        key: &str,
        values: &BTreeSet<String>,
        test: WithValues,
    ) -> Result<Requirement, Cause> {
        if values.is_empty() {
            return Err(Cause::NoValues);
        }
        let values = values.iter().map(|value| self.value(value));
        let test = test(values.collect::<Result<_, _>>()?);
        self.requirement(key, test)
    }

    fn expression(
        &mut self,
        index: usize,
        expression: &LabelSelectorRequirement,
    ) -> Result<Requirement, SelectorError> {
        let at = |field: &str, cause: Cause| {
            cause.at_field(format!("matchExpressions[{index}].{field}"))
        };
        let mut values = BTreeSet::new();
        for (index, value) in expression.values.iter().flatten().enumerate() {
            let value = self.value(value);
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
        self.requirement(&expression.key, test)
            .map_err(|cause| at("key", cause))
    }
}
