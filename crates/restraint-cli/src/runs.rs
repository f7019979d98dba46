//! `restraint runs`: shows and steers the durable runs in a store.

mod args;
mod render;

use std::io::{self, Write};
use std::process::ExitCode;

use restraint_durable::{Run, RunError, Store};
use serde_json::{Value, json};

pub(crate) use args::Args;
use args::Command;

use crate::complain;

/// The same answer, for a person and for a program.
struct Output {
    text: String,
    json: serde_json::Result<Value>,
}

pub(crate) fn run(args: &Args) -> ExitCode {
    let Some(location) = &args.store else {
        complain("say which store with --store PATH-OR-URL, or set RESTRAINT_STORE");
        return ExitCode::from(2);
    };
    let outcome = || -> Result<(), Box<dyn std::error::Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let output = runtime.block_on(async {
            let store = Store::open_existing(location).await?;
            carry_out(&store, args).await
        })?;
        let text = match args.json {
            true => format!("{:#}\n", output.json?),
            false => output.text,
        };
        match io::stdout().write_all(text.as_bytes()) {
            // Whoever closed the pipe has read enough.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    };
    match outcome() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain(error);
            ExitCode::FAILURE
        }
    }
}

async fn carry_out(store: &Store, args: &Args) -> Result<Output, RunError> {
    let operator = store.operator(args.operator());
    let changed = match &args.command {
        Command::List(list) => {
            let runs = store.list(list.filter()).await?;
            return Ok(Output {
                text: render::table(&runs, list.next_offset(runs.len())),
                json: serde_json::to_value(runs),
            });
        }
        Command::Show { id } => {
            let run = store.get(id).await?;
            let run = run.ok_or_else(|| RunError::NotFound(id.clone()))?;
            return Ok(about(&run, render::details));
        }
        Command::Prune { log: true, .. } => {
            let prunes = store.prunes().await?;
            return Ok(Output {
                text: render::events(&prunes, ""),
                json: serde_json::to_value(prunes),
            });
        }
        Command::Prune { older_than, .. } => {
            let pruned = operator.prune(*older_than).await?;
            return Ok(Output {
                text: format!(
                    "runs pruned: {pruned} (any that need a person or have an undelivered notice are kept)\n"
                ),
                json: Ok(json!({ "pruned": pruned })),
            });
        }
        Command::Extend { id, attempts, time } => {
            let (attempts, time) = (attempts.unwrap_or(0), time.unwrap_or_default());
            operator.extend(id, attempts, time).await?
        }
        Command::Resume { id } => operator.resume(id).await?,
        Command::Cancel { id } => operator.cancel(id).await?,
        Command::Resolve(resolve) => operator.resolve(&resolve.id, resolve.resolution()).await?,
    };
    Ok(about(&changed, render::change))
}

fn about(run: &Run, render: fn(&Run) -> String) -> Output {
    Output {
        text: render(run),
        json: serde_json::to_value(run),
    }
}
