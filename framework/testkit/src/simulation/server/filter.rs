//! Which objects a list or a watch is about.

use serde_json::Value;
use workload_sdk::Selector;

use super::{
    object::Object,
    rejection::{Rejection, Result},
    request::Request,
};

#[derive(Debug)]
pub struct Filter {
    kind: usize,
    /// Empty for all namespaces.
    namespace: String,
    labels: Selector,
    fields: Vec<FieldTerm>,
}

#[derive(Debug)]
struct FieldTerm {
    /// A JSON pointer.
    field: String,
    equal: bool,
    value: String,
}

impl Filter {
    pub fn of(request: &Request) -> Result<Self> {
        let labels = request.parameter("labelSelector").unwrap_or_default();
        let fields = request.parameter("fieldSelector").unwrap_or_default();
        let terms = fields.split(',').filter(|term| !term.is_empty());
        Ok(Self {
            kind: request.kind.id,
            namespace: request.key.namespace.clone(),
            labels: labels.parse().map_err(Rejection::bad_request)?,
            fields: terms
                .map(|term| FieldTerm::parse(&request.kind.name, term))
                .collect::<Result<_>>()?,
        })
    }

    pub fn kind(&self) -> usize {
        self.kind
    }

    pub fn selects(&self, object: &Object) -> bool {
        let holds = |term: &FieldTerm| {
            let is_equal = match object.json().pointer(&term.field) {
                Some(Value::String(text)) => *text == term.value,
                Some(Value::Bool(flag)) => flag.to_string() == term.value,
                _ if term.field == "/spec/unschedulable" => term.value == "false",
                _ => term.value.is_empty(),
            };
            is_equal == term.equal
        };
        object.key().kind == self.kind
            && (self.namespace.is_empty() || self.namespace == object.namespace())
            && self.labels.matches(object.labels())
            && self.fields.iter().all(holds)
    }
}

impl FieldTerm {
    fn parse(kind: &str, term: &str) -> Result<Self> {
        let split = |operator| Some((operator, term.split_once(operator)?));
        let (operator, (field, value)) = ["!=", "==", "="]
            .into_iter()
            .find_map(split)
            .ok_or_else(|| Rejection::bad_request(format!("invalid field selector {term:?}")))?;
        match (kind, field) {
            _ if value.contains('\\') => {
                return Err(Rejection::unmodelled("escapes in field selectors"));
            }
            (_, "metadata.name" | "metadata.namespace")
            | ("Pod", "spec.nodeName" | "status.phase")
            | ("Node", "spec.unschedulable")
            | ("Secret", "type") => {}
            _ => return Err(Rejection::unmodelled(format!("field selectors on {field}"))),
        }
        Ok(Self {
            field: format!("/{}", field.replace('.', "/")),
            equal: operator != "!=",
            value: value.into(),
        })
    }
}
