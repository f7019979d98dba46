//! The files that settings were read from, so that a change to any of them can be noticed.
//!
//! Contents are compared, and not dates or inodes. So it does not matter how a file is replaced:
//! in place, by a rename, or by swapping a link above it, as Kubernetes does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use super::document::Problem;
use super::text;

thread_local! {
    static RECORDING: RefCell<Option<Sources>> = const { RefCell::new(None) };
}

/// A hash of each file's text, or none if it could not be read.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Sources(BTreeMap<PathBuf, Option<u64>>);

impl Sources {
    /// Notes each file that `load` reads, as it reads it, even if it then fails.
    pub(crate) fn record<T>(load: impl FnOnce() -> T) -> (T, Self) {
        RECORDING.set(Some(Self::default()));
        let loaded = load();
        (loaded, RECORDING.take().unwrap_or_default())
    }

    /// The same files, as they are now.
    pub(crate) fn read_again(&self) -> Self {
        let ((), now) = Self::record(|| self.0.keys().for_each(|path| drop(read_text(path))));
        now
    }
}

/// Reads the settings, or a file that they name.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let text = text::read(path);
    RECORDING.with_borrow_mut(|recording| {
        if let Some(Sources(files)) = recording {
            files.insert(path.to_owned(), text.as_deref().ok().map(hash));
        }
    });
    text
}

/// Reads a settings file or a system file, or says why it can't.
pub(super) fn read_document(path: &Path) -> Result<String, Problem> {
    read_text(path).map_err(|error| Problem {
        file: path.display().to_string(),
        line: None,
        message: format!("can't be read: {error}"),
    })
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
