//! The access log: a line for each request, written when its response ends.

use std::net::SocketAddr;
use std::time::SystemTime;

use http::{Request, Response};
use restraint::http::REPORT;
use serde_json::Value;
use tokio::time::Instant;

use super::json::json_line;
use super::output;
use crate::proxy::message::fields;
use crate::proxy::telemetry::Scope;
use crate::settings::AccessLog;

/// Characters of a caller's text that are logged.
const MAX_TEXT_LEN: usize = 1024;
/// As nginx logs a request whose client left before the response.
const CLIENT_LEFT: u16 = 499;

pub(crate) struct AccessEntry {
    format: AccessLog,
    started: Instant,
    fields: Vec<(&'static str, Value)>,
    status: u16,
    bytes: u64,
}

impl AccessEntry {
    /// The query is left out, since it often holds secrets.
    pub(crate) fn start<B>(format: AccessLog, client: SocketAddr, request: &Request<B>) -> Self {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let mut entry = Self {
            format,
            started: Instant::now(),
            fields: Vec::with_capacity(14),
            status: CLIENT_LEFT,
            bytes: 0,
        };
        entry.add("time", &time.to_string());
        entry.add("client", &client.to_string());
        entry.add("method", request.method().as_str());
        entry.add("host", fields::host(request).unwrap_or_default());
        entry.add("path", request.uri().path());
        entry.add("protocol", &format!("{:?}", request.version()));
        entry
    }

    pub(crate) fn add(&mut self, key: &'static str, text: &str) {
        let text: String = text.chars().take(MAX_TEXT_LEN).collect();
        self.fields.push((key, text.into()));
    }

    pub(crate) fn add_scope(&mut self, scope: &Scope) {
        if !scope.route().route.is_empty() {
            self.add("route", &scope.route().route);
        }
        if let Some(trace_id) = scope.trace_id() {
            self.add("trace_id", &trace_id);
        }
    }

    pub(crate) fn add_response<B>(&mut self, response: &Response<B>) {
        self.status = response.status().as_u16();
        if let Some(report) = response.headers().get(REPORT) {
            self.add("report", report.to_str().unwrap_or_default());
        }
    }

    /// Counts bytes of the response's body.
    pub(crate) fn add_bytes(&mut self, count: usize) {
        self.bytes += count as u64;
    }

    fn to_text(&self) -> String {
        let pairs: Vec<String> = self
            .fields
            .iter()
            .map(|(key, value)| match value.as_str() {
                Some(text) if needs_quotes(text) => format!("{key}={text:?}"),
                Some(text) => format!("{key}={text}"),
                None => format!("{key}={value}"),
            })
            .collect();
        pairs.join(" ") + "\n"
    }
}

fn needs_quotes(text: &str) -> bool {
    let is_special = |byte: u8| !byte.is_ascii_graphic() || b"\"\\=".contains(&byte);
    text.is_empty() || text.bytes().any(is_special)
}

impl Drop for AccessEntry {
    fn drop(&mut self) {
        let millis = self.started.elapsed().as_micros() as f64 / 1e3;
        self.fields.extend([
            ("status", self.status.into()),
            ("bytes", self.bytes.into()),
            ("duration_ms", millis.into()),
        ]);
        let line = match self.format {
            AccessLog::Json => json_line(&self.fields),
            AccessLog::Text | AccessLog::Off => self.to_text(),
        };
        output::ACCESS.send(line.into_bytes());
    }
}
