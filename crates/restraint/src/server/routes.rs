//! Settings for some of a server's routes, found by axum's patterns.

use http::request::Parts;
use restraint_core::path::climbs;

/// A value for each pattern.
#[derive(Clone, Debug)]
pub(super) struct Routes<T> {
    /// Patterns with a wildcard, and then those without. One router would refuse `/a/{*rest}` beside
    /// `/a/{id}`. Each value comes with the count of its pattern's literal segments.
    routers: [Option<matchit::Router<(usize, T)>>; 2],
}

impl<T> Default for Routes<T> {
    fn default() -> Self {
        Self {
            routers: [None, None],
        }
    }
}

impl<T: Copy> Routes<T> {
    /// Replaces any value that the pattern had. An error completes "the pattern ...".
    pub(super) fn insert(&mut self, pattern: &str, value: T) -> Result<(), String> {
        if !pattern.starts_with('/') {
            return Err("must start with `/`".into());
        }
        let segments = || pattern.split('/');
        if segments().any(|segment| segment.starts_with([':', '*'])) {
            return Err("must write a segment as `{name}`, and the rest as `{*name}`".into());
        }
        let literals = segments().filter(|segment| !segment.contains('{')).count();
        let router = self.routers[usize::from(!pattern.contains("{*"))].get_or_insert_default();
        router.remove(pattern);
        let inserted = router.insert(pattern, (literals, value));
        inserted.map_err(|error| format!("is not valid: {error}"))
    }

    /// The value of the most exact pattern that fits one of the request's [`paths`].
    #[inline]
    pub(super) fn find(&self, head: &Parts) -> Option<T> {
        match self.routers {
            [None, None] => None,
            _ => self.search(head),
        }
    }

    #[inline(never)]
    fn search(&self, head: &Parts) -> Option<T> {
        let found = self.routers.iter().flatten().flat_map(|router| {
            let paths = paths(head).filter(|path| !climbs(path));
            paths.filter_map(|path| router.at(path).ok())
        });
        let best = found.max_by_key(|found| found.value.0)?;
        Some(best.value.1)
    }
}

/// The whole pattern that axum has matched, if any, and then the path. Inside a nested router the
/// path has lost its prefix, and only the pattern still has it.
#[inline]
pub(super) fn paths(head: &Parts) -> impl Iterator<Item = &str> + Clone {
    #[cfg(feature = "axum")]
    let matched = (head.extensions.get()).map(axum::extract::MatchedPath::as_str);
    #[cfg(not(feature = "axum"))]
    let matched = None;
    matched.into_iter().chain([head.uri.path()])
}
