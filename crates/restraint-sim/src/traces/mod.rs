//! From traces to a system file.
//!
//! Each format is read into `span`s. A trace's spans become `visits` to services, those of all
//! traces add up to a `graph`, and that is written out as a `file`.

mod file;
mod formats;
mod graph;
mod peer;
mod span;
mod visits;

use std::collections::BTreeMap;

use graph::Graph;
use span::Span;

/// The most spans in all files together.
const MAX_SPANS: usize = 1_000_000;

/// The spans of any number of files. A trace may be spread over several.
#[derive(Debug, Default)]
pub struct Traces {
    by_id: BTreeMap<String, Vec<Span>>,
    spans: usize,
}

impl Traces {
    /// Adds the spans of a file in OTLP JSON, Jaeger JSON or Zipkin v2 JSON. It may hold several
    /// documents, one after another.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let before = self.spans;
        formats::read(text, &mut |mut span| {
            self.spans += 1;
            if self.spans <= MAX_SPANS {
                let trace = std::mem::take(&mut span.trace);
                self.by_id.entry(trace).or_default().push(span);
            }
        })?;
        if self.spans > MAX_SPANS {
            Err(format!(
                "takes the spans past {MAX_SPANS}; export fewer traces"
            ))
        } else if self.spans == before {
            Err("has no spans; it should be OTLP JSON, Jaeger JSON or Zipkin v2 JSON".to_owned())
        } else {
            Ok(())
        }
    }

    /// A system file that runs as it is.
    pub fn into_system_file(self) -> Result<String, String> {
        let (mut graph, traces) = (Graph::default(), self.by_id.len());
        for spans in self.by_id.into_values() {
            graph.add(&visits::of_trace(spans))?;
        }
        Ok(file::write(&graph, traces))
    }
}
