//! A Job's validation, for any spec that has some of a Job's fields.

use schemars::Schema;
use serde_json::{Value, json};

use super::schema_edits::{edit, set, unchanged, validate};

const COUNTS: [&str; 7] = [
    "completions",
    "parallelism",
    "backoffLimit",
    "backoffLimitPerIndex",
    "maxFailedIndexes",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
];

const IMMUTABLE: [&str; 4] = [
    "completionMode",
    "backoffLimitPerIndex",
    "podFailurePolicy",
    "successPolicy",
];

/// A Job's limit on the rules of a policy, and on the conditions of a rule.
const MAX_RULES: usize = 20;

/// Each has the field that a refusal names, the rule and the message. `INDEXED` stands for whether the work is indexed.
const BETWEEN_FIELDS: &[[&str; 3]] = &[
    [
        "completions",
        "!INDEXED || has(self.completions) || !has(self.parallelism)",
        "is required for indexed work",
    ],
    [
        "parallelism",
        "!INDEXED || self.?parallelism.orValue(1) <= 100000",
        "must be at most 100000 for indexed work",
    ],
    [
        "backoffLimitPerIndex",
        "!has(self.backoffLimitPerIndex) || INDEXED",
        "requires the completion mode Indexed",
    ],
    [
        "maxFailedIndexes",
        "!has(self.maxFailedIndexes) || has(self.backoffLimitPerIndex)",
        "requires backoffLimitPerIndex",
    ],
    [
        "maxFailedIndexes",
        "self.?maxFailedIndexes.orValue(0) <= self.?completions.orValue(1) && self.?maxFailedIndexes.orValue(0) <= 100000",
        "must be at most completions, and at most 100000",
    ],
    [
        "maxFailedIndexes",
        "!has(self.backoffLimitPerIndex) || self.?completions.orValue(1) <= 100000 \
      || has(self.maxFailedIndexes) && self.maxFailedIndexes <= 10000 && self.?parallelism.orValue(1) <= 10000",
        "is required with over 100000 completions, and then it and parallelism must be at most 10000",
    ],
    [
        "podFailurePolicy",
        "!has(self.podFailurePolicy) || self.template.?spec.?restartPolicy.orValue('') == 'Never'",
        "requires the template's restartPolicy to be Never",
    ],
    [
        "podFailurePolicy",
        "!has(self.podFailurePolicy) || has(self.backoffLimitPerIndex) \
      || self.podFailurePolicy.rules.all(rule, rule.action != 'FailIndex')",
        "the action FailIndex requires backoffLimitPerIndex",
    ],
    [
        "podFailurePolicy",
        "!has(self.podFailurePolicy) || self.podFailurePolicy.rules.all(rule, !rule.?onExitCodes.?containerName.hasValue() \
      || self.template.spec.containers.exists(it, it.name == rule.onExitCodes.containerName) \
      || has(self.template.spec.initContainers) && self.template.spec.initContainers.exists(it, it.name == rule.onExitCodes.containerName))",
        "each containerName must be one of the template's containers",
    ],
    [
        "podReplacementPolicy",
        "!has(self.podFailurePolicy) || self.?podReplacementPolicy.orValue('Failed') == 'Failed'",
        "must be Failed where there is a podFailurePolicy",
    ],
    [
        "successPolicy",
        "!has(self.successPolicy) || INDEXED",
        "requires the completion mode Indexed",
    ],
    [
        "successPolicy",
        "!has(self.successPolicy) || self.successPolicy.rules.all(rule, rule.?succeededCount.orValue(0) <= self.?completions.orValue(1) \
      && (!has(rule.succeededIndexes) || int(rule.succeededIndexes.find('[0-9]+$')) < self.?completions.orValue(1)))",
        "succeededCount must be at most completions, and succeededIndexes must be below it",
    ],
    // No default of a CRD can depend on another field, so a change of parallelism could turn one run into a queue.
    [
        "completions",
        "INDEXED && self.?completions.orValue(1) == self.?parallelism.orValue(1) \
      || self.?completions.orValue(has(self.parallelism) ? -1 : 1) == oldSelf.?completions.orValue(has(oldSelf.parallelism) ? -1 : 1)",
        "can change only for indexed work, to the value of parallelism; to add parallelism where neither was given, also give completions: 1",
    ],
    [
        "template",
        "oldSelf.?suspend.orValue(false) || self.template == oldSelf.template",
        "can change only while the work is suspended",
    ],
];

