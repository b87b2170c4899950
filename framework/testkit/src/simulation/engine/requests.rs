//! A request's way from the controller to storage, and its answer's way back.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    fate::{Fate, Reply},
    state::{Call, Engine, Event, is_chatter},
};
use crate::{
    PodBehavior,
    error::{Error, Result},
    simulation::{
        connection::{Client, whole},
        fault::{ALTERED, Fault},
        server::{Answer, Object, Rejection, Request, Verb},
        write::Write,
    },
};

impl Engine {
    pub(super) fn accept(&mut self, http: &http::Request<Bytes>, client: Client) -> Result<()> {
        self.requests += 1;
        let mut request = match Request::parse(&self.world.server.kinds, http) {
            Ok(request) => Arc::new(request),
            Err(rejection) => {
                let (response, delay) = (modelled(&rejection)?, self.dice.latency());
                self.after(delay, Event::Respond(client, Some(whole(response))));
                return Ok(());
            }
        };
        let creates = request.is_apply() && self.world.server.store.get(&request.key).is_none();
        if let Some(verb) = self.roles.missing_for(&request, creates) {
            return Err(Error::new(format!(
                "the controller sent `{request}`, but its roles do not allow `{verb}` on {}; declare the kind on \
                 the Controller, or call `Manager::permit`",
                request.resource(),
            )));
        }
        let write = (request.is_write() && !is_chatter(&request.kind)).then(|| {
            self.mark_activity();
            let write = Write::new(request.clone(), self.world.now());
            self.world.writes.push(write);
            self.world.writes.len() - 1
        });
        let fate = self.decide_fate(&request);
        if let Some(fault) = fate.fault {
            self.record_fault(fault, format_args!("{request}: {fate}"));
        }
        let client = match fate.reply {
            Reply::Real(delay) => Some((client, delay)),
            Reply::Instead(delay, rejection) => {
                let response = rejection.map(|it| whole(it.to_response()));
                self.after(delay, Event::Respond(client, response));
                None
            }
        };
        if let Some(delay) = fate.served_after {
            self.maybe_alter(&mut request);
            let call = Call {
                request,
                client,
                outlived_sender: false,
                sent_at: self.world.now(),
                write,
            };
            self.after(delay, Event::Serve(call));
        }
        Ok(())
    }

    fn decide_fate(&mut self, request: &Request) -> Fate {
        let first_list =
            request.verb == Verb::List && !*self.listed.entry(request.collection()).or_default();
        if self.is_down() {
            Fate {
                fault: None,
                served_after: None,
                reply: Reply::Instead(self.dice.latency(), None),
            }
        } else if is_chatter(&request.kind) {
            Fate::healthy(&mut self.dice)
        } else {
            Fate::roll(&mut self.dice, request, first_list)
        }
    }

