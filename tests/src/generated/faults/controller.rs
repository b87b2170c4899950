//! The controller under the faults: MyReplicaSet's scaling with protection, and a note of each pass.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use myreplicaset::MyReplicaSet;
use workload_sdk::{
    Action, Context, Controller, Error, Manager, PodView, Selector, pod::from_template, ranking,
};

/// The label that protects a Pod.
pub const BUSY: &str = "busy";
/// The annotation that says which pass sent a Pod's create.
pub const PASS: &str = "pass";
/// A Pod outside the set. A pass that sees its `round` label has seen all that came before.
pub const MARKER: &str = "marker";

#[derive(Clone, Debug)]
pub struct Pass {
    pub began: Instant,
    pub process: usize,
    pub owner: String,
    pub generation: i64,
    pub wanted: usize,
    /// The Pod cache was at this version or later.
    pub floor: u64,
    pub round: Option<String>,
    pub ended: bool,
}

#[derive(Default)]
pub struct Diary {
    pub process: usize,
    pub floor: u64,
    pub passes: Vec<Pass>,
}

pub fn manager(diary: Arc<Mutex<Diary>>) -> Manager {
    let controller = Controller::new(move |set, cx| reconcile(set, cx, diary.clone()))
        .claims::<PodView>(|set: &MyReplicaSet| Selector::try_from(&set.spec.selector));
    Manager::new("fault-schedules").controller(controller)
}

async fn reconcile(
    set: Arc<MyReplicaSet>,
    cx: Context<MyReplicaSet>,
    diary: Arc<Mutex<Diary>>,
) -> Result<Action, Error> {
    let marker = cx.get::<PodView>(MARKER)?;
    let number = {
        let diary = &mut *diary.lock().unwrap();
        diary.passes.push(Pass {
            began: Instant::now(),
            process: diary.process,
            owner: set.uid().unwrap(),
            generation: set.metadata.generation.unwrap(),
            wanted: set.spec.replicas as usize,
            floor: diary.floor,
            round: marker.and_then(|it| it.label("round").map(str::to_owned)),
            ended: false,
        });
        diary.passes.len() - 1
    };
    let mut pod: Pod = from_template(&set.spec.template);
    pod.annotations_mut()
        .insert(PASS.into(), number.to_string());

    let ranker = ranking::stock();
    let mut pods = cx.claim::<PodView>().await?;
    let scale = pods.scale_to(set.spec.replicas, &pod, &ranker);
    let scaled = scale.protect(|pod| pod.label(BUSY).is_some()).await;
    diary.lock().unwrap().passes[number].ended = true;
    scaled.map(|_| Action::await_change())
}
