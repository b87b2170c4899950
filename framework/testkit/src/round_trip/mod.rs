//! Checking the conversions between two versions of a kind on generated objects.

mod check;
mod generator;

pub use check::RoundTrip;
