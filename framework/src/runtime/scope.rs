//! Which part of a cluster one installation works on, and the names and the Lease that follow from that.
//!
//! An upgrade must keep all of these. A Lease that moved would let the old process and the new one both lead, and
//! a role that was renamed would stay behind.

use crate::{
    Selector,
    api::object::{check_dns_label, check_dns_subdomain},
    client::lease::Coverage,
    ownership::short_hash,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    /// Sorted and without repeats. `None` for all.
    pub namespaces: Option<Vec<String>>,
    /// The namespace that the installation belongs to, if that is not simply the one where it runs. It holds the
    /// Lease, and is where the controller is installed by default.
    pub home: Option<String>,
    pub owner_selector: Option<Selector>,
    pub lease_namespace: Option<String>,
    pub lease_name: Option<String>,
}

impl Scope {
    /// Empty for all namespaces.
    pub fn watched(&self) -> &[String] {
        self.namespaces.as_deref().unwrap_or_default()
    }

    pub fn lease_namespace<'a>(&'a self, runs_in: &'a str) -> &'a str {
        let chosen = self.lease_namespace.as_ref().or(self.home.as_ref());
        chosen.map_or(runs_in, String::as_str)
    }

    pub fn coverage(&self) -> Coverage {
        Coverage {
            namespaces: self.watched().to_vec(),
            selector: self
                .owner_selector
                .iter()
                .map(Selector::to_string)
                .collect(),
        }
    }

    #[cfg(feature = "cli")]
    pub fn is_everything(&self) -> bool {
        self.namespaces.is_none() && self.owner_selector.is_none()
    }

    /// What tells this installation from others that may run in the same namespace.
    fn share(&self) -> Option<String> {
        let selector = self.owner_selector.as_ref().map(Selector::to_string);
        let listed = self.namespaces.as_ref().filter(|_| self.home.is_none());
        let parts = Vec::from_iter(selector.into_iter().chain(listed.map(|all| all.join(","))));
        (!parts.is_empty()).then(|| parts.join(" in "))
    }

    pub fn lease_name(&self, manager: &str) -> String {
        match (&self.lease_name, self.share()) {
            (Some(name), _) => name.clone(),
            (None, Some(share)) => format!("{manager}-{}", short_hash(&share)),
            (None, None) => manager.to_owned(),
        }
    }

    /// The name of the ServiceAccount and of its Roles.
    pub fn account_name(&self, manager: &str) -> String {
        match self.share() {
            Some(_) => self.lease_name(manager),
            None => manager.to_owned(),
        }
    }

    /// The name of the Deployment and of its Service.
    pub fn service_name(&self, manager: &str) -> String {
        self.account_name(manager).replace('.', "-")
    }

    /// The name of the cluster-scoped roles and bindings, which installations must not overwrite for each other.
    pub fn installation_name(&self, manager: &str, runs_in: &str) -> String {
        let account = self.account_name(manager);
        match (&self.home, &self.namespaces) {
            (Some(home), _) => format!("{account}-{home}"),
            (None, Some(_)) => format!("{account}-in-{runs_in}"),
            (None, None) => account,
        }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.namespaces.as_ref().is_some_and(Vec::is_empty) {
            return Err(
                "the list of namespaces to watch is empty; to watch all, give no list".into(),
            );
        }
        if self.home.as_deref() == Some("") {
            return Err("the namespace to watch is empty; to watch all, name none".into());
        }
        for namespace in self.watched() {
            check_dns_label("namespace", namespace)?;
        }
        if let Some(namespace) = &self.lease_namespace {
            check_dns_label("lease namespace", namespace)?;
        }
        if let Some(name) = &self.lease_name {
            check_dns_subdomain("lease name", name)?;
        }
        Ok(())
    }
}
