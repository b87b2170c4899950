//! Where the real programs come from: the user's folder, or else pinned versions in a cache.

mod install;
mod locate;
mod package;
mod program;
#[cfg(test)]
mod tests;

pub use program::Program;
