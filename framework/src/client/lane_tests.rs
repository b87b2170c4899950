//! A lane's timing and resend rules, over a transport that answers with a fixed status.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::join_all;
use hyper::body::Frame;

use super::{super::admission::SHARED_SLOTS, *};

const IN_FLIGHT: usize = SHARED_SLOTS + 1;
const SECOND: Duration = Duration::from_secs(1);
const PODS: &str = "/api/v1/pods";

/// Every reply has `Retry-After: 2`, and a body that takes `body_time` to arrive.
fn lane(status: u16, body_time: Duration, qps: f64) -> (Arc<Lane>, Arc<AtomicUsize>) {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    let transport = tower::service_fn(move |_| {
        count.fetch_add(1, SeqCst);
        let body = StreamBody::new(futures::stream::once(async move {
            sleep(body_time).await;
            Ok::<_, BoxError>(Frame::data(Bytes::new()))
        }));
        let reply = Response::builder().status(status).header(RETRY_AFTER, 2);
        std::future::ready(Ok(reply.body(body.boxed_unsync()).unwrap()))
    });
    let server = Arc::new(Server {
        transport: Transport::new(transport),
        cluster: None,
        warnings: Warnings::default(),
        host: "host".into(),
        user_agent: HeaderValue::from_static("test"),
        fence: Arc::new(Fence::new(false, 4 * SECOND, Duration::ZERO)),
        metrics: Metrics::new(&prometheus::Registry::new()).unwrap(),
    });
    let lane = Lane::new(server, Traffic::Work, Limiter::new(qps, 1), 10 * SECOND);
    (Arc::new(lane), sent)
}

async fn send(lane: &Arc<Lane>, method: &str, uri: &str) -> Result<u16, String> {
    let request = Request::builder().method(method).uri(uri);
    let reply = lane.clone().send(request.body(Body::empty()).unwrap());
    Ok(reply.await.map_err(|e| e.to_string())?.status().as_u16())
}

#[tokio::test(start_paused = true)]
async fn a_429_is_resent_a_bounded_number_of_times() {
    let ((lane, sent), start) = (lane(429, Duration::ZERO, 0.0), Instant::now());
    assert_eq!(send(&lane, "POST", PODS).await, Ok(429));
    assert_eq!(sent.load(SeqCst), 5);
    assert!(start.elapsed() >= 8 * SECOND);
    assert_eq!(
        lane.server.fence.close(),
        Instant::now() + 4 * SECOND,
        "the write may yet commit"
    );
}

#[tokio::test(start_paused = true)]
async fn a_408_or_5xx_is_not_resent_and_delays_the_handover_but_no_other_request() {
    for status in [408, 504] {
        let ((lane, sent), start) = (lane(status, Duration::ZERO, 0.0), Instant::now());
        let (answer, retry_at) = crate::client::with_own_share(send(&lane, "POST", PODS)).await;
        assert_eq!((answer, sent.load(SeqCst)), (Ok(status), 1));
        assert_eq!(retry_at, (status == 504).then_some(start + 2 * SECOND));
        assert_eq!(send(&lane, "GET", PODS).await, Ok(status));
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert_eq!(lane.server.fence.close(), start + 4 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waited_past_the_lease_is_not_sent() {
    for (status, qps) in [(201, 0.1), (429, 0.0)] {
        let (lane, sent) = lane(status, Duration::ZERO, qps);
        lane.server
            .fence
            .extend(Instant::now() + SECOND, Duration::ZERO);
        let _first = send(&lane, "POST", PODS).await;
        let error = send(&lane, "POST", PODS).await.unwrap_err();
        assert!(error.contains("not the leader"), "{error}");
        assert_eq!(sent.load(SeqCst), 1);
        assert_eq!(send(&lane, "GET", PODS).await, Ok(status));
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_the_body_but_not_the_limiter() {
    let (lane, _) = lane(200, 35 * SECOND, 0.01);
    let error = send(&lane, "POST", PODS).await.unwrap_err();
    assert!(
        error.contains("did not answer within 10s (--request-timeout)"),
        "{error}"
    );
    assert_eq!(send(&lane, "GET", PODS).await, Ok(200), "lists get longer");
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_a_streamed_body_too() {
    let ((lane, _), start) = (lane(200, 45 * SECOND, 0.0), Instant::now());
    let request = Request::get(PODS).extension(Streamed).body(Body::empty());
    let reply = lane.send(request.unwrap()).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
    let error = reply.collect().await.unwrap_err().to_string();
    assert!(error.contains("within 40s"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_are_bounded_and_watches_are_not_among_them() {
    let (lane, sent) = lane(200, 5 * SECOND, 0.0);
    let crowd = join_all((0..100).map(|_| send(&lane, "POST", PODS)));
    tokio::join!(crowd, async {
        sleep(SECOND).await;
        assert_eq!(sent.load(SeqCst), IN_FLIGHT);
        assert_eq!(send(&lane, "GET", "/api/v1/pods?watch=true").await, Ok(200));
        assert_eq!(sent.load(SeqCst), IN_FLIGHT + 1);
    });
    assert_eq!(sent.load(SeqCst), 101);
}
