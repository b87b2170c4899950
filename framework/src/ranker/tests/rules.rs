//! What each rule chooses, and what it is called.

use super::{Rules, Sketch, answer, children, pod, told, victims};
use crate::{
    Child, PodView,
    ranking::{self, Request, stock, stock_with},
};

#[test]
fn each_stock_step_outranks_all_later_ones() {
    type Worsen = fn(&mut Sketch);
    let steps: [(&str, Worsen); 8] = [
        ("unscheduled", |pod| pod.node.clear()),
        ("phase", |pod| pod.phase = "Unknown"),
        ("unready", |pod| pod.ready = false),
        ("deletion-cost", |pod| pod.cost = -1),
        ("crowded-node", |pod| pod.node = "shared".to_owned()),
        ("recently-ready", |pod| pod.ready_for = Some(5)),
        ("restarts", |pod| pod.restarts = (0, 1)),
        ("recently-created", |pod| pod.age = Some(5)),
    ];
    let siblings = children(&[pod("sibling").on("shared")]);
    for (index, (rule, worsen)) in steps.iter().enumerate() {
        let later = &steps[index + 1..];
        let other = later.iter().fold(pod("a"), |pod, (_, step)| pod.with(step));
        let pods = children(&[other, pod("b").with(worsen)]);
        let request = Request::new(&(), &pods, 1).with_siblings(&siblings);
        assert_eq!(told(&answer(&stock(), request)), [format!("b {rule}")]);
    }
}

#[test]
fn victim_names_the_rule_that_set_it_apart_from_those_that_stay() {
    let pending = |name| pod(name).with(|pod| pod.phase = "Pending");
    let pods = [pod("b"), pod("a"), pending("y"), pending("x")];
    assert_eq!(victims(&stock(), &pods, 3), ["x phase", "y phase", "a uid"]);
    assert_eq!(victims(&stock(), &pods[..2], 9), ["a all", "b all"]);
    assert!(victims(&stock(), &[], 1).is_empty());
}

#[test]
fn kubernetes_cycle_is_broken_by_the_heads_of_equal_ready_times() {
    let pods = [
        pod("1"),
        pod("2").with(|pod| pod.ready_for = Some(101)),
        pod("3").with(|pod| pod.restarts = (1, 0)),
    ];
    let pods = pods.map(|pod| pod.on("shared"));
    assert_eq!(victims(&stock(), &pods, 2), ["2 uid", "3 restarts"]);
}

#[test]
fn six_pods_in_three_zones_leave_one_in_each() {
    let by_zone = ranking::spread_by("zone", |pod: &Child<PodView>| pod.labels()["zone"].clone());
    let pods = ["a1", "a2", "a3", "b1", "b2", "c1"]
        .map(|name| pod(name).with(|pod| pod.zone = name[..1].to_owned()));
    let gone = victims(&stock_with(by_zone), &pods, 3);
    assert_eq!(gone, ["a1 uid", "a2 uid", "b1 zone"]);
}

#[test]
fn packing_empties_the_lone_node_and_then_one_other() {
    let names = ["1a", "2b", "3a", "4b", "5a", "6b", "7a", "8b", "9c"];
    let pods = names.map(|name| pod(name).on(&name[1..]));
    let gone = victims(&stock_with(ranking::pack_nodes()), &pods, 5);
    let node_a = ["1a uid", "3a pack-nodes", "5a pack-nodes", "7a pack-nodes"];
    assert_eq!(gone[0], "9c pack-nodes");
    assert_eq!(gone[1..], node_a);
}

#[test]
fn packing_can_count_other_pods_that_hold_a_node() {
    let ours = [pod("a1").on("a"), pod("b1").on("b"), pod("b2").on("b")];
    let mut all = ours.to_vec();
    all.extend([pod("x").on("a"), pod("y").on("a")]);
    all.push(
        pod("agent")
            .on("b")
            .with(|pod| pod.controller = "DaemonSet"),
    );
    all.push(pod("done").on("b").with(|pod| pod.phase = "Succeeded"));
    let (ours, cache) = (children(&ours), || children(&all));
    let gone = |rules: Rules| {
        told(&answer(
            &rules,
            Request::new(&(), &ours, 2).with_cache(&cache),
        ))
    };
    assert_eq!(gone(ranking::pack_nodes()), ["a1 pack-nodes", "b1 uid"]);
    let with_others = gone(ranking::pack_nodes_with_other_pods());
    assert_eq!(with_others, ["b1 pack-nodes", "b2 pack-nodes"]);
}

#[test]
fn age_and_name_rules_are_exact() {
    let aged = |name, age| pod(name).with(|pod| pod.age = Some(age));
    let pods = [aged("a", 100), aged("b", 101), aged("c", 99)];
    assert_eq!(victims(&ranking::oldest_first(), &pods, 1), ["b oldest"]);
    assert_eq!(victims(&ranking::newest_first(), &pods, 1), ["c newest"]);
    let named = ranking::named_first(["gone", "c"]);
    assert_eq!(victims(&named, &pods, 2), ["c named", "a uid"]);
}
