//! What the visits of all traces add up to. Times are in microseconds.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::visits::{Entry, Origin, Visit};
use crate::system::MAX_SERVICES;

/// The most nodes that one service may have. A call that needs another is left out.
const MAX_COPIES: usize = 4;
/// Only the order of this many of a visit's calls is studied.
const CALLS_COMPARED: usize = 200;

/// It has no circle: a service that is called back has a further node for those calls.
#[derive(Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    by_service: HashMap<String, Vec<usize>>,
    /// Which node a node's calls to a service go to.
    targets: HashMap<(usize, String), Option<usize>>,
    pub(super) calls_left_out: usize,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) service: String,
    /// From 0, among the nodes of its service.
    pub(super) copy: usize,
    /// For each visit, the time in which it waited for no call.
    pub(super) own_times: Vec<f64>,
    /// The visits with no caller, by their reason and whether they were writes.
    pub(super) entries: BTreeMap<(Entry, bool), usize>,
    pub(super) edges: BTreeMap<Target, Edge>,
    /// For two targets, the lower first: the visits that called both at once, less those that
    /// called them in turn.
    overlaps: HashMap<(Target, Target), i64>,
}

/// A node, and whether the calls to it are writes.
pub(super) type Target = (usize, bool);

#[derive(Default)]
pub(super) struct Edge {
    pub(super) calls: usize,
    /// Those that made any.
    pub(super) visits: usize,
    /// Over those visits, the sum of how far through each its first call began, from 0 to 1.
    pub(super) progress: f64,
}

impl Graph {
    pub(super) fn add(&mut self, visits: &[Visit]) -> Result<(), String> {
        let mut nodes: Vec<Option<usize>> = Vec::new();
        let mut calls = vec![Vec::new(); visits.len()];
        for visit in visits {
            let node = match &visit.origin {
                Origin::Entry(entry) => {
                    let node = self.node(&visit.service, 0)?;
                    let entries = &mut self.nodes[node].entries;
                    *entries.entry((*entry, visit.is_write)).or_default() += 1;
                    Some(node)
                }
                Origin::Call(caller, wait) => {
                    let target = match nodes[*caller] {
                        Some(from) => self.link(from, visit)?,
                        None => None,
                    };
                    calls[*caller].extend(target.map(|target| (target, wait.clone())));
                    target.map(|(node, _)| node)
                }
            };
            self.calls_left_out += usize::from(node.is_none());
            nodes.push(node);
        }
        for ((visit, node), calls) in visits.iter().zip(nodes).zip(calls) {
            if let Some(node) = node {
                self.nodes[node].record(&visit.time, calls);
            }
        }
        Ok(())
    }

    fn node(&mut self, service: &str, copy: usize) -> Result<usize, String> {
        let copies = self.by_service.entry(service.to_owned()).or_default();
        if copies.len() == copy {
            if self.nodes.len() == MAX_SERVICES {
                return Err(format!(
                    "the traces have over {MAX_SERVICES} services; export those of fewer"
                ));
            }
            copies.push(self.nodes.len());
            self.nodes.push(Node {
                service: service.to_owned(),
                copy,
                ..Node::default()
            });
        }
        Ok(copies[copy])
    }

    /// Joins `from` to the first node of the visited service that does not lead back to it.
    fn link(&mut self, from: usize, visit: &Visit) -> Result<Option<Target>, String> {
        let key = (from, visit.service.clone());
        if !self.targets.contains_key(&key) {
            let copies = self.by_service.get(&visit.service);
            let is_free = |copy: &usize| match copies.and_then(|copies| copies.get(*copy)) {
                Some(node) => !self.leads_to(*node, from),
                None => true,
            };
            let copy = (0..MAX_COPIES).find(is_free);
            let node = copy.map(|copy| self.node(&visit.service, copy));
            self.targets.insert(key.clone(), node.transpose()?);
        }
        let target = self.targets[&key].map(|node| (node, visit.is_write));
        if let Some(target) = target {
            self.nodes[from].edges.entry(target).or_default().calls += 1;
        }
        Ok(target)
    }

    fn leads_to(&self, from: usize, to: usize) -> bool {
        let (mut waiting, mut is_seen) = (vec![from], vec![false; self.nodes.len()]);
        while let Some(node) = waiting.pop() {
            if !std::mem::replace(&mut is_seen[node], true) {
                waiting.extend(self.nodes[node].edges.keys().map(|(callee, _)| callee));
            }
        }
        is_seen[to]
    }
}

impl Node {
    /// Whether calls to these were mostly under way at once. The two may be the same.
    pub(super) fn calls_at_once(&self, a: Target, b: Target) -> bool {
        let votes = self.overlaps.get(&(a.min(b), a.max(b)));
        votes.is_some_and(|votes| *votes > 0)
    }

    fn record(&mut self, time: &Range<f64>, mut calls: Vec<(Target, Range<f64>)>) {
        calls.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start));
        let length = time.end - time.start;
        let (mut waited, mut covered) = (0.0, time.start);
        let mut firsts = BTreeMap::new();
        for (target, wait) in &calls {
            let end = wait.end.min(time.end).max(covered);
            waited += (end - covered.max(wait.start)).max(0.0);
            covered = end;
            firsts.entry(*target).or_insert(wait.start);
        }
        self.own_times.push((length - waited).max(0.0));
        for (target, start) in firsts {
            let edge = self.edges.entry(target).or_default();
            edge.visits += 1;
            edge.progress += ((start - time.start) / length.max(1.0)).clamp(0.0, 1.0);
        }

        calls.truncate(CALLS_COMPARED);
        let mut pairs: HashMap<_, bool> = HashMap::new();
        for (index, (a, first)) in calls.iter().enumerate() {
            for (b, second) in &calls[index + 1..] {
                // Clocks and rounding can make calls in turn touch, so half of one must overlap.
                let shorter = (first.end - first.start).min(second.end - second.start);
                let is_at_once = first.end.min(second.end) - second.start > shorter / 2.0;
                *pairs.entry((*a.min(b), *a.max(b))).or_default() |= is_at_once;
            }
        }
        for (pair, is_at_once) in pairs {
            *self.overlaps.entry(pair).or_default() += if is_at_once { 1 } else { -1 };
        }
    }
}
