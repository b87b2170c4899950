//! Admission, conversion, migration, certificates and metrics behind a token.

mod admission;
mod certificates;
mod conversion;
mod forms;
mod https;
mod installed;
mod laptop;
mod migration;
mod secure_metrics;
mod simulated;
