//! What the tasks share with the scenarios in `tests/`.

pub mod e2e;
pub mod installation;
pub mod target;
pub mod walkthrough;

use std::path::Path;

/// The root of the checkout, wherever in it the task was started.
pub fn workspace_root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}
