//! What a controller needs installed: its CustomResourceDefinition and its permissions.
//!
//! [`Manager::crd_yaml`](crate::Manager::crd_yaml) and [`Manager::rbac_yaml`](crate::Manager::rbac_yaml) print them.
//! A manager is only a declaration until it runs, so it serves a controller with a runtime of its own too.

mod crd;
mod flow_schema;
mod permission;
mod rbac;
mod repair;
pub mod rules;
mod schema_edits;
mod user_roles;
mod versions;
mod work_rules;
mod yaml;

pub use crd::crd;
pub use permission::Permission;
pub(crate) use rbac::Rbac;
pub(crate) use versions::merged_crds;
pub use yaml::ManifestError;
pub(crate) use yaml::documents;
