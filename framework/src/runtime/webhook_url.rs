//! The URL at which the API server reaches a process outside the cluster.

use std::net::IpAddr;

use http::Uri;

pub(super) struct WebhookUrl {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
}

impl WebhookUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = text.parse::<Uri>().ok().and_then(|uri| {
            let authority = uri.authority()?;
            let port = if authority.as_str() == authority.host() {
                443
            } else {
                authority.port_u16()?
            };
            let is_bare = uri.scheme_str() == Some("https")
                && uri.path_and_query()? == "/"
                && !authority.as_str().contains('@');
            (is_bare && !authority.host().is_empty()).then(|| Self {
                host: authority.host().into(),
                port,
            })
        });
        parsed.ok_or_else(|| {
            "the webhook URL must be https://HOST or https://HOST:PORT, with nothing after it"
                .into()
        })
    }

    /// As a certificate names it.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Where to listen if no address is given. Only a URL for loopback is known to lead to one interface.
    pub fn bind_address(&self) -> String {
        let is_loopback = self.host == "localhost"
            || self
                .host()
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
        format!(
            "{}:{}",
            if is_loopback { &self.host } else { "" },
            self.port
        )
    }

    /// A port of 0 stands for the one that has been `bound`.
    pub fn with_port(&self, bound: u16) -> String {
        format!(
            "https://{}:{}",
            self.host,
            if self.port == 0 { bound } else { self.port }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_https_url_is_taken() {
        for (text, bind, url) in [
            ("https://127.0.0.1:0", "127.0.0.1:0", "https://127.0.0.1:7"),
            ("https://[::1]:9443/", "[::1]:9443", "https://[::1]:9443"),
            (
                "https://laptop.example.com",
                ":443",
                "https://laptop.example.com:443",
            ),
        ] {
            let parsed = WebhookUrl::parse(text).unwrap();
            assert_eq!(
                (&*parsed.bind_address(), &*parsed.with_port(7)),
                (bind, url)
            );
        }
        for bad in [
            "",
            "laptop:9443",
            "http://a",
            "https://a/hooks",
            "https://a?b",
            "https://me@a",
            "https://a:65536",
            "https://:1",
        ] {
            assert!(WebhookUrl::parse(bad).is_err(), "{bad}");
        }
    }
}
