//! Changing the world, as a user or another controller would.

use kube::api::DeleteParams;
use serde::Serialize;
use serde_json::{Value, json};

use super::{World, key};
use crate::{
    error::{Context, Error, Result},
    simulation::{
        manifests,
        server::{Answer, Key, Object, Rejection, Request, Subresource, Verb},
    },
};

impl World {
    /// Creates each object in the YAML or JSON text, or merges it into the one of that name.
    ///
    /// An object without a namespace goes into `default`. A `status` is written too, through its
    /// subresource.
    pub fn apply(&mut self, manifests: &str) -> Result<()> {
        let objects = manifests::parse(manifests)?;
        objects.into_iter().try_for_each(|it| self.apply_object(it))
    }

    /// Creates an object from its Rust type or its JSON.
    pub fn create(&mut self, object: impl Serialize) -> Result<Object> {
        let object = serde_json::to_value(object).cannot("serialize the object")?;
        let request = self.request_for(Verb::Create, object)?;
        self.write(&request)
    }

    /// Changes an object with a JSON merge patch.
    pub fn patch(&mut self, kind: &str, name: &str, patch: Value) -> Result<Object> {
        let kind = self.kind(kind);
        self.write(&Request::new(Verb::Patch, kind, key(kind, name), patch))
    }

    /// Merges `status` into an object's status.
    pub fn patch_status(&mut self, kind: &str, name: &str, status: Value) -> Result<Object> {
        let (kind, patch) = (self.kind(kind), json!({ "status": status }));
        let mut request = Request::new(Verb::Patch, kind, key(kind, name), patch);
        request.subresource = kind.has_status.then_some(Subresource::Status);
        self.write(&request)
    }

    /// Deletes an object. A grace period or a finalizer may keep it for a while.
    pub fn delete(&mut self, kind: &str, name: &str, params: &DeleteParams) -> Result<()> {
        let kind = self.kind(kind);
        let request = Request::new(Verb::Delete, kind, key(kind, name), json!(params));
        self.serve(&request).cannot(&request).map(drop)
    }

    /// Sends any request, such as one that `kube::core::Request` has built. A watch is answered
    /// with the events that there are so far.
    ///
    /// A refusal is a response like any other. The error is for a request that is not modelled.
    pub fn request(&mut self, request: &http::Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>> {
        let response = Request::parse(&self.server.kinds, request).and_then(|request| {
            let answer = self.serve(&request)?;
            Ok(answer.into_response(&request, &self.server.store))
        });
        response.or_else(|rejection| match rejection {
            Rejection::Status(_) => Ok(rejection.to_response()),
            Rejection::Unmodelled(_) => Err(Error::new(rejection.to_string())),
        })
    }

    pub(in crate::simulation) fn apply_object(&mut self, object: Value) -> Result<()> {
        let mut request = self.request_for(Verb::Create, object)?;
        if self.server.store.get(&request.key).is_some() {
            request.verb = Verb::Patch;
        }
        let (stored, status) = (self.write(&request)?, &request.body["status"]);
        if request.kind.has_status && !status.is_null() && *status != stored["status"] {
            let (key, patch) = (stored.key().clone(), json!({ "status": status }));
            let mut request = Request::new(Verb::Patch, &request.kind, key, patch);
            request.subresource = Some(Subresource::Status);
            self.write(&request)?;
        }
        Ok(())
    }

    fn request_for(&mut self, verb: Verb, object: Value) -> Result<Request> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let (api_version, kind) = text("/apiVersion")
            .zip(text("/kind"))
            .ok_or_else(|| Error::new("an object needs an apiVersion and a kind"))?;
        let kind = self.server.kinds.of(api_version, kind).ok_or_else(|| {
            Error::new(format!(
                "the simulation does not model the kind {kind} ({api_version}); for a custom \
                 resource, add its CRD with `Manager::crd` or `Simulation::apply`"
            ))
        })?;
        let namespace = text("/metadata/namespace").filter(|it| !it.is_empty());
        let name = text("/metadata/name").unwrap_or_default();
        let key = Key::new(kind, namespace.unwrap_or("default"), name);
        let kind = kind.clone();
        let object = self
            .server
            .convert(&kind, object, &kind.api_version)
            .cannot("convert the object")?;
        Ok(Request::new(verb, &kind, key, object))
    }

    fn write(&mut self, request: &Request) -> Result<Object> {
        match self.serve(request).cannot(request)? {
            Answer::Object(_, object) => Ok(object),
            other => unreachable!("{request} was answered with {other:?}"),
        }
    }

    fn serve(&mut self, request: &Request) -> Result<Answer, Rejection> {
        let usual = std::mem::replace(&mut self.server.user, "test");
        let answer = self.server.serve(request);
        self.server.user = usual;
        self.record_changes("test", "");
        answer
    }
}