    /// Admission may change a label of a new child.
    fn maybe_alter(&mut self, request: &mut Arc<Request>) {
        let metadata = &request.body["metadata"];
        if request.verb != Verb::Create
            || request.is_dry_run()
            || !metadata["ownerReferences"].is_array()
            || !self.dice.strikes(Fault::AlteredCreate)
        {
            return;
        }
        let keys = metadata["labels"]
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys());
        let keys: Vec<_> = keys
            .filter(|key| *key != PodBehavior::KEY)
            .cloned()
            .collect();
        if let Some(key) = self.dice.rng.choice(keys) {
            self.record_fault(
                Fault::AlteredCreate,
                format_args!("{request}: the label {key}"),
            );
            let body = Arc::make_mut(&mut Arc::make_mut(request).body);
            body["metadata"]["labels"][key] = json!(ALTERED);
        }
    }

    pub(super) fn serve(&mut self, mut call: Call) -> Result<()> {
        call.client.take_if(|(client, _)| client.is_closed());
        let duplicate = self.is_duplicate(&call);
        if duplicate && !self.dice.includes(Fault::DuplicateCreate) {
            // This schedule stays within the guarantees. So the create either never arrives, or
            // is answered before anything can come between.
            let Some((_, delay)) = &mut call.client else {
                self.world
                    .note("controller", format_args!("{} is lost", call.request));
                return Ok(());
            };
            *delay = Duration::ZERO;
        }
        let request = call.request.clone();
        let before = self.world.server.store.get(&request.key).cloned();
        let answer = self.world.server.serve(&request);
        self.record_outcome(&call, answer.as_ref().err());
        if let (Ok(answer), Some(write)) = (&answer, call.write) {
            if call.outlived_sender {
                self.suspend(Fault::WriteAfterRestart, &request);
            } else if duplicate && self.dice.includes(Fault::DuplicateCreate) {
                self.suspend(Fault::DuplicateCreate, &request);
            }
            self.check_write(write, &request, before, answer)?;
        }
        let response = match (answer, call.client) {
            (Ok(Answer::Watch(watch)), Some((client, delay))) => {
                Some((client, delay, self.open_stream(watch, delay)))
            }
            (Ok(answer), Some((client, delay))) => {
                let response = answer.into_response(&request, &self.world.server.store);
                Some((client, delay, whole(response)))
            }
            (Ok(_), None) => None,
            (Err(rejection), client) => {
                let response = whole(modelled(&rejection)?);
                client.map(|(client, delay)| (client, delay, response))
            }
        };
        if let Some((client, delay, response)) = response {
            self.after(delay, Event::Respond(client, Some(response)));
        }
        self.announce_changes()
    }

    fn record_outcome(&mut self, call: &Call, rejection: Option<&Rejection>) {
        let (request, age) = (&call.request, self.world.now().duration_since(call.sent_at));
        let remark = match age.as_millis() {
            ..10 => String::new(),
            _ => format!(" (sent {:.3}s earlier)", age.as_secs_f64()),
        };
        self.world.record_changes("controller", &remark);
        if let (Some(rejection), Some(_)) = (rejection, call.write) {
            let code = rejection.code();
            self.world
                .note("controller", format_args!("{request} gets {code}{remark}"));
        } else if request.is_dry_run() {
            let code = rejection.map_or(201, Rejection::code);
            let line = format_args!("a dry run of {request} gets {code}{remark}");
            self.world.note("controller", line);
        } else if request.verb == Verb::List {
            self.world.note("controller", request);
        }
    }

    fn check_write(
        &mut self,
        index: usize,
        request: &Request,
        before: Option<Object>,
        answer: &Answer,
    ) -> Result<()> {
        // The answer has the name that the server generated.
        let key = match answer {
            Answer::Object(_, object) => object.key(),
            _ => &request.key,
        };
        let after = self.world.server.store.get(key).cloned();
        if before.as_ref().map(Object::version) == after.as_ref().map(Object::version) {
            self.world
                .note("controller", format_args!("{request} changes nothing"));
        }
        self.world.writes[index].set_applied(before, after);
        for referee in &self.referees {
            referee.judge_write(&self.world, &self.world.writes[index])?;
        }
        let mut checks = self.invariants.every_write.iter();
        checks.try_for_each(|check| check(&self.world, &self.world.writes[index]))
    }

    fn suspend(&mut self, fault: Fault, request: &Request) {
        self.world.suspended = true;
        self.record_fault(fault, format_args!("{request} has committed"));
    }

    /// Whether this create would bring back a name whose object is gone. A generated name is never
    /// meant to come back. An exact name is, unless the create was sent while the object existed,
    /// or is a further copy of the one that made it.
    fn is_duplicate(&self, call: &Call) -> bool {
        let (request, store) = (&call.request, &self.world.server.store);
        if request.verb != Verb::Create || call.write.is_none() || store.get(&request.key).is_some()
        {
            return false;
        }
        let is_generated = request.body["metadata"]["generateName"] != Value::Null;
        let mut last_versions = store.histories(&request.kind).filter_map(<[_]>::last);
        last_versions
            .any(|it| *it.key() == request.key && (is_generated || it.stored_at() >= call.sent_at))
            || self.repeats_an_unseen_create(call)
    }

    /// Whether it gets no answer, and was sent again because no watch had shown that an earlier copy had committed.
    fn repeats_an_unseen_create(&self, call: &Call) -> bool {
        let Some(index) = call.write.filter(|_| call.client.is_none()) else {
            return false;
        };
        let writes = self.world.writes();
        let copies = writes[..index]
            .iter()
            .filter(|earlier| writes[index].repeats(earlier));
        copies.filter_map(Write::after).any(|made| {
            let shown_at = self.world.shown_at(made);
            shown_at.is_none_or(|time| time > call.sent_at)
        })
    }
}

/// The response to a rejected request, or else the failure of the run.
fn modelled(rejection: &Rejection) -> Result<http::Response<Vec<u8>>> {
    match rejection {
        Rejection::Status(_) => Ok(rejection.to_response()),
        Rejection::Unmodelled(_) => Err(Error::new(format!(
            "the controller sent a request that cannot be answered: {rejection}"
        ))),
    }
}