/// For a spec with any of a Job's fields, under a Job's names: they obey a Job's rules. A rule is left out unless the spec
/// has all the fields that it is about.
///
/// The `template` must have the `restartPolicy` `Never` or `OnFailure`. With a `podFailurePolicy`, it may have 256 containers.
pub fn work(schema: &mut Schema) {
    edit(schema, |spec| {
        for count in COUNTS {
            set(spec, &format!("/properties/{count}"), "minimum", 0);
        }
        for field in IMMUTABLE {
            require(spec, [field, &unchanged(field), "field is immutable"]);
        }
        for [field, rule, message] in BETWEEN_FIELDS {
            require(
                spec,
                [
                    field,
                    &rule.replace("INDEXED", "(self.?completionMode.orValue('') == 'Indexed')"),
                    message,
                ],
            );
        }
        let ends = json!({
            "rule": "self.?spec.?restartPolicy.orValue('') in ['Never', 'OnFailure']",
            "fieldPath": ".spec.restartPolicy",
            "message": "must be Never or OnFailure",
        });
        validate(spec, "/properties/template", ends);
        failure_policy_rules(spec);
        success_policy_rules(spec);
    });
}

fn require(spec: &mut Value, [field, rule, message]: [&str; 3]) {
    let rule_on_one_object = rule.replace("oldSelf", "self");
    let mut fields = rule_on_one_object
        .split("self.")
        .skip(1)
        .filter_map(|rest| {
            rest.trim_start_matches('?')
                .split(|it: char| !it.is_alphabetic())
                .next()
        });
    if fields.all(|field| spec["properties"].get(field).is_some()) {
        validate(
            spec,
            "",
            json!({ "rule": rule, "fieldPath": format!(".{field}"), "message": message }),
        );
    }
}

fn failure_policy_rules(spec: &mut Value) {
    const RULES: &str = "/properties/podFailurePolicy/properties/rules";
    if spec.pointer(RULES).is_none() {
        return;
    }
    let codes = format!("{RULES}/items/properties/onExitCodes");
    let conditions = format!("{RULES}/items/properties/onPodConditions");
    set(spec, RULES, "maxItems", MAX_RULES);
    set(
        spec,
        &format!("{RULES}/items/properties/action"),
        "enum",
        json!(["FailJob", "FailIndex", "Ignore", "Count"]),
    );
    set(
        spec,
        &format!("{codes}/properties/operator"),
        "enum",
        json!(["In", "NotIn"]),
    );
    set(
        spec,
        &format!("{codes}/properties/containerName"),
        "maxLength",
        63,
    );
    set(spec, &format!("{codes}/properties/values"), "minItems", 1);
    set(spec, &format!("{codes}/properties/values"), "maxItems", 255);
    set(
        spec,
        &format!("{codes}/properties/values"),
        "x-kubernetes-list-type",
        "set",
    );
    set(spec, &conditions, "maxItems", MAX_RULES);
    set(
        spec,
        &format!("{conditions}/items/properties/status"),
        "enum",
        json!(["True", "False", "Unknown", ""]),
    );
    set(
        spec,
        &format!("{conditions}/items/properties/type"),
        "minLength",
        1,
    );
    for list in ["containers", "initContainers"] {
        let containers = format!("/properties/template/properties/spec/properties/{list}");
        set(spec, &containers, "maxItems", 256);
        set(
            spec,
            &format!("{containers}/items/properties/name"),
            "maxLength",
            63,
        );
    }
    let one_cause = json!({
        "rule": "has(self.onExitCodes) != (has(self.onPodConditions) && size(self.onPodConditions) > 0)",
        "message": "needs either onExitCodes or onPodConditions",
    });
    validate(spec, &format!("{RULES}/items"), one_cause);
    let values = json!({
        "rule": "self.values.isSorted() && (self.operator != 'In' || !(0 in self.values))",
        "fieldPath": ".values",
        "message": "must be in rising order, and without 0 if the operator is In",
    });
    validate(spec, &codes, values);
}

fn success_policy_rules(spec: &mut Value) {
    const RULES: &str = "/properties/successPolicy/properties/rules";
    let indexes = format!("{RULES}/items/properties/succeededIndexes");
    set(spec, RULES, "minItems", 1);
    set(spec, RULES, "maxItems", MAX_RULES);
    set(
        spec,
        &format!("{RULES}/items/properties/succeededCount"),
        "minimum",
        0,
    );
    set(spec, &indexes, "maxLength", 64 * 1024);
    set(
        spec,
        &indexes,
        "pattern",
        "^[0-9]{1,10}(-[0-9]{1,10})?(,[0-9]{1,10}(-[0-9]{1,10})?)*$",
    );
    let not_empty = json!({ "rule": "has(self.succeededIndexes) || has(self.succeededCount)", "message": "needs succeededIndexes or succeededCount" });
    validate(spec, &format!("{RULES}/items"), not_empty);
}
