//! The templates of `cargo xtask new`, each with the tests that it gives its author.

#![expect(clippy::duplicate_mod, reason = "the shapes share one file of tests")]

#[expect(dead_code, reason = "its `main` is compiled and not called")]
#[path = "../../../xtask/templates/pool/main.rs"]
mod pool;

#[path = "../../../xtask/templates/rollout"]
mod rollout {
    mod api;
    mod controller;
    #[path = "../pool/tests.rs"]
    mod tests;
}

#[path = "../../../xtask/templates/ordinals"]
mod ordinals {
    mod api;
    mod controller;
    #[path = "../pool/tests.rs"]
    mod tests;
}

#[path = "../../../xtask/templates/job/src"]
mod job {
    mod api;
    mod controller;
    mod tests;
}

#[path = "../../../xtask/templates/groups/src"]
mod groups {
    mod api;
    mod controller;
    mod tests;
}
