//! What kind of API call a request is, read from its method and URL.

use std::{fmt, time::Duration};

use http::{Uri, header::UPGRADE, request::Parts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Get,
    List,
    Watch,
    /// A followed log or an upgraded connection.
    Stream,
    Write,
}

impl Kind {
    /// Whether the reply's body has no end to wait for.
    pub fn is_endless(self) -> bool {
        matches!(self, Self::Watch | Self::Stream)
    }
}

#[derive(Debug)]
pub(super) struct Call<'a> {
    pub kind: Kind,
    method: &'a str,
    resource: &'a str,
    subresource: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn is_eviction(&self) -> bool {
        self.subresource == Some("eviction")
    }

    pub fn of(head: &'a Parts) -> Self {
        let mut segments = head.uri.path().split('/').skip(1);
        let version_segments = match segments.next() {
            Some("api") => 1,
            Some("apis") => 2,
            _ => usize::MAX,
        };
        let mut path = segments.skip(version_segments);
        if path.clone().next() == Some("namespaces") && path.clone().count() > 2 {
            path.nth(1);
        }
        let resource = path.next();
        let name = path.next();
        let subresource = path.next();

        let query = head.uri.query().unwrap_or_default();
        let has = |wanted| query.split('&').any(|pair| pair == wanted);
        let kind = if !head.method.is_safe() {
            Kind::Write
        } else if has("watch=true") || has("watch=1") {
            Kind::Watch
        } else if has("follow=true") || head.headers.contains_key(UPGRADE) {
            Kind::Stream
        } else if resource.is_some() && name.is_none() {
            Kind::List
        } else {
            Kind::Get
        };
        Self {
            kind,
            method: head.method.as_str(),
            resource: resource.unwrap_or("discovery"),
            subresource,
        }
    }
}

/// A span name such as `POST pods`, free of object names.
impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.resource)?;
        if let Some(subresource) = self.subresource {
            write!(f, "/{subresource}")?;
        }
        Ok(())
    }
}

/// Ours goes first, since the server reads only the first `timeout`.
pub(super) fn with_server_timeout(uri: &Uri, timeout: Duration) -> Result<Uri, http::Error> {
    let path = uri.path();
    let millis = timeout.as_millis().max(1);
    let query = uri.query().unwrap_or_default().trim_start_matches('&');
    let and = if query.is_empty() { "" } else { "&" };
    Ok(format!("{path}?timeout={millis}ms{and}{query}").try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_apart_by_method_and_url() {
        #[rustfmt::skip]
        let cases = [
            ("GET", "/api/v1/pods?limit=500", Kind::List, "GET pods"),
            ("GET", "/api/v1/namespaces", Kind::List, "GET namespaces"),
            ("GET", "/api/v1/namespaces/a", Kind::Get, "GET namespaces"),
            ("GET", "/api/v1/namespaces/a/pods?labelSelector=watch%3Dtrue", Kind::List, "GET pods"),
            ("GET", "/api/v1/namespaces/a/pods?&watch=true", Kind::Watch, "GET pods"),
            ("GET", "/api/v1/namespaces/a/pods/watch", Kind::Get, "GET pods"),
            ("GET", "/version", Kind::Get, "GET discovery"),
            ("PUT", "/apis/g/v1/namespaces/a/sets/b/status?watch=true", Kind::Write, "PUT sets/status"),
        ];
        for (method, uri, kind, name) in cases {
            let request = http::Request::builder().method(method).uri(uri);
            let (head, ()) = request.body(()).unwrap().into_parts();
            let call = Call::of(&head);
            assert_eq!((call.kind, &*call.to_string()), (kind, name), "{uri}");
        }
    }

    #[test]
    fn the_server_timeout_precedes_the_callers_query() {
        let timed = |uri| with_server_timeout(&Uri::from_static(uri), Duration::from_secs(4));
        assert_eq!(timed("/a?").unwrap(), "/a?timeout=4000ms");
        assert_eq!(timed("/a?&b=c").unwrap(), "/a?timeout=4000ms&b=c");
    }
}
