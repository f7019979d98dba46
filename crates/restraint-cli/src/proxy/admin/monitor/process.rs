//! The problems of the proxy as a whole.

use tokio::time::Instant;

use super::problem::{Problem, Severity, counted};
use crate::proxy::admin::context::Admin;

pub(super) fn problems(admin: &Admin, now: Instant) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |severity, kind, title: &str, detail: &str| {
        problems.push(Problem::new(severity, kind, now, title, detail));
    };
    if admin.status.is_stopping() {
        let detail = "It was told to stop, and is finishing its requests.";
        add(
            Severity::Notice,
            "stopping",
            "The proxy is stopping",
            detail,
        );
    }
    if let Some(error) = admin.status.reloads().error {
        let detail = format!("The old settings are in force. {error}");
        add(
            Severity::Warning,
            "reload",
            "The last reload failed",
            &detail,
        );
    }
    match admin.runs.as_ref().and_then(|runs| runs.needing_person()) {
        Some(Ok(count @ 1..)) => {
            let title = format!("A person is needed for {}", counted(count, "durable run"));
            let detail = "Each is listed under Durable runs, with a command to copy.";
            add(Severity::Warning, "runs", &title, detail);
        }
        Some(Err(why)) => {
            let title = "The store of durable runs can't be read";
            add(Severity::Warning, "runs-store", title, &why);
        }
        Some(Ok(0)) | None => {}
    }
    problems
}
