//! Hands each request to the code for its verb and subresource.

use serde_json::json;

use super::{
    answer::Answer,
    list, patch,
    rejection::{Rejection, Result},
    request::{Request, Subresource, Verb},
    state::Server,
    watch::Watch,
};

impl Server {
    pub fn serve(&mut self, request: &Request) -> Result<Answer> {
        if request.is_dry_run() {
            self.serve_dry_run(request)
        } else {
            self.dispatch(request)
        }
    }

    /// Carries out a create or an eviction, and takes it back before anyone can see it.
    fn serve_dry_run(&mut self, request: &Request) -> Result<Answer> {
        if request.verb != Verb::Create {
            return Err(Rejection::unmodelled(format!("a dry run of {request}")));
        }
        if request.parameter("dryRun").is_some_and(|it| it != "All") {
            let message = "dryRun: the only supported value is \"All\"";
            return Err(Rejection::new(422, "Invalid", message));
        }
        let version = self.store.version();
        let answer = self.dispatch(request);
        self.store.undo_after(version);
        match answer? {
            Answer::Object(code, object) => {
                let mut unstored = object.json().clone();
                let no_version = json!({ "metadata": { "resourceVersion": null } });
                json_patch::merge(&mut unstored, &no_version);
                Ok(Answer::Json(code, unstored))
            }
            other => Ok(other),
        }
    }

    fn dispatch(&mut self, request: &Request) -> Result<Answer> {
        patch::check_type(request)?;
        let stored = |object| Answer::Object(200, object);
        match (request.verb, request.subresource) {
            (Verb::List, _) => list::page(&self.store, request),
            (Verb::Watch, _) => Watch::open(&self.store, request).map(Answer::Watch),
            (Verb::Create, Some(Subresource::Eviction)) => self.evict(request),
            (Verb::Create, None) => self.serve_create(request),
            (Verb::Get | Verb::Update | Verb::Patch, Some(Subresource::Scale)) => {
                self.serve_scale(request)
            }
            (Verb::Get, None | Some(Subresource::Status)) => {
                self.existing(&request.kind, &request.key).map(stored)
            }
            (Verb::Update, None | Some(Subresource::Status)) => self.serve_update(request),
            (Verb::Patch, None) if request.is_apply() => self.serve_apply(request),
            (Verb::Patch, None | Some(Subresource::Status | Subresource::Resize)) => {
                self.serve_patch(request).map(stored)
            }
            (Verb::Delete, None) => self.serve_delete(request),
            _ => Err(Rejection::unmodelled(request)),
        }
    }
}
