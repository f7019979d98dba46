//! What the proxy holds for one request, from its headers to the end of its response.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::{Response, Version};

use super::state::ClientConnection;
use crate::proxy::log::AccessEntry;
use crate::proxy::loops::Pass;
use crate::proxy::message::correlation::Registration;
use crate::proxy::message::invitation::Invitation;
use crate::proxy::telemetry::{RequestRecord, Scope};

/// Dropping it ends the request, and writes its line of the access log.
pub(super) struct ActiveRequest {
    pub(super) client: Arc<ClientConnection>,
    pub(super) access_entry: Option<Box<AccessEntry>>,
    /// A request to the admin socket has none.
    pub(super) record: Option<RequestRecord>,
    /// Keeps the id of the attempt that was answered valid while its response streams.
    pub(super) registration: Option<Arc<Registration>>,
    /// Keeps a body that was never invited from failing while a refusal is still being relayed.
    pub(super) invitation: Option<Invitation>,
    /// Present for a request that asks a model to generate.
    pub(super) pass: Option<Box<Pass>>,
    is_inbound: bool,
}

impl ActiveRequest {
    pub(super) fn start(client: Arc<ClientConnection>, version: Version) -> Self {
        client
            .activity
            .record_request_start(version == Version::HTTP_2);
        Self {
            client,
            access_entry: None,
            record: None,
            registration: None,
            invitation: None,
            pass: None,
            is_inbound: false,
        }
    }

    /// Adds a field to the request's line of the access log, if that is on.
    pub(super) fn log(&mut self, key: &'static str, text: &str) {
        if let Some(entry) = &mut self.access_entry {
            entry.add(key, text);
        }
    }

    /// Returns the scope in which the request's call is to run.
    pub(super) fn keep_record(&mut self, record: RequestRecord) -> Option<Arc<Scope>> {
        let scope = self.record.insert(record).scope.clone()?;
        if let Some(entry) = &mut self.access_entry {
            entry.add_scope(&scope);
        }
        Some(scope)
    }

    /// Notes that the proxy answers for itself, because of an error of this RFC 9209 type.
    pub(super) fn add_own_error(&mut self, error_type: &str) {
        self.log("error", error_type);
        if let Some(record) = &mut self.record {
            record.add_own_error(error_type);
        }
    }

    pub(super) fn add_response<B>(&mut self, response: &Response<B>) {
        if let Some(entry) = &mut self.access_entry {
            entry.add_response(response);
        }
        if let Some(record) = &mut self.record {
            record.add_response(response);
        }
    }

    /// Keeps the outbound listeners open through a drain, until this request ends.
    pub(super) fn count_as_inbound(&mut self) {
        self.is_inbound = true;
        self.client.socket.inbound_requests.fetch_add(1, Relaxed);
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.client.activity.record_request_end();
        if self.is_inbound {
            self.client.socket.inbound_requests.fetch_sub(1, Relaxed);
        }
    }
}
