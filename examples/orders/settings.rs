//! Settings from a file, laid over those in the code.

use std::path::{Path, PathBuf};

use restraint::policy::Overlay;
use restraint::{BoxError, Dependency, ServerLayer};
use serde::Deserialize;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    server: Overlay,
    db: Overlay,
    bank: Overlay,
}

/// A clone of each layer is all that it takes to reload it.
pub(crate) struct Layers {
    pub(crate) server: ServerLayer,
    pub(crate) db: Dependency,
    pub(crate) bank: Dependency,
}

impl Layers {
    /// Applies the file now, and again on each `SIGHUP`.
    pub(crate) fn follow(self, path: PathBuf) -> Result<(), BoxError> {
        self.load(&path)?;
        let mut hangups = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                match self.load(&path) {
                    Ok(()) => tracing::info!("the settings were reloaded"),
                    Err(error) => tracing::error!(%error, "not all settings were reloaded"),
                }
            }
        });
        Ok(())
    }

    fn load(&self, path: &Path) -> Result<(), BoxError> {
        let file: File = toml::from_str(&std::fs::read_to_string(path)?)?;
        self.server.reload(file.server)?;
        self.db.reload(file.db)?;
        Ok(self.bank.reload(file.bank)?)
    }
}
