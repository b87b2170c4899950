//! The proxy that the environment names, chosen as kubectl chooses it.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// The URL of the proxy for `server`, if there is one.
pub(super) fn from_environment(server: &Uri) -> Option<String> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let in_either_case = |name: &str| {
        let values = [variable(name), variable(&name.to_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost"
        || host
            .parse()
            .is_ok_and(|it: IpAddr| it.to_canonical().is_loopback())
    {
        return None;
    }
    let is_encrypted = server.scheme_str() == Some("https");
    let mut proxy = in_either_case(if is_encrypted {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    })?;
    if !proxy.contains("://") {
        proxy.insert_str(0, "http://");
    }
    // The matcher is asked only about the exceptions, since it would pass over a proxy of an unknown scheme.
    let exceptions = in_either_case("NO_PROXY").unwrap_or_default();
    let matcher = Matcher::builder()
        .all("http://proxy")
        .no(exceptions)
        .build();
    matcher.intercept(server).map(|_| proxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxy_follows_the_scheme_and_spares_loopback_and_the_exceptions() {
        let variable = |name: &str| match name {
            "https_proxy" => Some("secure:3128".to_owned()),
            "HTTP_PROXY" => Some("socks5://plain:1080".to_owned()),
            "NO_PROXY" => Some(".inside.test, 10.0.0.0/8".to_owned()),
            _ => None,
        };
        for (server, proxy) in [
            ("https://api.test", Some("http://secure:3128")),
            ("http://api.test", Some("socks5://plain:1080")),
            ("https://api.inside.test:6443", None),
            ("https://10.1.2.3", None),
            ("https://localhost:6443", None),
            ("https://127.0.0.2:6443", None),
            ("https://[::1]:6443", None),
        ] {
            assert_eq!(
                choose(&server.parse().unwrap(), variable).as_deref(),
                proxy,
                "{server}"
            );
        }
    }
}
