//! `restraint runs`: shows and steers the durable runs in a store.

mod args;
pub(crate) mod json;
pub(crate) mod remedies;
mod render;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

pub(crate) use args::Args;
use args::{Command, List};
use restraint::BoxError;
use restraint_durable::{RunError, Store, Stored, Wait};
use serde::Serializer;
use serde::ser::SerializeSeq;
use serde_json::{Value, json};

use crate::terminal::{complain, plain};

pub(crate) fn run(args: &Args) -> ExitCode {
    let Some(location) = &args.store else {
        complain("say which store with --store PATH-OR-URL, or set RESTRAINT_STORE");
        return ExitCode::from(2);
    };
    let outcome = || -> Result<(), BoxError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut out = BufWriter::new(io::stdout().lock());
        runtime.block_on(async {
            let store = Store::open_existing(location).await?;
            carry_out(&store, args, &mut out).await
        })?;
        Ok(out.flush()?)
    };
    let kind = |error: &BoxError| error.downcast_ref().map(io::Error::kind);
    match outcome() {
        // Whoever closed the pipe has read enough.
        Err(error) if kind(&error) != Some(io::ErrorKind::BrokenPipe) => {
            complain(plain(error));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn carry_out(store: &Store, args: &Args, out: &mut impl Write) -> Result<(), BoxError> {
    let operator = store.operator(args.operator());
    // The same answer, for a person and for a program.
    let mut print = |text: String, json: Value| match args.json {
        true => writeln!(out, "{json:#}"),
        false => out.write_all(text.as_bytes()),
    };
    let changed = match &args.command {
        Command::List(list) if args.json => return list_records(store, list, out).await,
        Command::List(list) => return list_table(store, list, out).await,
        Command::Show { id } => {
            let stored = store.inspect(id).await?;
            let stored = stored.ok_or_else(|| RunError::NotFound(id.clone()))?;
            let record = json::record(store, &stored);
            return match &stored {
                Stored::Run(run) => Ok(print(render::details(run, store.wait_of(run)), record)?),
                Stored::Damaged(run) => {
                    print(render::damaged(run), record)?;
                    Err(format!("the record of run {id:?} is damaged").into())
                }
            };
        }
        Command::Prune { log: true, .. } => {
            let prunes = store.prunes().await?;
            return Ok(print(render::events(&prunes, ""), json!(prunes))?);
        }
        Command::Prune { older_than, .. } => {
            let pruned = operator.prune(*older_than).await?;
            let kept = "any that need a person or have an undelivered notice are kept";
            let text = format!("runs pruned: {pruned} ({kept})\n");
            return Ok(print(text, json!({ "pruned": pruned }))?);
        }
        Command::Extend { id, attempts, time } => {
            let (attempts, time) = (attempts.unwrap_or(0), time.unwrap_or_default());
            operator.extend(id, attempts, time).await?
        }
        Command::Resume { id } => operator.resume(id).await?,
        Command::Cancel { id } => operator.cancel(id).await?,
        Command::Resolve(resolve) => operator.resolve(&resolve.id, resolve.resolution()).await?,
        Command::SetAside { id } => operator.set_aside(id).await?,
    };
    let text = render::change(&changed);
    Ok(print(
        text,
        json::record(store, &Stored::Run(changed.into())),
    )?)
}

/// Only the line of each run is kept, since its record may be large.
async fn list_table(store: &Store, list: &List, out: &mut impl Write) -> Result<(), BoxError> {
    let (mut listing, mut rows) = (store.scan(list.filter()).await?, Vec::new());
    while let Some(stored) = listing.next().await? {
        rows.push(render::row(&stored, wait_of(store, &stored)));
    }
    let table = render::table(rows, list.next_offset(listing.selected()));
    Ok(out.write_all(table.as_bytes())?)
}

/// Each record is printed as it is read.
async fn list_records(store: &Store, list: &List, out: &mut impl Write) -> Result<(), BoxError> {
    let mut listing = store.scan(list.filter()).await?;
    let mut printer = serde_json::Serializer::pretty(&mut *out);
    let mut array = printer.serialize_seq(None).map_err(io::Error::from)?;
    while let Some(stored) = listing.next().await? {
        let record = json::record(store, &stored);
        array.serialize_element(&record).map_err(io::Error::from)?;
    }
    array.end().map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

fn wait_of(store: &Store, stored: &Stored) -> Option<Wait> {
    match stored {
        Stored::Run(run) => store.wait_of(run),
        Stored::Damaged(_) => None,
    }
}
