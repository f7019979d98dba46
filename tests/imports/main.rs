//! Imports point one way, so that each file can be understood from those below it.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod graph;

use std::collections::BTreeSet;
use std::path::Path;

use graph::Graph;

struct Layout {
    /// Files and folders, the lowest first. One may use those in earlier rows, but not the others
    /// in its own. What is not listed is lower than all, except for the crate's root.
    order: &'static [&'static [&'static str]],
    /// Folders that hold one state machine, whose files may use each other.
    state_machines: &'static [&'static str],
}

const COMMAND: Layout = Layout {
    order: &[
        &["settings", "runs", "loops"],
        &[
            "check",
            "simulate",
            "proxy/args",
            "proxy/files",
            "proxy/http2",
            "proxy/io",
            "proxy/sync",
            "proxy/signals",
            "proxy/watch",
        ],
        &["proxy/listen", "proxy/message", "proxy/workers"],
        &["proxy/telemetry"],
        &["proxy/log", "proxy/loops"],
        &["proxy/upstream"],
        &["proxy/admin", "proxy/export"],
        &["proxy/routes"],
        &["proxy/downstream"],
        &["proxy/supervisor"],
        &["proxy"],
    ],
    state_machines: &[],
};

const LIBRARY: Layout = Layout {
    order: &[
        &["context"],
        &["telemetry"],
        &["engine"],
        &["layers"],
        &["http", "sql"],
        &["grpc", "fault"],
        &["server", "reqwest", "balance", "loops"],
    ],
    state_machines: &["context", "engine"],
};

#[test]
fn the_librarys_imports_point_one_way() {
    assert_follows("restraint/src/lib.rs", &LIBRARY);
}

#[test]
fn the_commands_imports_point_one_way() {
    assert_follows("restraint-cli/src/main.rs", &COMMAND);
}

#[test]
fn a_circle_or_an_upward_import_is_found_however_it_is_written() {
    let layout = Layout {
        order: &[&["low"], &["high"]],
        state_machines: &[],
    };
    let faults_with = |low: &'static str| {
        let graph = graph::build(&|name| match name {
            "" => {
                "mod high; mod low; pub use high::High as Renamed; pub use other::External;".into()
            }
            "high" => "use crate::low::Low; pub struct High(Low);".into(),
            _ => low.into(),
        });
        layout.faults(&graph)
    };
    for low in [
        "use crate::high::High;",
        "use super::{External, Renamed};",
        "use crate::high; fn f() { high::High::new(); }",
        "some_macro! { struct Low(crate::Renamed); }",
        "mod inline { use super::super::high::High; }",
    ] {
        let expected = [
            "low uses high, which is not below it",
            "high and low are in a circle",
        ];
        assert_eq!(faults_with(low), expected, "{low}");
    }
    for low in [
        "use crate::External;",
        "/// See [`crate::Renamed`].\n pub(crate) struct Low;",
        "#[cfg(test)] mod tests { use crate::high::High; }",
    ] {
        assert_eq!(faults_with(low), [""; 0], "{low}");
    }
}

#[track_caller]
fn assert_follows(root: &str, layout: &Layout) {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates");
    let graph = graph::of_crate(&crates.join(root));
    for part in layout.order.concat() {
        assert!(graph.contains_key(part), "{root} has no module {part}");
    }
    let faults = layout.faults(&graph);
    assert!(faults.is_empty(), "in {root}:\n{}", faults.join("\n"));
}

impl Layout {
    fn faults(&self, graph: &Graph) -> Vec<String> {
        let mut faults = Vec::new();
        let imports = || {
            graph
                .iter()
                .flat_map(|(file, used)| used.iter().map(move |used| (file, used)))
        };
        for (file, used) in imports() {
            if !self.is_in_order(file, used) {
                faults.push(format!("{file} uses {used}, which is not below it"));
            }
        }
        for (file, used) in imports() {
            let is_one_machine = self
                .state_machines
                .iter()
                .any(|folder| is_within(file, folder) && is_within(used, folder));
            // Two files that use each other are named once.
            let is_named = file < used || !graph[used].contains(file);
            if is_named && !is_one_machine && reaches(graph, used, file) {
                faults.push(format!("{file} and {used} are in a circle"));
            }
        }
        faults
    }

    fn is_in_order(&self, file: &str, used: &str) -> bool {
        match (self.place(file), self.place(used)) {
            _ if file.is_empty() => true,
            (_, None) => true,
            (None, Some(_)) => false,
            (Some((row, part)), Some((used_row, used_part))) => used_row < row || used_part == part,
        }
    }

    /// The row and the name of the first part that holds a file.
    fn place(&self, file: &str) -> Option<(usize, &'static str)> {
        self.order.iter().enumerate().find_map(|(row, parts)| {
            let part = parts.iter().find(|part| is_within(file, part))?;
            Some((row, *part))
        })
    }
}

fn is_within(file: &str, part: &str) -> bool {
    Path::new(file).starts_with(part)
}

fn reaches(graph: &Graph, from: &str, to: &str) -> bool {
    let mut seen = BTreeSet::new();
    let mut unvisited = vec![from];
    while let Some(file) = unvisited.pop() {
        if seen.insert(file) {
            unvisited.extend(graph[file].iter().map(String::as_str));
        }
    }
    seen.contains(to)
}
