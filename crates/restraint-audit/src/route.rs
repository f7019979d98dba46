//! The ways by which a write reaches the upstream.

/// A caller, then each protocol and program on the way. A final `s` means TLS.
///
/// curl never speaks to nginx or HAProxy alone, since what it resent then would not be our doing.
const ROUTES: &[&str] = &[
    "hyper h1",
    "hyper h2",
    "hyper h1s",
    "hyper h2s",
    "reqwest h1",
    "reqwest h2",
    "tonic h2",
    "tonic h2s",
    "hyper h1 nginx h1",
    "hyper h2s nginx h1",
    "reqwest h2 nginx h1s",
    "tonic h2 nginx h2",
    "hyper h1 haproxy h1",
    "hyper h2 haproxy h1",
    "hyper h2s haproxy h2",
    "reqwest h2 haproxy h1",
    "tonic h2 haproxy h2",
    "hyper h1 proxy h1",
    "hyper h1 proxy h2",
    "hyper h2 narrow-proxy h2",
    "hyper h2s proxy h1s",
    "reqwest h1 proxy h2s",
    "reqwest h2 proxy h1",
    "tonic h2 proxy h2",
    "curl h1 proxy h1",
    "curl h1 proxy h2",
    "curl h1s proxy h1s",
    "curl h2s proxy h2",
    "hyper h1 proxy h1 narrow-proxy h1",
    "hyper h2 proxy h2s proxy h2",
    "reqwest h1 proxy h2 proxy h1",
    "tonic h2s proxy h2 narrow-proxy h2",
    "curl h1 proxy h1 proxy h2",
    "hyper h1 proxy h1 nginx h1",
    "hyper h1 proxy h2 haproxy h1",
    "curl h1 proxy h2s haproxy h1",
    "hyper h2s nginx h1 proxy h2",
    "reqwest h2 haproxy h1 narrow-proxy h1",
    "tonic h2 haproxy h2 proxy h2",
    "curl h1 nginx h1 proxy h1",
];

#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) name: &'static str,
    pub(crate) client: Client,
    /// What the client speaks.
    pub(crate) wire: Wire,
    pub(crate) links: Vec<Link>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Client {
    Hyper,
    Reqwest,
    Tonic,
    Curl,
}

/// A program on the way, with what it hears and what it speaks.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) front: Wire,
    pub(crate) program: Program,
    pub(crate) back: Wire,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Program {
    /// A narrow one lacks room for all the callers, so that its own refusals are audited too.
    Proxy {
        narrow: bool,
    },
    Nginx,
    Haproxy,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wire {
    pub(crate) http2: bool,
    pub(crate) tls: bool,
}

impl Wire {
    fn named(name: &str) -> Self {
        Self {
            http2: name.starts_with("h2"),
            tls: name.ends_with('s'),
        }
    }

    pub(crate) fn url(self, port: u16) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{port}")
    }

    pub(crate) fn alpn(self) -> &'static str {
        if self.http2 { "h2" } else { "http/1.1" }
    }
}

impl Route {
    fn named(name: &'static str) -> Self {
        let words: Vec<_> = name.split(' ').collect();
        let link = |words: &[&str]| Link {
            front: Wire::named(words[0]),
            program: match words[1] {
                "proxy" => Program::Proxy { narrow: false },
                "narrow-proxy" => Program::Proxy { narrow: true },
                "nginx" => Program::Nginx,
                "haproxy" => Program::Haproxy,
                other => unreachable!("no program is called {other}"),
            },
            back: Wire::named(words[2]),
        };
        Self {
            name,
            client: match words[0] {
                "hyper" => Client::Hyper,
                "reqwest" => Client::Reqwest,
                "tonic" => Client::Tonic,
                "curl" => Client::Curl,
                other => unreachable!("no client is called {other}"),
            },
            wire: Wire::named(words[1]),
            links: words[1..].windows(3).step_by(2).map(link).collect(),
        }
    }

    /// Its share of the writes. curl's is small, because its processes cost far more.
    pub(crate) fn weight(&self) -> u64 {
        if matches!(self.client, Client::Curl) {
            1
        } else {
            5
        }
    }

    /// What the upstream hears.
    pub(crate) fn last_wire(&self) -> Wire {
        self.links.last().map_or(self.wire, |link| link.back)
    }
}

pub(crate) fn all() -> impl Iterator<Item = Route> {
    ROUTES.iter().copied().map(Route::named)
}
