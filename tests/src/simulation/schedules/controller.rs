//! The controller of every shape but MyReplicaSet's own. It keeps a diary for the referee.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::ResourceExt;
use myreplicaset::MyReplicaSet;
use workload_sdk::{
    Action, Child, Children, Context, Controller, Error, Manager, PodView, Selector, State,
    children::{Retire, Template},
    pod::from_template,
    prometheus::Registry,
    ranking::{self, Chain},
};
use workload_sdk_testkit::simulation::WorldHandle;

use super::{
    diary::{Diary, Reconcile, Retirement},
    referee,
    shape::{BUSY, DRAINING, GROUP, Group, STUBBORN, Shape, share},
};

/// The annotation that asks a reconcile to have its cache checked.
pub const AUDIT: &str = "audit";

/// What one process remembers.
struct Process {
    shape: Shape,
    world: WorldHandle,
    registry: Registry,
    slow_callbacks: bool,
    /// How often `retire` has been asked about each UID.
    asked: Mutex<HashMap<String, u32>>,
}

pub fn manager(shape: Shape, world: WorldHandle) -> Manager {
    let manager = Manager::new("schedules");
    let process = Arc::new(Process {
        shape,
        world,
        registry: manager.registry().clone(),
        // The simulation seeds this thread's generator.
        slow_callbacks: fastrand::u8(0..3) == 0,
        asked: Mutex::default(),
    });
    let controller = Controller::new(move |set, cx| process.clone().reconcile(set, cx))
        .claims::<PodView>(|set: &MyReplicaSet| Selector::try_from(&set.spec.selector));
    manager.controller(controller)
}

impl Process {
    async fn reconcile(
        self: Arc<Self>,
        set: Arc<MyReplicaSet>,
        cx: Context<MyReplicaSet>,
    ) -> Result<Action, Error> {
        let _entry = DiaryEntry::begin(&self.world, &set);
        if set.annotations().contains_key(AUDIT) {
            self.audit(&cx)?;
        }
        let mut pods = cx.claim::<PodView>().await?;
        if self.shape == Shape::Retiring {
            pods = pods.classified_by(classify);
        }
        let mut outcome = Ok(Action::await_change());
        for &group in self.shape.groups() {
            let scaled = self.scale(&set, &mut pods, group).await;
            outcome = scaled.and(outcome);
        }
        outcome
    }

    async fn scale(
        &self,
        set: &MyReplicaSet,
        pods: &mut Children<MyReplicaSet, PodView>,
        group: Group,
    ) -> Result<(), Error> {
        let mut pod = from_template(&set.spec.template);
        pod.labels_mut()
            .extend(group.map(|it| (GROUP.into(), it.into())));
        let template = match self.slow_callbacks {
            false => Template::from(&pod),
            true => Template::make(|_| async {
                dawdle().await;
                Ok::<_, Error>(pod.clone())
            }),
        };
        let ranker = self.ranker();
        let mut scale = pods
            .scale_to(share(group, set.spec.replicas as usize), template, &ranker)
            .protect(|pod| pod.label(BUSY).is_some());
        if let Some(group) = group {
            scale = scale.within(Selector::equals(GROUP, group)?);
        }
        if self.shape == Shape::Retiring {
            scale = scale.retire(|pod, _| self.retire(set, pod));
        }
        scale.await.map(drop)
    }

    fn ranker(&self) -> Chain<MyReplicaSet, PodView> {
        if !self.slow_callbacks {
            return ranking::stock();
        }
        let prepare = async || {
            dawdle().await;
            Ok::<_, Error>(())
        };
        ranking::prepared("slow", move |_| prepare(), |(), _| 0).then(ranking::stock())
    }

    /// A Pod may drain or fail twice. Then it goes, so that every schedule can settle.
    async fn retire(
        &self,
        set: &MyReplicaSet,
        pod: Child<PodView>,
    ) -> Result<Retire, &'static str> {
        let times = {
            let mut asked = self.asked.lock().unwrap();
            *asked
                .entry(pod.uid().into())
                .and_modify(|it| *it += 1)
                .or_insert(1)
        };
        let answer = match fastrand::u8(0..4) {
            _ if pod.label(STUBBORN).is_some() => Some(Retire::Refused),
            0 | 1 if times <= 2 => Some(Retire::Draining),
            2 if times <= 2 => None,
            _ => Some(Retire::Delete),
        };
        let (owner, uid) = (set.uid().unwrap(), pod.uid().to_owned());
        self.world
            .visit("retire is asked about a victim", move |world| {
                let verdict = referee::judge_retirement(world, &owner, &uid);
                let (pod, at) = (uid, world.now());
                let call = Retirement { pod, at, answer };
                world.state_mut::<Diary>().retirements.push(call);
                verdict
            });
        if self.slow_callbacks {
            dawdle().await;
        }
        answer.ok_or("the registry is down")
    }

    fn audit(&self, cx: &Context<MyReplicaSet>) -> Result<(), Error> {
        let cached = cx.list::<PodView>()?.into_iter();
        let cached = cached.map(|pod| (pod.name().to_owned(), pod.identity().resource_version()));
        let cached = cached.collect();
        let families = self.registry.gather();
        let family = families
            .iter()
            .find(|it| it.name() == "workload_pending_writes");
        let gauges = family
            .expect("the metric of pending writes")
            .get_metric()
            .iter();
        let pending = gauges.map(|it| it.get_gauge().get_value()).sum();
        self.world
            .visit("the cache is right at rest", move |world| {
                referee::judge_cache(world, &cached, pending)
            });
        Ok(())
    }
}

fn classify(pod: &Child<PodView>) -> State {
    match pod.state() {
        State::Active if pod.label(DRAINING).is_some() => State::Draining,
        state => state,
    }
}

async fn dawdle() {
    let millis = fastrand::choice([2, 20, 300, 2_000]).unwrap();
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// Records the start of a reconcile, and its end even if it is cancelled.
struct DiaryEntry(WorldHandle, String);

impl DiaryEntry {
    fn begin(world: &WorldHandle, set: &MyReplicaSet) -> Self {
        let (owner, generation) = (set.uid().unwrap(), set.metadata.generation.unwrap());
        let entry = Self(world.clone(), owner.clone());
        world.visit("a reconcile begins", move |world| {
            let (began, first_write, end) = (world.now(), world.writes().len(), None);
            let reconcile = Reconcile {
                owner,
                generation,
                began,
                first_write,
                end,
            };
            world.state_mut::<Diary>().reconciles.push(reconcile);
        });
        entry
    }
}

impl Drop for DiaryEntry {
    fn drop(&mut self) {
        let owner = std::mem::take(&mut self.1);
        self.0.visit("a reconcile ends", move |world| {
            let end = Some(world.writes().len());
            let reconciles = &mut world.state_mut::<Diary>().reconciles;
            reconciles
                .iter_mut()
                .rfind(|it| it.owner == owner)
                .unwrap()
                .end = end;
        });
    }
}
