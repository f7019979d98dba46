//! Finding a request's route without trying every one.

use std::borrow::Cow;
use std::collections::HashMap;

use http::Method;

use super::matcher::{Matcher, host_name};

/// Routes, filed by the labels of their host and then the segments of their path.
///
/// It only narrows the search. Whether a route matches is still its [`Matcher`]'s to say.
pub(crate) struct RouteIndex {
    matchers: Vec<Matcher>,
    by_host: Trie<Trie<Vec<usize>>>,
}

#[derive(Default)]
struct Trie<T> {
    value: T,
    children: HashMap<Box<str>, Self>,
}

impl RouteIndex {
    pub(crate) fn new(matchers: impl IntoIterator<Item = Matcher>) -> Self {
        let matchers: Vec<_> = matchers.into_iter().collect();
        let mut by_host = Trie::<Trie<Vec<usize>>>::default();
        for (position, matcher) in matchers.iter().enumerate() {
            let host = matcher.host.as_deref();
            let domain = host.map(|host| host.strip_prefix("*.").unwrap_or(host));
            let by_path = by_host.entry(domain.into_iter().flat_map(|it| it.rsplit('.')));
            let root = matcher.path.as_deref().map(|it| it.trim_end_matches('/'));
            let root = root.filter(|root| !root.is_empty());
            let segments = root.into_iter().flat_map(|root| root.split('/'));
            by_path.entry(segments).push(position);
        }
        Self { matchers, by_host }
    }

    /// The position of the first route that matches.
    pub(crate) fn find(&self, method: &Method, host: &str, path: &str) -> Option<usize> {
        // The usual listener has one route, which leaves nothing to narrow.
        if let [only] = &self.matchers[..] {
            return only.matches(method, host, path).then_some(0);
        }
        let mut name = Cow::Borrowed(host_name(host));
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            name.to_mut().make_ascii_lowercase();
        }
        let matches = |position: &usize| self.matchers[*position].matches(method, host, path);
        (self.by_host.along(name.rsplit('.')))
            .flat_map(|by_path| by_path.along(path.split('/')))
            .filter_map(|positions| positions.iter().copied().find(matches))
            .min()
    }
}

impl<T: Default> Trie<T> {
    fn entry<'a>(&mut self, keys: impl Iterator<Item = &'a str>) -> &mut T {
        let node = keys.fold(self, |node, key| {
            node.children.entry(key.into()).or_default()
        });
        &mut node.value
    }

    /// The values on the way from the root, as far as the keys lead.
    fn along<'a>(&self, mut keys: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &T> {
        let nodes = std::iter::successors(Some(self), move |node| {
            // Most ways end in a leaf, where the next key need not be found.
            if node.children.is_empty() {
                return None;
            }
            node.children.get(keys.next()?)
        });
        nodes.map(|node| &node.value)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const ROUTE_HOSTS: &str = "a.example b.a.example *.example *.a.example Example. [::1] 10.0.0.1";
    const ROUTE_PATHS: &str = "/ // /a /a/ /a/b /ab /a//b /a/.. /%61";
    const HOSTS: &str = " a.example A.Example.:80 b.a.example c.b.a.example example .example \
                         ..example ba.example [::1] [::1]:80 10.0.0.1:80";
    const PATHS: &str = " * / // /a /a/ /a/b /a/b/c /ab /a//b /a/.. /a/../ab /a/b/..%2f /%61 /A a";

    fn pick(words: &'static str, rng: &mut SmallRng) -> &'static str {
        words.split(' ').collect::<Vec<_>>().choose(rng).unwrap()
    }

    #[test]
    fn it_finds_the_route_that_trying_each_in_order_would() {
        let rng = &mut SmallRng::seed_from_u64(1);
        let mut positions_found = std::collections::HashSet::new();
        for _ in 0..300 {
            let mut random_matcher = |_| {
                let mut maybe = |words| rng.random_bool(0.8).then(|| pick(words, rng).to_owned());
                let mut matcher = Matcher::default();
                (matcher.host, matcher.path) = (maybe(ROUTE_HOSTS), maybe(ROUTE_PATHS));
                matcher.methods.extend(maybe("GET POST"));
                matcher.normalize().unwrap();
                matcher
            };
            let matchers: Vec<_> = (0..8).map(&mut random_matcher).collect();
            let index = RouteIndex::new(matchers.clone());
            for host in HOSTS.split(' ') {
                for path in PATHS.split(' ') {
                    let first =
                        (matchers.iter()).position(|it| it.matches(&Method::GET, host, path));
                    let found = index.find(&Method::GET, host, path);
                    assert_eq!(found, first, "{host} {path} in {matchers:?}");
                    positions_found.insert(found);
                }
            }
        }
        assert_eq!(positions_found.len(), 9);
    }
}
