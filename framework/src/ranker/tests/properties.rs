//! The tournament against naive references, on seeded random Pods.

use std::cmp::{Ordering, Reverse};

use fastrand::Rng;

use super::{Rules, Sketch, answer, children, pod};
use crate::{
    Child, PodView,
    ranking::{self, Request, stock},
};

const SEEDS: u64 = 300;

/// Few values for each field, so that ties and cycles are common.
fn random_pods(rng: &mut Rng, nodes: u32) -> Vec<Sketch> {
    let times = [
        None,
        Some(-9),
        Some(0),
        Some(5),
        Some(70),
        Some(71),
        Some(72),
    ];
    let times = &times[rng.usize(..5)..];
    let varied = rng.bool();
    let mut pods = Vec::new();
    for index in 0..rng.usize(1..24) {
        let mut pod = pod(&format!("{:02}-{index}", rng.u8(..100)));
        pod.node = format!("n{}", rng.u32(..nodes));
        pod.zone = format!("z{}", rng.u8(..3));
        pod.ready_for = *rng.choice(times).unwrap();
        pod.age = *rng.choice(times).unwrap();
        pod.restarts = (rng.i32(0..2), rng.i32(0..2));
        if varied {
            pod.phase = rng.choice(["Pending", "Unknown", "Running"]).unwrap();
            pod.ready = rng.bool();
            pod.cost = rng.i32(-1..1);
        }
        pods.push(pod);
    }
    pods
}

fn order(rules: &Rules, pods: &[Sketch], siblings: &[Sketch], count: usize) -> Vec<String> {
    let pods = children(pods);
    let siblings = children(siblings);
    let request = Request::new(&(), &pods, count).with_siblings(&siblings);
    let victims = answer(rules, request);
    victims.iter().map(|v| v.child().name().into()).collect()
}

/// Picks one Pod at a time, looking at all that are left.
fn naive(mut left: Vec<Sketch>, next: impl Fn(&[Sketch]) -> &Sketch) -> Vec<String> {
    let mut gone = Vec::new();
    while !left.is_empty() {
        let name = next(&left).name.clone();
        left.retain(|pod| pod.name != name);
        gone.push(name);
    }
    gone
}

fn bucket(age: Option<i64>) -> Option<i32> {
    age.map(|age| (age as f64 * 1e9).max(0.5).log2().floor() as i32)
}

/// The steps of Kubernetes' comparison before the one that has cycles.
fn first_steps(pod: &Sketch, left: &[Sketch]) -> impl Ord + use<> {
    let phase = ["Pending", "Unknown", "Running"].map(|phase| phase != pod.phase);
    let crowd = left.iter().filter(|other| other.node == pod.node).count();
    (phase, pod.ready, pod.cost, Reverse(crowd))
}

/// Kubernetes' comparison, pair by pair, with nodes counted over the Pods that are left.
fn kubernetes(a: &Sketch, b: &Sketch, left: &[Sketch]) -> Ordering {
    let by_age = |ours, theirs| {
        if ours == theirs {
            Ordering::Equal
        } else {
            (bucket(ours), &a.name).cmp(&(bucket(theirs), &b.name))
        }
    };
    first_steps(a, left)
        .cmp(&first_steps(b, left))
        .then(by_age(ready_for(a), ready_for(b)))
        .then(b.restarts.cmp(&a.restarts))
        .then(by_age(a.age, b.age))
}

fn ready_for(pod: &Sketch) -> Option<i64> {
    pod.ready_for.filter(|_| pod.ready)
}

#[test]
fn stock_takes_the_pod_that_kubernetes_puts_before_all_others() {
    let mut determined = 0;
    let mut cyclic = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut left = random_pods(&mut rng, [2, 5, 1000][seed as usize % 3]);
        for name in order(&stock(), &left, &[], left.len()) {
            let goes_before = |a, b| kubernetes(a, b, &left).then(a.name.cmp(&b.name));
            let first = left
                .iter()
                .find(|a| left.iter().all(|b| goes_before(*a, b).is_le()));
            match first {
                Some(first) => {
                    assert_eq!(name, first.name, "seed {seed}");
                    determined += 1;
                }
                None => cyclic += 1,
            }
            left.retain(|pod| pod.name != name);
        }
    }
    assert!(determined > 1000 && cyclic > 100, "{determined} {cyclic}");
}

#[test]
fn cycles_on_one_node_go_to_the_smallest_uid_among_the_heads() {
    for seed in 0..SEEDS {
        let pods = random_pods(&mut Rng::with_seed(seed), 1);
        let expected = naive(pods.clone(), |left| {
            let class = |pod| (first_steps(pod, left), bucket(ready_for(pod)));
            let best = left.iter().map(class).min().unwrap();
            let tied: Vec<_> = left.iter().filter(|pod| class(pod) == best).collect();
            let heads = tied.iter().filter_map(|pod| {
                let same_time = tied.iter().filter(|b| ready_for(b) == ready_for(pod));
                same_time.min_by_key(|pod| (Reverse(pod.restarts), bucket(pod.age), &pod.name))
            });
            heads.min_by_key(|pod| &pod.name).unwrap()
        });
        assert_eq!(order(&stock(), &pods, &[], 99), expected, "seed {seed}");
    }
}

#[test]
fn order_is_total_and_independent_of_input_order_and_count() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut pods = random_pods(&mut rng, 4);
        let rules = ranking::stock_with(step(rng.u8(..6)));
        let all = order(&rules, &pods, &[], pods.len());
        assert_eq!(all.len(), pods.len());
        rng.shuffle(&mut pods);
        let count = rng.usize(..=pods.len());
        assert_eq!(
            order(&rules, &pods, &[], count),
            all[..count],
            "seed {seed}"
        );
    }
}

fn step(kind: u8) -> Rules {
    let zone = |pod: &Child<PodView>| pod.labels()["zone"].clone();
    match kind {
        0 => ranking::spread_by("zone", zone),
        1 => ranking::pack_by("zone", zone),
        2 => ranking::crowded_node(),
        3 => ranking::pack_nodes(),
        4 => ranking::spread_by("age", |pod: &Child<PodView>| pod.created()),
        _ => ranking::deletion_cost(),
    }
}

fn naive_step(kind: u8, pod: &Sketch, all: &[Sketch]) -> i32 {
    let count = |same: &dyn Fn(&Sketch) -> bool| all.iter().filter(|b| same(b)).count() as i32;
    match kind {
        0 => -count(&|other| other.zone == pod.zone),
        1 => count(&|other| other.zone == pod.zone),
        2 => -count(&|other| other.node == pod.node),
        3 => count(&|other| other.node == pod.node),
        4 => -count(&|other| other.age == pod.age),
        _ => pod.cost,
    }
}

#[test]
fn any_mix_of_recounting_rules_equals_recounting_from_scratch() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut pods = random_pods(&mut rng, 6);
        let siblings = pods.split_off(pods.len() - rng.usize(..=pods.len() / 3));
        let kinds: Vec<u8> = (0..rng.usize(..5)).map(|_| rng.u8(..6)).collect();
        let expected = naive(pods.clone(), |left| {
            let all = [left, &siblings].concat();
            let keys = |pod| Vec::from_iter(kinds.iter().map(|&kind| naive_step(kind, pod, &all)));
            left.iter()
                .min_by_key(|pod| (keys(*pod), &pod.name))
                .unwrap()
        });
        let rules = kinds.iter().copied().map(step).collect();
        assert_eq!(order(&rules, &pods, &siblings, 99), expected, "seed {seed}");
    }
}
