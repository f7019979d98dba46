//! `watch = true`: notices when the settings, or a file that they name, have changed.

use std::time::Duration;

use crate::settings::Sources;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Waits until the files differ from `loaded`, and read the same twice running. So a file that is
/// being written is not loaded in part, and a certificate is not loaded without its new key.
pub(super) async fn changed(loaded: &Sources) {
    let mut seen = loaded.clone();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let files = loaded.clone();
        let Ok(now) = tokio::task::spawn_blocking(move || files.read_again()).await else {
            continue;
        };
        if now != *loaded && now == seen {
            return;
        }
        seen = now;
    }
}
