//! Writes a document to a database once, then waits for a search index to show it.
//!
//! ```sh
//! cargo run --example search_index
//! ```
//!
//! The index lags behind for one document and never gets the other. Writing again would mend
//! neither, so the run only polls. When the database has a document that the index lacks, the run
//! ends degraded and opens a repair task.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use restraint::{BoxError, Dependency};
use restraint_durable::{Call, Filter, Job, Resolution, RunError, Step, Store, Verify};
use tokio::time::Instant;

/// Stands in for a database and the index that follows it.
#[derive(Clone, Default)]
struct Catalogue(Arc<Mutex<HashMap<String, Vec<Instant>>>>);

impl Catalogue {
    fn writes(&self) -> MutexGuard<'_, HashMap<String, Vec<Instant>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn insert(self, title: String) -> Result<(), BoxError> {
        self.writes().entry(title).or_default().push(Instant::now());
        Ok(())
    }

    async fn contains(self, title: String) -> Result<bool, BoxError> {
        Ok(self.writes().contains_key(&title))
    }

    async fn search(self, title: String) -> Result<bool, BoxError> {
        let indexed = |writes: &Vec<Instant>| writes[0].elapsed() > Duration::from_millis(300);
        Ok(title != "lost" && self.writes().get(&title).is_some_and(indexed))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(directory.path().join("runs.db")).await?;
    let database = Dependency::builder("database").build()?;
    let index = Dependency::builder("index").build()?;
    let catalogue = Catalogue::default();

    let [writer, reader, searcher] = [(); 3].map(|()| catalogue.clone());
    let insert = move |call: Call<String>| writer.clone().insert(call.into_input());
    let search = move |call: Call<String>| searcher.clone().search(call.into_input());
    let contains = move |call: Call<String>| reader.clone().contains(call.into_input());
    let publish = Job::builder(&store, "publish")
        .step(Step::new("insert", &database, insert))
        .verify(
            Verify::new("searchable", &index, search)
                .every(Duration::from_millis(100))
                .within(Duration::from_secs(2))
                .authority(&database, contains),
        )
        .build()?;

    for title in ["slow", "lost"] {
        match publish.run(title, &title.to_owned()).await {
            Ok(()) => println!("run {title:?} succeeded: the document is searchable"),
            Err(ended @ RunError::Ended(_)) => println!("{ended}"),
            Err(error) => return Err(error.into()),
        }
        println!("  writes: {}", catalogue.writes()[title].len());
    }

    for run in store.list(Filter::default().needs_person()).await? {
        if let Some(task) = run.exit.and_then(|exit| exit.repair) {
            println!("repair task: {task}");
            let repairer = store.operator("reindexer");
            repairer.resolve(&run.id, Resolution::Handled).await?;
        }
    }
    Ok(())
}
