//! Pod eviction: a delete that the status of a PodDisruptionBudget can refuse.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::json;
use workload_sdk::Selector;

use super::{
    answer::Answer,
    delete::DeleteOptions,
    object::Object,
    pods::set_condition,
    rejection::{Rejection, Result},
    request::Request,
    state::Server,
};

impl Server {
    pub(super) fn evict(&mut self, request: &Request) -> Result<Answer> {
        if request.body["metadata"]["name"] != *request.key.name {
            let message = "name in URL does not match name in Eviction object";
            return Err(Rejection::bad_request(message));
        }
        self.admit_into(&request.key.namespace)?;
        let mut options = DeleteOptions::parse(&request.body["deleteOptions"])?;
        let pod = self.existing(&request.kind, &request.key)?;
        if pod.is_active() && pod["status"]["phase"] != "Pending" {
            self.spend_budget(&pod, &mut options)?;
        }
        // As in the real server, the budget is spent even if a precondition then fails.
        options.check_preconditions(&pod)?;
        let (mut marked, reason) = (pod.draft(), Some("EvictionByEvictionAPI"));
        set_condition(
            &mut marked.body,
            "DisruptionTarget",
            true,
            reason,
            &self.store.time(),
        );
        let marked = self.store.replace(&pod, marked);
        options.check_dropped_finalizer(&marked)?;
        self.delete(&marked, &options);
        Ok(Answer::success(201))
    }

    fn spend_budget(&mut self, pod: &Object, options: &mut DeleteOptions) -> Result<()> {
        let budgets = self.all("PodDisruptionBudget");
        let budgets: Vec<_> = budgets.filter(|it| Self::covers(it, pod)).collect();
        let budget = match budgets[..] {
            [] => return Ok(()),
            [budget] => budget.clone(),
            _ => {
                let message = "This pod has more than one PodDisruptionBudget, which the eviction \
                               subresource does not support.";
                return Err(Rejection::new(500, "", message));
            }
        };
        let status = |field| budget["status"][field].as_i64().unwrap_or(0);
        let is_met = (1..=status("currentHealthy")).contains(&status("desiredHealthy"));
        let always = budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow";
        if !pod.is_ready() && (always || is_met) {
            // The real server puts the version at which it found the Pod unready in place of the client's.
            options.drop_version_precondition();
            return Ok(());
        }
        let refusal = |cause: &str| {
            let message = format!(
                "Cannot evict pod as it would violate the pod's disruption budget. \
                 The disruption budget {} {cause}",
                budget.name()
            );
            Rejection::new(429, "TooManyRequests", message).because("DisruptionBudget", "")
        };
        if Some(status("observedGeneration")) < budget.metadata().generation {
            return Err(refusal("is still being processed by the server.").retry_after(10));
        }
        if status("disruptionsAllowed") <= 0 {
            let needs = status("desiredHealthy");
            let has = status("currentHealthy");
            let cause = format!("needs {needs} healthy pods and has {has} currently");
            return Err(refusal(&cause));
        }
        let spent = json!({ "status": {
            "disruptionsAllowed": status("disruptionsAllowed") - 1,
            "disruptedPods": { pod.name(): self.store.time() },
        }});
        let mut new = budget.draft();
        json_patch::merge(&mut new.body, &spent);
        self.store.replace(&budget, new);
        Ok(())
    }

    /// Whether a PodDisruptionBudget selects this Pod. One without a selector selects none.
    pub fn covers(budget: &Object, pod: &Object) -> bool {
        let selector = LabelSelector::deserialize(&budget["spec"]["selector"]).ok();
        let selector = selector.and_then(|it| Selector::try_from(&it).ok());
        budget.namespace() == pod.namespace() && selector.is_some_and(|it| it.matches(pod.labels()))
    }
}
