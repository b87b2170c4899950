//! The selector parser and matcher against the API server's own, on generated selectors.
//!
//! Case `n` uses the seed `WORKLOAD_SEED + n`, so a failure's seed replays it as the first case.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use workload_sdk::Selector;

use crate::support;

const KEYS: [&str; 5] = ["a", "B_b", "in", "notin", "example.com/a"];
const VALUES: [&str; 8] = ["", "0", "7", "007", "12", "x.y", "in", MAX_INTEGER];
const MAX_INTEGER: &str = "9223372036854775807";
const SYMBOLS: [&str; 11] = ["=", "==", "!=", "!", "(", ")", ",", ">", "<", "in", "notin"];
const SPACES: [&str; 8] = ["", "", "", " ", " ", " ", "\t", "\r\n"];

/// Labelled objects on the server, and what it selects among them.
struct Judge {
    api: Api<ConfigMap>,
    objects: BTreeMap<String, BTreeMap<String, String>>,
}

impl Judge {
    async fn new() -> Result<Self> {
        let cluster = support::cluster().await?;
        let api = Api::namespaced(cluster.client()?, &cluster.namespace("selectors").await?);
        let mut rng = Rng::with_seed(0);
        let mut objects = BTreeMap::new();
        for index in 0..24 {
            let labels: BTreeMap<_, _> = (0..index % 8)
                .map(|_| (pick(&mut rng, &KEYS), pick(&mut rng, &VALUES)))
                .collect();
            let object = ConfigMap {
                metadata: ObjectMeta {
                    name: Some(format!("object-{index}")),
                    labels: Some(labels.clone()),
                    ..ObjectMeta::default()
                },
                ..ConfigMap::default()
            };
            api.create(&PostParams::default(), &object).await?;
            objects.insert(object.name_any(), labels);
        }
        Ok(Self { api, objects })
    }

    /// `None` if the server refuses the selector.
    async fn selected(&self, text: &str) -> Result<Option<BTreeSet<String>>> {
        let params = ListParams::default().labels(text);
        match self.api.list_metadata(&params).await {
            Ok(list) => Ok(Some(list.iter().map(ResourceExt::name_any).collect())),
            Err(kube::Error::Api(status)) if status.code == 400 => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Checks that both refuse `text` or select the same, and returns what they select.
    async fn agree(&self, text: &str) -> Result<Option<BTreeSet<String>>> {
        let parsed = text.parse::<Selector>();
        let ours = parsed.as_ref().ok().map(|selector| {
            let matching = self.objects.iter().filter(|it| selector.matches(it.1));
            matching.map(|(name, _)| name.clone()).collect()
        });
        let theirs = self.selected(text).await?;
        // Servers with kubernetes#133419 accept `(a,,)`. Older ones do not, so neither do we.
        if parsed
            .as_ref()
            .is_err_and(|error| error.to_string().contains("after ',,'"))
        {
            let squeezed: String = text.split_whitespace().collect();
            ensure!(squeezed.contains(",,)"), "{text:?} gave {parsed:?}");
            return Ok(None);
        }
        ensure!(
            ours == theirs,
            "{text:?} parsed as {parsed:?} and selected {ours:?}; the server selected {theirs:?}"
        );
        if let Ok(selector) = parsed {
            ensure!(
                self.selected(&selector.to_string()).await? == theirs,
                "the server reads {selector:?} differently from its source {text:?}"
            );
        }
        Ok(theirs)
    }
}

fn pick(rng: &mut Rng, choices: &[impl AsRef<str>]) -> String {
    choices[rng.usize(..choices.len())].as_ref().to_owned()
}

/// Words on either side of each rule for keys, values and integers.
fn edge_words() -> Vec<String> {
    let short = "-a a- _a a. a..b é a\u{a0} a\u{b} a:b a&b a%20 * 'a' /a a/ a/b/c A.com/a a_b/c \
                 a..b/c a-/b 1/2 -1 +1 1.5 1e3 0x1 1_0 9223372036854775808 IN";
    let long = [63, 64].map(|length| "a".repeat(length));
    let prefixed = [253, 254].map(|length| "a".repeat(length) + "/a");
    let short = short.split(' ').map(str::to_owned);
    short.chain(long).chain(prefixed).collect()
}

fn requirement(rng: &mut Rng) -> Vec<String> {
    let key = pick(rng, &KEYS);
    match rng.u8(..6) {
        0 => vec![key],
        1 => vec!["!".into(), key],
        2 => vec![key, pick(rng, &["=", "==", "!="]), pick(rng, &VALUES)],
        3 => vec![key, pick(rng, &["<", ">"]), pick(rng, &VALUES)],
        _ => {
            let mut tokens = vec![key, pick(rng, &[" in", " notin"]), "(".into()];
            for _ in 0..rng.u8(..4) {
                tokens.extend([pick(rng, &VALUES), ",".into()]);
            }
            tokens.extend([pick(rng, &VALUES), ")".into()]);
            tokens
        }
    }
}

/// A well-formed selector, then up to two slips.
fn selector(rng: &mut Rng) -> String {
    let mut tokens = requirement(rng);
    for _ in 0..rng.u8(..3) {
        tokens.push(",".into());
        tokens.extend(requirement(rng));
    }
    for _ in 0..rng.u8(..3) {
        let at = rng.usize(..tokens.len());
        match rng.u8(..4) {
            0 => tokens[at].clear(),
            1 => tokens[at] = pick(rng, &edge_words()),
            2 => tokens[at] = pick(rng, &SYMBOLS),
            _ => tokens.insert(at + 1, pick(rng, &SYMBOLS)),
        }
    }
    let spaced = tokens.into_iter().map(|token| token + &pick(rng, &SPACES));
    spaced.collect()
}

#[tokio::test]
async fn generated_selectors_mean_what_they_do_to_the_api_server() -> Result<()> {
    let judge = Judge::new().await?;
    let (first, cases) = (support::seed()?, support::cases(400)?);
    let (mut refused, mut selective) = (0, 0);
    for seed in (0..cases).map(|case| first.wrapping_add(case)) {
        match judge.agree(&selector(&mut Rng::with_seed(seed))).await {
            Ok(None) => refused += 1,
            Ok(Some(names)) => selective += u64::from(!names.is_empty()),
            Err(error) => return Err(error.context(format!("replay with WORKLOAD_SEED={seed}"))),
        }
    }
    ensure!(
        cases < 100 || refused.min(selective) > cases / 10,
        "the generator is lopsided: of {cases}, {refused} were refused and {selective} matched"
    );
    Ok(())
}

#[tokio::test]
async fn edge_cases_mean_what_they_do_to_the_api_server() -> Result<()> {
    let judge = Judge::new().await?;
    for word in edge_words() {
        for text in [format!("a!={word}"), format!("a<{word}"), word] {
            judge.agree(&text).await?;
        }
    }
    for commas in (0..5).map(|count| ",".repeat(count)) {
        for list in [
            format!("{commas}7"),
            format!("7{commas}0"),
            format!("7{commas}"),
            format!("7{commas}0,"),
            commas,
        ] {
            judge.agree(&format!("a in ({list})")).await?;
        }
    }
    for text in ["", " ", ",", "!", "!!a", "a=,", "a===7", "a=!7", "a>=7"] {
        judge.agree(text).await?;
    }
    Ok(())
}
