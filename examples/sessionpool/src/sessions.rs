//! Asking a Pod how many sessions it holds.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use http_body_util::{BodyExt, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use workload_sdk::BoxError;

/// For one whole call, from connecting to the reply's last byte.
pub const PATIENCE: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64;

/// Calls the Pod's own address and no other: this client resolves no name, uses no proxy and
/// follows no redirect. A Pod with no address has never served, so it holds no sessions.
pub async fn ask(ip: Option<IpAddr>, port: u16, method: &str, path: &str) -> Result<u64, BoxError> {
    let Some(ip) = ip else { return Ok(0) };
    let url = format!("http://{}{path}", SocketAddr::new(ip, port));
    let request = hyper::Request::builder().method(method).uri(url);
    let call = async {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let reply = client.request(request.body(String::new())?).await?;
        if !reply.status().is_success() {
            return Err(format!("{path} answered {}", reply.status()).into());
        }
        let body = Limited::new(reply, MAX_REPLY_BYTES).collect().await?;
        let count = serde_json::from_slice(&body.to_bytes());
        count.map_err(|_| format!("{path} did not answer with a whole number").into())
    };
    let answer = tokio::time::timeout(PATIENCE, call).await;
    answer.map_err(|_| format!("{path} did not answer within {PATIENCE:?}"))?
}
