//! The access log: a line for each request, written when its response ends.

use std::net::SocketAddr;
use std::time::SystemTime;

use http::{Request, Response};
use restraint::http::REPORT;
use serde_json::Value;
use tokio::time::Instant;

use super::{headers, output};
use crate::settings::AccessLog;

/// Characters of a caller's text that are logged.
const LONGEST_TEXT: usize = 1024;
/// As nginx logs a request whose client left before the response.
const CLIENT_LEFT: u16 = 499;

pub(super) struct Entry {
    format: AccessLog,
    started: Instant,
    fields: Vec<(&'static str, Value)>,
    status: u16,
    pub(super) bytes: u64,
}

impl Entry {
    /// The query is left out, since it often holds secrets.
    pub(super) fn start<B>(format: AccessLog, client: SocketAddr, request: &Request<B>) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let mut entry = Self {
            format,
            started: Instant::now(),
            fields: Vec::with_capacity(12),
            status: CLIENT_LEFT,
            bytes: 0,
        };
        entry.note("time", &time.to_string());
        entry.note("client", &client.to_string());
        entry.note("method", request.method().as_str());
        entry.note("host", headers::host(request).unwrap_or_default());
        entry.note("path", request.uri().path());
        entry.note("protocol", &format!("{:?}", request.version()));
        entry
    }

    pub(super) fn note(&mut self, key: &'static str, text: &str) {
        let text: String = text.chars().take(LONGEST_TEXT).collect();
        self.fields.push((key, text.into()));
    }

    pub(super) fn answered<B>(&mut self, response: &Response<B>) {
        self.status = response.status().as_u16();
        if let Some(report) = response.headers().get(REPORT) {
            self.note("report", report.to_str().unwrap_or_default());
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let millis = self.started.elapsed().as_micros() as f64 / 1e3;
        self.fields.extend([
            ("status", self.status.into()),
            ("bytes", self.bytes.into()),
            ("duration_ms", millis.into()),
        ]);
        let is_json = self.format == AccessLog::Json;
        let is_plain = |text: &str| {
            let is_safe = |byte: u8| byte.is_ascii_graphic() && !b"\"\\=".contains(&byte);
            !text.is_empty() && text.bytes().all(is_safe)
        };
        let pairs = self.fields.iter().map(|(key, value)| match value.as_str() {
            _ if is_json => format!("\"{key}\":{value}"),
            Some(text) if is_plain(text) => format!("{key}={text}"),
            Some(text) => format!("{key}={text:?}"),
            None => format!("{key}={value}"),
        });
        let pairs: Vec<_> = pairs.collect();
        output::ACCESS.send(Vec::from(if is_json {
            format!("{{{}}}\n", pairs.join(","))
        } else {
            pairs.join(" ") + "\n"
        }));
    }
}
