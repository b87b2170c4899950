//! Validation that the API server carries out itself, with no webhook. Needs Kubernetes 1.32.
//! An older API server refuses the CRD with `undeclared reference to 'format'`.
//!
//! Each rule is a schemars transform, and each refusal names its field.
//!
//! ```
//! use k8s_openapi::api::core::v1::PodTemplateSpec;
//! use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
//! use serde::{Deserialize, Serialize};
//! use workload_sdk::{Manager, manifests::rules};
//!
//! #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
//! #[kube(group = "example.com", version = "v1", kind = "Pool", namespaced)]
//! #[schemars(transform = rules::selector_and_template("selector", "template"))]
//! struct PoolSpec {
//!     selector: LabelSelector,
//!     #[schemars(transform = rules::long_running_pod)]
//!     template: PodTemplateSpec,
//! }
//!
//! print!("{}", Manager::new("pool").crd::<Pool>().crd_yaml()?);
//! # Ok::<(), workload_sdk::manifests::ManifestError>(())
//! ```

use schemars::{Schema, transform::Transform};
use serde_json::{Value, json};

use super::schema_edits::{edit, set, unchanged, validate};
pub use super::work_rules::work;

// The API server refuses a CRD whose rules could cost too much, so what they loop over is bounded.
const MAX_REQUIREMENTS: usize = 64;
const MAX_VALUES: usize = 256;
const MAX_CLAIMS: usize = 64;
const MAX_TEMPLATE_LABELS: usize = 256;
const MAX_KEY_LENGTH: usize = 253 + 1 + 63;
const MAX_VALUE_LENGTH: usize = 63;

/// The path of a rule that [`crd`](super::crd) moves from the spec to the whole object.
pub(super) const NAME_PATH: &str = ".metadata.name";

/// As the API server reads a quantity, the digits may be missing: `Mi` is zero.
pub(super) const QUANTITY_PATTERN: &str = concat!(
    r"^ *(([+-][0-9]*\.?[0-9]*|[0-9]+\.?[0-9]*|\.[0-9]*)",
    r"([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?",
    r"|[KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+) *$",
);

pub(super) const VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
const KEY_SYNTAX: &str = "an optional DNS name and '/', then 1 to 63 letters, digits, '-', '_' \
                          or '.' that start and end with a letter or digit";

/// For a `LabelSelector` field: it is well-formed, is not empty and never changes.
///
/// It may hold 64 `matchLabels` and 64 `matchExpressions`, each with 256 values.
pub fn selector(schema: &mut Schema) {
    edit(schema, selector_rules);
}

/// For a spec, given the names of two of its fields as manifests spell them: the first obeys
/// [`selector`], and matches the `metadata.labels` of the second, which may hold 256 labels.
///
/// The template can be of any kind, such as a Pod's or a PersistentVolumeClaim's.
pub fn selector_and_template(selector: &str, template: &str) -> impl Transform + use<> {
    let selector = selector.to_owned();
    let template = template.to_owned();
    move |schema: &mut Schema| edit(schema, |spec| template_rules(spec, &selector, &template))
}

/// For a struct: the CEL expression `rule`, in which `self` is that struct, must hold. A refusal names
/// `field`, such as `strategy.type`, and gives `message`.
///
/// Spell fields as manifests do, and test an optional one with `has(self.queue)` before reading it. The API
/// server refuses a CRD whose rules could cost too much, so give a maximum length to each string, list or
/// map that a rule goes through, as with `#[schemars(length(max = 63))]`.
pub fn require(field: &str, rule: &str, message: &str) -> impl Transform + use<> {
    let rule = json!({ "rule": rule, "fieldPath": format!(".{field}"), "message": message });
    move |schema: &mut Schema| edit(schema, |object| validate(object, "", rule.clone()))
}

/// For a struct, given the name of one of its fields as manifests spell it: once the object exists,
/// that field cannot be added, changed or removed. The name must be one that CEL takes unescaped, and
/// the rule holds only for as long as the struct itself is present.
pub fn immutable(field: &str) -> impl Transform + use<> {
    require(field, &unchanged(field), "field is immutable")
}

/// For a spec whose children have fixed names, given the name of its strategy as manifests spell it: the strategy has no
/// `maxSurge`, since a child's successor would need the same name.
pub fn no_surge(strategy: &str) -> impl Transform + use<> {
    require(
        strategy,
        &format!("self.{strategy}.?rollingUpdate.?maxSurge.orValue(0) in [dyn(0), dyn('0%')]"),
        "cannot have a maxSurge, because the replicas have fixed names",
    )
}

/// For a spec: the CEL expression `rule` must hold when the object is created. In it, `self` is the whole object,
/// so that it can test `self.metadata.name`. Use it where the name becomes a part of other names.
pub fn name(rule: &str, message: &str) -> impl Transform + use<> {
    // An object that exists already must stay writable, if only to be deleted.
    let rule = json!({
        "rule": format!("oldSelf.hasValue() || ({rule})"),
        "optionalOldSelf": true,
        "fieldPath": NAME_PATH,
        "message": message,
    });
    move |schema: &mut Schema| edit(schema, |spec| validate(spec, "", rule.clone()))
}

