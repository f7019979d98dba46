//! The callers, which are h2load's.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use restraint::BoxError;
use tokio::process::Command;

use super::case::Case;
use super::upstream::{LARGE_BODY_SIZE, response_body};
use crate::child::output;

/// The callers that share an HTTP/2 connection.
const STREAMS: u32 = 8;
/// A large body takes about as long as this many small ones.
const LARGE_BODY_WEIGHT: u32 = 25;

/// What one turn sends.
pub(super) struct Load {
    case: Case,
    connections: u32,
    streams: u32,
    pub(super) requests: u64,
    upload: PathBuf,
}

impl Load {
    pub(super) fn new(
        case: Case,
        callers: u32,
        each: u32,
        folder: &Path,
    ) -> Result<Self, BoxError> {
        let streams = if case.has_http2_callers() { STREAMS } else { 1 };
        let weight = if case.has_large_bodies() {
            LARGE_BODY_WEIGHT
        } else {
            1
        };
        let upload = folder.join("upload");
        std::fs::write(&upload, vec![b'7'; LARGE_BODY_SIZE])?;
        Ok(Self {
            case,
            connections: callers.div_ceil(streams),
            streams: streams.min(callers),
            requests: u64::from(callers) * u64::from(each.div_ceil(weight)),
            upload,
        })
    }

    /// Fails unless every response is a success, with a body as long as the upstream's.
    pub(super) async fn send(&self, to: SocketAddr) -> Result<(), BoxError> {
        let mut h2load = Command::new("h2load");
        h2load.args([
            format!("--requests={}", self.requests),
            format!("--clients={}", self.connections),
            format!("--max-concurrent-streams={}", self.streams),
        ]);
        h2load.args([
            "--header=:authority: stock",
            "--connection-inactivity-timeout=60",
            "--tls13-ciphers=TLS_AES_128_GCM_SHA256",
        ]);
        if !self.case.has_http2_callers() {
            h2load.arg("--h1");
        }
        if self.case == Case::Upload {
            h2load.arg("--data").arg(&self.upload);
        }
        let secure = if self.case == Case::Tls { "s" } else { "" };
        let report = output(h2load.arg(format!("http{secure}://{to}/items/7"))).await?;

        let bytes = self.requests * response_body(self.case).len() as u64;
        let successes = format!("status codes: {} 2xx", self.requests);
        if !report.contains(&successes) || !report.contains(&format!("({bytes}) data")) {
            return Err(format!("some requests failed:\n{report}").into());
        }
        Ok(())
    }
}
