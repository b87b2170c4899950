//! What users, nodes and other controllers do to storage behind the controller's back.

use fastrand::Rng;

use super::storage::{FOREIGN, Owner, Pod, Storage};

const MOST_REPLICAS: usize = 6;

pub fn create_owner(rng: &mut Rng, storage: &mut Storage) {
    let uid = storage.next_version();
    storage.owners.push(Some(Owner {
        uid,
        generation: 1,
        replicas: rng.usize(1..=MOST_REPLICAS),
    }));
}

pub fn act(rng: &mut Rng, storage: &mut Storage) {
    let Some(owner) = storage.owner() else {
        return create_owner(rng, storage);
    };
    match rng.u8(0..30) {
        0..9 => storage.scale(rng.usize(0..=MOST_REPLICAS)),
        9 => delete_owner(owner, rng.u8(0..4) > 0, storage),
        10..13 => {
            // Few names, so that one is used again for a new UID.
            let name = format!("bare-{}", rng.u8(0..3));
            match storage.pods.contains_key(&name) {
                true => storage.remove(&name),
                false => drop(storage.add(Pod {
                    name,
                    matching: true,
                    controller: (rng.u8(0..4) == 0).then_some(FOREIGN),
                    ..Pod::default()
                })),
            }
        }
        _ => {
            if let Some(name) = rng.choice(storage.pods.keys()).cloned() {
                touch(&name, rng, storage);
            }
        }
    }
}

fn delete_owner(owner: Owner, orphan: bool, storage: &mut Storage) {
    for pod in storage.pods.clone().into_values() {
        if orphan && pod.controller == Some(owner.uid) {
            storage.edit(&pod.name, |pod| pod.controller = None);
        }
    }
    storage.owners.push(None);
}

fn touch(name: &str, rng: &mut Rng, storage: &mut Storage) {
    if storage.pods[name].deleting {
        return storage.remove(name);
    }
    let (choice, cost) = (rng.u8(0..14), rng.i8(-2..3));
    match choice {
        0 => storage.remove(name),
        1 => drop(storage.delete(name)),
        _ => drop(storage.edit(name, |pod| match choice {
            2..5 => pod.matching = !pod.matching,
            5 => (pod.matching, pod.controller) = (false, None),
            6 => pod.controller = None,
            7 => pod.controller = Some(FOREIGN),
            8 => pod.failed = true,
            9..11 => pod.protected = !pod.protected,
            11 => pod.cost = cost,
            // A change that the view does not show.
            _ => {}
        })),
    }
}
