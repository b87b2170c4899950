//! Between the framework's requests and the model's terms. A request waits until a schedule
//! answers it.

use futures::{FutureExt, channel::oneshot, future::BoxFuture};
use http::Method;
use kube::core::Status;
use parking_lot::Mutex;
use serde_json::Value;

use super::storage::{FOREIGN, Owner, Pod};
use crate::api::{ApiError, Request, Transport};

/// A name, and the preconditions that came with the write.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub uid: Option<u64>,
    pub version: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Call {
    /// An author's callback that takes its time.
    Wait,
    GetOwner,
    Get(String),
    Create(Pod),
    SetController(Target, Option<u64>),
    Delete(Target),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    Owner(Owner),
    Pod(Pod),
    /// The Pod with this UID was deleted at once.
    Removed(u64),
    Error(u16, &'static str),
    HangUp,
}

impl Answer {
    pub const NOT_FOUND: Self = Self::Error(404, "NotFound");

    fn encode(self) -> Result<String, ApiError> {
        match self {
            Self::Done | Self::Removed(_) => Ok(r#"{"status":"Success","metadata":{}}"#.into()),
            Self::Owner(Owner { uid, .. }) => {
                Ok(format!(r#"{{"metadata":{{"name":"web","uid":"{uid}"}}}}"#))
            }
            Self::Pod(pod) => Ok(encode(&pod)),
            Self::Error(code, reason) => Err(ApiError::Status(
                Status::failure(reason, reason).with_code(code).boxed(),
            )),
            Self::HangUp => Err(ApiError::NoAnswer("hung up".into())),
        }
    }
}

pub fn encode(pod: &Pod) -> String {
    let (name, uid, version) = (&pod.name, pod.uid, pod.version);
    let when = |holds, text| if holds { text } else { "" };
    let owner = pod.controller.map_or(String::new(), |uid| {
        let kind = if uid == FOREIGN { "Job" } else { "ReplicaSet" };
        format!(
            r#"{{"apiVersion":"apps/v1","kind":"{kind}","name":"web","uid":"{uid}","controller":true}}"#
        )
    });
    let app = if pod.matching { "web" } else { "debug" };
    let busy = when(pod.protected, r#","busy":"yes""#);
    let deletion = when(
        pod.deleting,
        r#","deletionTimestamp":"2030-01-01T00:00:00Z","deletionGracePeriodSeconds":30"#,
    );
    let cost = match pod.cost {
        0 => String::new(),
        cost => {
            format!(r#","annotations":{{"controller.kubernetes.io/pod-deletion-cost":"{cost}"}}"#)
        }
    };
    let status = when(pod.failed, r#","status":{"phase":"Failed"}"#);
    format!(
        r#"{{"metadata":{{"namespace":"ns","name":"{name}","uid":"{uid}","resourceVersion":"{version}",
"labels":{{"app":"{app}"{busy}}},"ownerReferences":[{owner}]{deletion}{cost}}}{status}}}"#
    )
}

fn decode(request: &Request) -> Call {
    let path = request.uri().path();
    let name = path.rsplit('/').next().unwrap().to_owned();
    if request.method() == Method::GET {
        return match path.contains("/pods/") {
            true => Call::Get(name),
            false => Call::GetOwner,
        };
    }
    let body: Value = serde_json::from_slice(request.body()).unwrap();
    let number = |value: &Value| value.as_str().map(|text| text.parse().unwrap());
    let target = |preconditions: &Value| Target {
        name,
        uid: number(&preconditions["uid"]),
        version: number(&preconditions["resourceVersion"]),
    };
    let metadata = &body["metadata"];
    let controller = number(&metadata["ownerReferences"][0]["uid"]);
    match *request.method() {
        Method::POST => Call::Create(Pod {
            name: metadata["name"].as_str().unwrap().to_owned(),
            matching: metadata["labels"]["app"] == "web",
            controller,
            ..Pod::default()
        }),
        Method::PATCH => Call::SetController(target(metadata), controller),
        Method::DELETE => Call::Delete(target(&body["preconditions"])),
        _ => panic!("the model cannot serve {} {path}", request.method()),
    }
}

pub type Client = oneshot::Sender<Answer>;

/// The requests that have been sent since the schedule last looked.
#[derive(Default)]
pub struct Wire(pub Mutex<Vec<(Call, Client)>>);

impl Wire {
    pub async fn send(&self, call: Call) -> Answer {
        let (client, answer) = oneshot::channel();
        self.0.lock().push((call, client));
        answer.await.unwrap()
    }
}

impl Transport for Wire {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<String, ApiError>> {
        self.send(decode(&request)).map(Answer::encode).boxed()
    }
}
