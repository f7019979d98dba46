//! Runs as JSON, for the command and for the proxy's admin socket.

use restraint_durable::{DamagedRun, Run, Store, Stored, Wait};
use serde_json::{Value, json};

pub(super) const DAMAGE_ADVICE: &str = "find out what the run did, then `restraint runs set-aside`";

/// The whole record, and why it waits.
pub(super) fn record(store: &Store, stored: &Stored) -> Value {
    match stored {
        Stored::Run(run) => {
            let mut record = json!(run);
            record["waiting"] = waiting(store.wait_of(run));
            record
        }
        Stored::Damaged(run) => {
            let mut remains = damaged(run);
            remains["damaged"]["record"] = json!(run.record);
            remains
        }
    }
}

/// Inputs and results are left out, since they may be large or private.
pub(crate) fn summary(store: &Store, stored: &Stored) -> Value {
    match stored {
        Stored::Run(run) => json!({
            "id": run.id,
            "job": run.job,
            "status": run.status,
            "needs_person": run.needs_person,
            "attempts": run.attempts(),
            "updated": run.updated,
            "exit": exit(run),
            "waiting": waiting(store.wait_of(run)),
        }),
        Stored::Damaged(run) => {
            let mut remains = damaged(run);
            // The parser may quote the record.
            remains["damaged"]["problem"] = Value::Null;
            remains
        }
    }
}

fn exit(run: &Run) -> Option<Value> {
    run.exit.as_ref().map(|exit| {
        json!({
            "reason": exit.reason,
            "step": exit.step,
            "advice": exit.advice,
            "advice_text": exit.advice.explain(),
        })
    })
}

fn waiting(wait: Option<Wait>) -> Value {
    wait.map_or(Value::Null, |wait| {
        let mut waiting = json!(wait);
        waiting["text"] = wait.to_string().into();
        waiting
    })
}

fn damaged(run: &DamagedRun) -> Value {
    json!({
        "id": run.id,
        "job": run.job,
        "status": "damaged",
        "needs_person": true,
        "attempts": null,
        "updated": run.updated,
        "exit": null,
        "waiting": null,
        "damaged": { "problem": run.problem, "advice_text": DAMAGE_ADVICE },
    })
}
