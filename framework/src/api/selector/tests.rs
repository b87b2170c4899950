//! Examples and seeded properties of selectors. `tests/` compares them with the API server's.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{select, subsequence},
    test_runner::RngSeed,
};
use serde_json::json;

use super::*;

fn parse(text: &str) -> Selector {
    text.parse().unwrap()
}

fn structured(selector: serde_json::Value) -> Result<Selector, SelectorError> {
    Selector::try_from(&serde_json::from_value::<LabelSelector>(selector).unwrap())
}

#[test]
fn printing_is_canonical() {
    for (text, canonical) in [
        (" \t\r\n", ""),
        ("z , a == 1,!m,z", "a=1,!m,z"),
        ("a=2,a=1", "a=1,a=2"),
        ("k=,j!=", "j!=,k="),
        ("k in(b,a,b)", "k in (a,b)"),
        ("k in ()", "k in ()"),
        ("k notin (a,,b)", "k notin (,a,b)"),
        ("in in (notin),notin=in", "in in (notin),notin=in"),
        ("k>007,example.com/k<9", "example.com/k<9,k>7"),
    ] {
        assert_eq!(parse(text).to_string(), canonical);
    }
}

#[test]
fn negative_requirements_match_a_missing_label_and_bounds_need_a_number() {
    let labels = BTreeMap::from([("n", "5"), ("e", "")].map(|(k, v)| (k.into(), v.into())));
    for text in ["", "x!=1", "x notin (1)", "!x", "e=", "e in ()", "n>4,n<6"] {
        assert!(parse(text).matches(&labels), "{text}");
    }
    for text in ["x=", "x in ()", "x<1", "e<1", "n>5", "n!=5", "!e", "n,x"] {
        assert!(!parse(text).matches(&labels), "{text}");
    }
}

#[test]
fn string_errors_name_the_column_and_the_cause() {
    for (text, message) in [
        ("a=1,", "column 5: expected a label key, found the end"),
        ("!a=1", "column 3: expected ',' or the end, found \"=\""),
        ("a in b", "column 6: expected '(', found \"b\""),
        ("a in (b c)", "column 9: expected ',' or ')', found \"c\""),
        ("a in (b,,)", "column 10: expected a value after ',,'"),
        ("a IN (b)", "column 3: expected one of =, ==, !=, in, notin"),
        ("a,-b", "column 3: key \"-b\" must start and end with a"),
        (
            "A.com/b",
            "column 1: key \"A.com/b\" must have a lower-case",
        ),
        ("a=é", "column 3: value \"é\" may hold only ASCII letters"),
        ("a>-1", "column 3: value \"-1\" must be an integer"),
        ("a\0\0,b", "column 1: key \"a\\0\\0\" may hold only ASCII"),
    ] {
        let error = text.parse::<Selector>().unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn structured_errors_name_the_field() {
    let error = structured(json!({ "matchLabels": { "a": "1,b=2" } })).unwrap_err();
    assert!(
        error.to_string().contains("at matchLabels[\"a\"]:"),
        "{error}"
    );
    for (key, operator, values, field) in [
        ("a", "In", json!([]), "values"),
        ("a", "NotIn", json!(null), "values"),
        ("a", "Exists", json!(["b"]), "values"),
        ("a", "In", json!(["b", "c)"]), "values[1]"),
        ("a", "Gt", json!(["1"]), "operator"),
        ("", "Exists", json!(null), "key"),
    ] {
        let expression = json!({ "key": key, "operator": operator, "values": values });
        let error = structured(json!({ "matchExpressions": [expression] })).unwrap_err();
        let field = format!("at matchExpressions[0].{field}:");
        assert!(error.to_string().contains(&field), "{error}");
    }
}

#[test]
fn huge_input_is_refused_with_a_short_message() {
    let huge = "a".repeat(2 << 20);
    for error in [
        huge.parse::<Selector>().unwrap_err(),
        structured(json!({ "matchLabels": { huge: "" } })).unwrap_err(),
    ] {
        let message = error.to_string();
        assert!(message.len() < 300 && message.contains("longer than 63"));
    }
}

const KEYS: &[&str] = &["a", "b", "in", "example.com/a"];
const VALUES: &[&str] = &["", "1", "20", "x.y", "notin"];

fn selectors() -> impl Strategy<Value = Selector> {
    let parts = (
        select(KEYS),
        0..8,
        subsequence(VALUES, 1..4).prop_shuffle(),
        0..30,
    );
    let requirement = parts.prop_map(|(key, operator, values, bound)| match operator {
        0 => format!("{key}={}", values[0]),
        1 => format!("{key} != {}", values[0]),
        2 => format!("{key} in ({})", values.join(",")),
        3 => format!("{key} notin({})", values.join(" , ")),
        4 => key.to_owned(),
        5 => format!("!{key}"),
        6 => format!("{key}>{bound}"),
        _ => format!("{key}<{bound}"),
    });
    vec(requirement, 0..4).prop_map(|requirements| parse(&requirements.join(",")))
}

fn labels() -> impl Strategy<Value = BTreeMap<String, String>> {
    let text = |choices: &'static [&'static str]| select(choices).prop_map(str::to_owned);
    btree_map(text(KEYS), text(VALUES), 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn printed_selector_parses_to_itself(selector in selectors()) {
        prop_assert_eq!(parse(&selector.to_string()), selector);
    }

    #[test]
    fn any_text_is_refused_in_bounds_or_round_trips(text in "(a|in|1|é|[ =!(),<>/-]){0,8}") {
        match text.parse::<Selector>() {
            Ok(selector) => prop_assert_eq!(parse(&selector.to_string()), selector),
            Err(error) => {
                let is_at = |offset| error.to_string().contains(&format!("column {}:", offset + 1));
                let mut boundaries = (0..=text.len()).filter(|at| text.is_char_boundary(*at));
                prop_assert!(boundaries.any(is_at));
            }
        }
    }

    #[test]
    fn conversions_keep_the_meaning(selector in selectors(), labels in labels()) {
        let to_structured = LabelSelector::try_from(&selector);
        if selector.to_string().contains(['<', '>']) {
            prop_assert!(to_structured.is_err());
        } else {
            let back = Selector::try_from(&to_structured?)?;
            prop_assert_eq!(back.matches(&labels), selector.matches(&labels));
        }
    }

    #[test]
    fn and_matches_what_both_match(a in selectors(), b in selectors(), labels in labels()) {
        prop_assert_eq!(a.and(&b).matches(&labels), a.matches(&labels) && b.matches(&labels));
        prop_assert_eq!(a.and(&b), b.and(&a));
    }

    #[test]
    fn every_match_carries_the_required_labels(selector in selectors(), labels in labels()) {
        let carried = selector.required_labels().all(|(key, values)| {
            labels.get(key).is_some_and(|value| values.is_none_or(|it| it.contains(value)))
        });
        prop_assert!(carried || !selector.matches(&labels));
    }
}

#[test]
fn only_positive_requirements_are_required_labels() {
    let selector = parse("a=1,b in (1,2),c,d>1,e!=1,f notin (1),!g");
    let required = selector.required_labels();
    let required: Vec<_> = required
        .map(|(key, values)| (key, values.map(BTreeSet::len)))
        .collect();
    let expected = [("a", Some(1)), ("b", Some(2)), ("c", None), ("d", None)];
    assert_eq!(required, expected);
}