/// For the spec of an object whose [`name`] is also that of a Service.
pub fn named_as_a_service(schema: &mut Schema) {
    let rule = "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')";
    let message =
        "must suit a Service: at most 63 lower-case letters, digits and '-', with a letter first";
    name(rule, message).transform(schema);
}

/// For a field that lists up to 64 templates of volume claims: they never change, except that the storage which they
/// request may grow. They may be spelled in another way, as with `1024Mi` for `1Gi` or with a default written out.
pub fn growing_claims(schema: &mut Schema) {
    const SPEC: &str = "/items/properties/spec/properties";
    const LISTS: [&str; 2] = ["requests", "limits"];
    // Where the second is given, an absent field means the same as that value.
    let fields = [
        ("metadata.?name", "''"),
        ("metadata.?labels", "{}"),
        ("metadata.?annotations", "{}"),
        ("spec.?accessModes", "[]"),
        ("spec.?volumeMode", "'Filesystem'"),
        ("spec.?volumeName", "''"),
        ("spec.?selector.?matchLabels", "{}"),
        ("spec.?selector.?matchExpressions", "[]"),
        ("spec.?storageClassName", "'/'"),
        ("spec.?volumeAttributesClassName", "''"),
        ("spec.?dataSource.?name", "''"),
        ("spec.?dataSourceRef.?name", "''"),
    ];
    let fields = fields.map(|(path, absent)| format!("claim.?{path}.orValue({absent})"));
    edit(schema, |claims| {
        set(claims, "", "maxItems", MAX_CLAIMS);
        let mut require = |rule: String, message: &str| {
            validate(claims, "", json!({ "rule": rule, "message": message }))
        };
        let fields = fields.map(|field| format!("dyn({field})")).join(", ");
        require(
            format!("self.map(claim, [{fields}]) == oldSelf.map(claim, [{fields}])"),
            "field is immutable",
        );
        require(sizes_compare("limits", "=="), "field is immutable");
        require(
            sizes_compare("requests", ">="),
            "spec.resources.requests.storage may only grow, and only in a list of at most 8 claims",
        );
        for list in LISTS {
            // CEL cannot read a quantity whose type is left open.
            let path = format!("{SPEC}/resources/properties/{list}");
            let quantity = json!({ "x-kubernetes-int-or-string": true, "maxLength": 32, "pattern": QUANTITY_PATTERN });
            set(claims, &path, "additionalProperties", quantity);
        }
    });
}

/// The rule that the storage in each claim's `list` of resources compares to the earlier one by `operator`.
///
/// Kubernetes 1.32 reckons that any quantity may fill a whole request, and so lets a rule parse only a few. More
/// than eight claims must therefore keep their size and its spelling.
fn sizes_compare(list: &str, operator: &str) -> String {
    let given = format!("?spec.?resources.?{list}[?'storage']");
    let as_written = |claims| format!("{claims}.map(claim, claim.{given}.orValue(0))");
    let parsed = |claims| {
        let size = format!("{claims}[i].spec.resources.{list}['storage']");
        format!(
            "(!{claims}[i].{given}.hasValue() ? quantity('0') \
             : type({size}) == int ? quantity('0').add({size}) : quantity({size}))"
        )
    };
    format!(
        "{} == {} || size(self) <= 8 && size(self) == size(oldSelf) \
         && [0, 1, 2, 3, 4, 5, 6, 7].all(i, i >= size(self) || {}.compareTo({}) {operator} 0)",
        as_written("self"),
        as_written("oldSelf"),
        parsed("self"),
        parsed("oldSelf")
    )
}

/// For a `PodTemplateSpec` field whose Pods run until they are deleted: `restartPolicy` is
/// `Always`, with no `activeDeadlineSeconds` and no ephemeral containers.
pub fn long_running_pod(schema: &mut Schema) {
    let rules = [
        json!({
            "rule": "!has(self.restartPolicy) || self.restartPolicy in ['', 'Always']",
            "fieldPath": ".restartPolicy",
            "message": "must be Always",
        }),
        json!({
            "rule": "!has(self.activeDeadlineSeconds)",
            "fieldPath": ".activeDeadlineSeconds",
            "reason": "FieldValueForbidden",
            "message": "these Pods run until they are deleted, so they cannot have a deadline",
        }),
        json!({
            "rule": "!has(self.ephemeralContainers) || size(self.ephemeralContainers) == 0",
            "fieldPath": ".ephemeralContainers",
            "reason": "FieldValueForbidden",
            "message": "ephemeral containers can be added only to a running Pod",
        }),
    ];
    edit(schema, |template| {
        for rule in rules {
            validate(template, "/properties/spec", rule);
        }
    });
}

