//! Writes a graph as a system file.

use std::collections::HashSet;
use std::fmt::Write;

use super::graph::{Graph, Node, Target};
use super::visits::Entry;
use crate::system::{MAX_COUNT, MAX_DURATION, MAX_ENTRIES};

/// The made-up rate of the commonest kind of request, if that comes to few enough calls.
const RATE: f64 = 10.0;
const MAX_CALLS_A_SECOND: f64 = 5000.0;

pub(super) fn write(graph: &Graph, traces: usize) -> String {
    let names = names(graph);
    let plural = if traces == 1 { "" } else { "s" };
    let mut out = format!(
        "# Made from {traces} trace{plural}. It runs as it is, but traces can't tell what is marked TODO.\n\
         # A latency is a service's own time, with the network time of its calls.\n\
         # POST, PATCH and sending a message are taken for writes.\n"
    );
    if graph.calls_left_out > 0 {
        let count = graph.calls_left_out;
        let _ = writeln!(
            out,
            "# Calls left out, as they call back too often: {count}."
        );
    }
    out += "duration = \"60s\"\nseed = 1\n";
    for (node, name) in graph.nodes.iter().zip(&names) {
        write_service(&mut out, node, name, &names);
    }
    write_loads(&mut out, graph, &names);
    let last = graph.nodes.iter().rposition(|node| node.edges.is_empty());
    let _ = write!(
        out,
        "\n# TODO: what should go wrong?\n# [[fault]]\n# service = {}\n\
         # from = \"10s\"\n# until = \"20s\"\n# stall = true\n",
        quoted(&names[last.unwrap_or(0)])
    );
    out
}

/// A different name for each node.
fn names(graph: &Graph) -> Vec<String> {
    let mut taken: HashSet<_> = graph.nodes.iter().map(|it| it.service.clone()).collect();
    let name = |node: &Node| {
        if node.copy == 0 {
            return node.service.clone();
        }
        let mut names = (node.copy + 1..).map(|number| format!("{}-{number}", node.service));
        let free = names.find(|name| taken.insert(name.clone()));
        free.unwrap_or_default()
    };
    graph.nodes.iter().map(name).collect()
}

fn write_service(out: &mut String, node: &Node, name: &str, names: &[String]) {
    out.push('\n');
    if node.copy > 0 {
        let service = &node.service;
        let _ = writeln!(out, "# {service} again, as called by what it calls itself.");
    }
    let _ = writeln!(
        out,
        "[service.{}]\nlatency = {}\n# workers = 64    # TODO: how many requests does it work on at once?",
        key(name),
        latency(&node.own_times)
    );
    let steps: Vec<_> = steps(node).map(|it| step(node, &it, names)).collect();
    match steps.as_slice() {
        [] => {}
        [only] => _ = writeln!(out, "calls = [{only}]"),
        _ => _ = writeln!(out, "calls = [\n    {},\n]", steps.join(",\n    ")),
    }
    let mut callees: Vec<_> = node.edges.keys().map(|(callee, _)| *callee).collect();
    callees.dedup();
    for callee in callees {
        let _ = writeln!(
            out,
            "# dependency.{} = {{ attempts = 3, attempt_timeout = \"1s\" }}    # TODO: your retries",
            key(&names[callee])
        );
    }
}

/// The calls in their usual order, with those that are made at once together.
fn steps(node: &Node) -> impl Iterator<Item = Vec<Target>> {
    let progress = |target: &Target| {
        let edge = &node.edges[target];
        edge.progress / edge.visits as f64
    };
    let mut targets: Vec<_> = node.edges.keys().copied().collect();
    targets.sort_by(|a, b| progress(a).total_cmp(&progress(b)));
    let mut steps: Vec<Vec<Target>> = Vec::new();
    for target in targets {
        match steps.last_mut() {
            Some(step) if step.iter().any(|it| node.calls_at_once(*it, target)) => {
                step.push(target);
            }
            _ => steps.push(vec![target]),
        }
    }
    steps.into_iter()
}

fn step(node: &Node, targets: &[Target], names: &[String]) -> String {
    let calls: Vec<_> = targets.iter().map(|it| call(node, *it, names)).collect();
    match targets {
        [only] if !node.calls_at_once(*only, *only) => calls.concat(),
        _ => format!("[{}]", calls.join(", ")),
    }
}

/// Its count and its share keep the mean number of calls for each request.
fn call(node: &Node, target: Target, names: &[String]) -> String {
    let (edge, (callee, is_write)) = (&node.edges[&target], target);
    let count = edge.calls.div_ceil(edge.visits).min(MAX_COUNT as usize);
    let share = edge.calls as f64 / (count * node.own_times.len()) as f64;
    let mut keys = String::new();
    if count > 1 {
        let _ = write!(keys, ", count = {count}");
    }
    if share < 1.0 {
        let _ = write!(keys, ", share = {}", three_digits(share));
    }
    if is_write {
        keys += ", write = true";
    }
    let name = quoted(&names[callee]);
    match keys.as_str() {
        "" => name,
        _ => format!("{{ service = {name}{keys} }}"),
    }
}

fn write_loads(out: &mut String, graph: &Graph, names: &[String]) {
    let mut loads = Vec::new();
    for (node, name) in graph.nodes.iter().zip(names) {
        loads.extend(node.entries.iter().map(|(key, count)| (name, *key, *count)));
    }
    loads.sort_by_key(|(_, (entry, _), count)| (*entry, std::cmp::Reverse(*count)));
    loads.truncate(MAX_ENTRIES);
    let most = loads.iter().map(|(_, _, count)| *count).max().unwrap_or(1);
    let visits: usize = graph.nodes.iter().map(|node| node.own_times.len()).sum();
    let scale = (RATE / most as f64).min(MAX_CALLS_A_SECOND / visits as f64);
    for (name, (entry, is_write), count) in loads {
        *out += match entry {
            Entry::Root => "\n",
            Entry::Message => "\n# Messages, which their senders do not wait for.\n",
            Entry::FollowUp => {
                "\n# Requests that follow from others, which do not wait for them.\n"
            }
            Entry::MissingParent => "\n# Requests whose callers are missing from the traces.\n",
        };
        let _ = writeln!(
            out,
            "[[load]]\nservice = {}\nrate = {}    # TODO: requests a second. Made up, from the {count} in the traces\n\
             # patience = \"3s\"    # TODO: when does a user give up?",
            quoted(name),
            three_digits(count as f64 * scale)
        );
        if is_write {
            *out += "write = true\n";
        }
    }
}

fn latency(times: &[f64]) -> String {
    let mut times = times.to_vec();
    times.sort_by(f64::total_cmp);
    let [median, p99] = [0.5, 0.99].map(|rank| {
        let micros = times[(rank * times.len() as f64).ceil() as usize - 1];
        micros.clamp(1.0, MAX_DURATION.as_micros() as f64 / 2.0)
    });
    let time = |micros: f64| format!("\"{}ms\"", three_digits(micros.round() / 1e3));
    match (time(median), time(p99)) {
        (median, p99) if median == p99 => median,
        (median, p99) => format!("{{ median = {median}, p99 = {p99} }}"),
    }
}

fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.chars().all(is_bare) {
        name.to_owned()
    } else {
        quoted(name)
    }
}

/// Names have no control characters, so these are all that TOML needs escaped.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
}
