use restraint_core::path::covers;

/// Each path stands for itself and for everything beneath it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Paths(Vec<String>);

impl Paths {
    pub(crate) fn new(paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut all = Self::default();
        all.extend(paths);
        all
    }

    pub(crate) fn extend(&mut self, paths: impl IntoIterator<Item: AsRef<str>>) {
        let rooted = |path: &str| {
            format!("/{}", path.trim_matches('/'))
                .trim_end_matches('/')
                .to_owned()
        };
        self.0
            .extend(paths.into_iter().map(|path| rooted(path.as_ref())));
    }

    /// Whether `path` is one of them, and not just beneath one.
    pub(crate) fn contains_exactly(&self, path: &str) -> bool {
        let path = if path == "/" { "" } else { path };
        self.0.iter().any(|root| root == path)
    }

    #[inline]
    pub(crate) fn contains(&self, path: &str) -> bool {
        // The byte after the slash rules out most roots, and every request is tried against some.
        let initial = |path: &str| path.as_bytes().get(1).copied();
        let may_cover = |root: &str| root.is_empty() || initial(root) == initial(path);
        (self.0.iter()).any(|root| may_cover(root) && covers(root, path))
    }
}