/// For a status with any of a ReplicaSet's counts: none is negative, `fullyLabeledReplicas`,
/// `readyReplicas` and `availableReplicas` are at most `replicas`, and no more are available than
/// ready.
pub fn replica_counts(schema: &mut Schema) {
    edit(schema, |status| {
        for count in [
            "replicas",
            "fullyLabeledReplicas",
            "readyReplicas",
            "availableReplicas",
            "terminatingReplicas",
            "observedGeneration",
        ] {
            let path = format!("/properties/{count}");
            set(status, &path, "minimum", 0);
        }
        for (part, whole) in [
            ("fullyLabeledReplicas", "replicas"),
            ("readyReplicas", "replicas"),
            ("availableReplicas", "replicas"),
            ("availableReplicas", "readyReplicas"),
        ] {
            let declared = |field| status["properties"].get(field).is_some();
            if declared(part) && declared(whole) {
                let rule = json!({
                    "rule": format!(
                        "!has(self.{part}) || self.{part} <= (has(self.{whole}) ? self.{whole} : 0)"
                    ),
                    "fieldPath": format!(".{part}"),
                    "message": format!("cannot be greater than {whole}"),
                });
                validate(status, "", rule);
            }
        }
    });
}

fn selector_rules(selector: &mut Value) {
    const LABELS: &str = "/properties/matchLabels";
    const EXPRESSIONS: &str = "/properties/matchExpressions";
    let expression = format!("{EXPRESSIONS}/items");
    let [key, operator, values] =
        ["key", "operator", "values"].map(|field| format!("{expression}/properties/{field}"));

    set(selector, LABELS, "maxProperties", MAX_REQUIREMENTS);
    set(selector, EXPRESSIONS, "maxItems", MAX_REQUIREMENTS);
    set(selector, &key, "maxLength", MAX_KEY_LENGTH);
    set(selector, &values, "maxItems", MAX_VALUES);
    let operators = json!(["In", "NotIn", "Exists", "DoesNotExist"]);
    set(selector, &operator, "enum", operators);
    for value in [
        format!("{LABELS}/additionalProperties"),
        format!("{values}/items"),
    ] {
        set(selector, &value, "maxLength", MAX_VALUE_LENGTH);
        set(selector, &value, "pattern", VALUE_PATTERN);
    }

    // Not `self == oldSelf`: clients turn empty, null and missing fields into one another.
    let unchanged = [
        "(has($.matchLabels) ? $.matchLabels : {})",
        "(has($.matchExpressions) ? $.matchExpressions\
         .map(e, [[e.key, e.operator], has(e.values) ? e.values : []]) : [])",
    ]
    .map(|part| part.replace('$', "self") + " == " + &part.replace('$', "oldSelf"))
    .join(" && ");
    let rules = [
        (
            "",
            json!({
                "rule": "has(self.matchLabels) && size(self.matchLabels) > 0 \
                         || has(self.matchExpressions) && size(self.matchExpressions) > 0",
                "message": "an empty selector would claim every object in the namespace",
            }),
        ),
        (
            "",
            json!({ "rule": unchanged, "message": "field is immutable" }),
        ),
        (
            LABELS,
            json!({
                "rule": "self.all(key, !format.qualifiedName().validate(key).hasValue())",
                "message": format!("each key must be {KEY_SYNTAX}"),
            }),
        ),
        (
            &key,
            json!({
                "rule": "!format.qualifiedName().validate(self).hasValue()",
                "message": format!("must be {KEY_SYNTAX}"),
            }),
        ),
        (
            &expression,
            json!({
                "rule": "(self.operator in ['In', 'NotIn']) \
                         == (has(self.values) && size(self.values) > 0)",
                "fieldPath": ".values",
                "message": "In and NotIn need at least one value; Exists and DoesNotExist take none",
            }),
        ),
    ];
    for (path, rule) in rules {
        validate(selector, path, rule);
    }
}

fn template_rules(spec: &mut Value, selector: &str, template: &str) {
    if let Some(selector) = spec.pointer_mut(&format!("/properties/{selector}")) {
        selector_rules(selector);
    }
    let path = format!("/properties/{template}/properties/metadata/properties/labels");
    set(spec, &path, "maxProperties", MAX_TEMPLATE_LABELS);
    let path = format!("{path}/additionalProperties");
    set(spec, &path, "maxLength", MAX_VALUE_LENGTH);

    let labels = format!("self.{template}.metadata.labels");
    let labelled = format!("has(self.{template}.metadata) && has({labels})");
    let pairs = format!("self.{selector}.matchLabels");
    let expressions = format!("self.{selector}.matchExpressions");
    let rule = format!(
        "!has(self.{selector}) || !has(self.{template}) || \
         (!has({pairs}) || {pairs}.all(k, {labelled} && k in {labels} && {labels}[k] == {pairs}[k])) \
         && (!has({expressions}) || {expressions}.all(e, {labelled} && e.key in {labels} \
         ? e.operator == 'Exists' || e.operator != 'DoesNotExist' \
         && (has(e.values) && {labels}[e.key] in e.values) == (e.operator == 'In') \
         : e.operator in ['NotIn', 'DoesNotExist']))"
    );
    let rule = json!({
        "rule": rule,
        "fieldPath": format!(".{template}.metadata.labels"),
        "message": format!("`{selector}` does not match {template} `labels`"),
    });
    validate(spec, "", rule);
}
