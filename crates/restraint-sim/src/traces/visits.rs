//! From one trace's spans to the requests that its services served.

use std::collections::HashMap;
use std::ops::Range;

use super::span::{Kind, Span};

const UNNAMED: &str = "unknown";

/// One request that a service served. Times are in microseconds, on its own clock.
pub(super) struct Visit {
    pub(super) service: String,
    pub(super) origin: Origin,
    pub(super) time: Range<f64>,
    pub(super) is_write: bool,
}

/// Where a request came from.
pub(super) enum Origin {
    /// An earlier visit, which waited for it during this time on the caller's clock.
    Call(usize, Range<f64>),
    Entry(Entry),
}

/// Why a request has no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entry {
    Root,
    Message,
    /// Its caller had already answered, as after a redirect.
    FollowUp,
    MissingParent,
}

/// Each visit comes after that of its caller.
pub(super) fn of_trace(spans: Vec<Span>) -> Vec<Visit> {
    let spans = merge_parts(spans);
    let parents = parents(&spans);
    let mut children = vec![Vec::new(); spans.len()];
    for (child, parent) in parents.iter().enumerate() {
        if let Some(parent) = parent {
            children[*parent].push(child);
        }
    }
    let mut walk = Walk {
        spans: &spans,
        children: &children,
        visit_of: vec![None; spans.len()],
        visits: Vec::new(),
    };
    let roots = (0..spans.len()).filter(|span| parents[*span].is_none());
    // What the roots do not reach has parents that go round in a circle.
    for root in roots.chain(0..spans.len()) {
        walk.descend_from(root);
    }
    walk.visits
}

/// Joins a span that was reported in parts, or twice, and puts the spans in order of time.
fn merge_parts(mut spans: Vec<Span>) -> Vec<Span> {
    // A part with no kind follows the one that it completes.
    fn key(span: &Span) -> impl Ord + '_ {
        let order = (span.kind == Kind::Internal, span.kind);
        (&span.id, &span.service, order)
    }
    spans.sort_by(|a, b| key(a).cmp(&key(b)));
    spans.dedup_by(|part, span| {
        let is_same = (&part.id, &part.service) == (&span.id, &span.service)
            && (part.kind == span.kind || part.kind == Kind::Internal);
        if is_same {
            if part.length() > span.length() {
                span.time = part.time.clone();
            }
            span.parent = span.parent.take().or(part.parent.take());
            span.peer = span.peer.take().or(part.peer.take());
            span.is_write |= part.is_write;
        }
        is_same
    });
    spans.sort_by(|a, b| a.time.start.total_cmp(&b.time.start));
    spans
}

fn parents(spans: &[Span]) -> Vec<Option<usize>> {
    // In Zipkin, a client and its server may share an id.
    let (mut clients, mut others) = (HashMap::new(), HashMap::new());
    for (index, span) in spans.iter().enumerate() {
        let by_id = if span.kind.is_outgoing() {
            &mut clients
        } else {
            &mut others
        };
        by_id.entry(&*span.id).or_insert(index);
    }
    let recorded = |(index, span): (usize, &Span)| {
        let own_client = clients.get(&*span.id).filter(|client| **client != index);
        let named = || {
            let id = span.parent.as_deref()?;
            let both = [others.get(id), clients.get(id)].into_iter().flatten();
            let both = both.filter(|parent| **parent != index);
            both.min_by_key(|parent| spans[**parent].service != span.service)
        };
        let own_client = own_client.filter(|_| !span.kind.is_outgoing());
        own_client.or_else(named).copied()
    };
    let mut parents: Vec<_> = spans.iter().enumerate().map(recorded).collect();

    // A span whose parent is missing may still fall within a request of its own service.
    let mut latest_request: HashMap<_, usize> = HashMap::new();
    for (index, span) in spans.iter().enumerate() {
        let parent = parents[index].map(|parent| &spans[parent]);
        let is_lost = parent.is_none() && span.parent.is_some();
        let is_request = matches!(span.kind, Kind::Server | Kind::Consumer);
        let around = latest_request.get(&span.service).copied();
        let around = around.filter(|request| spans[*request].time.end >= span.time.end);
        if is_lost && !is_request && around.is_some() {
            parents[index] = around;
        } else if is_request || parent.is_none_or(|parent| parent.service != span.service) {
            latest_request.insert(&span.service, index);
        }
    }
    parents
}

struct Walk<'a> {
    spans: &'a [Span],
    children: &'a [Vec<usize>],
    /// The visit that each span is a part of, once it has been reached.
    visit_of: Vec<Option<usize>>,
    visits: Vec<Visit>,
}

impl Walk<'_> {
    fn descend_from(&mut self, root: usize) {
        let mut waiting = vec![(root, None)];
        while let Some((index, parent)) = waiting.pop() {
            if self.visit_of[index].is_some() {
                continue;
            }
            let visit = self.place(&self.spans[index], parent);
            self.visit_of[index] = Some(visit);
            self.add_untraced_peer(index, visit);
            let parent = Some((&self.spans[index], visit));
            waiting.extend(self.children[index].iter().rev().map(|it| (*it, parent)));
        }
    }

    /// The visit that a span belongs to, which is a new one if the span begins a request.
    fn place(&mut self, span: &Span, parent: Option<(&Span, usize)>) -> usize {
        let origin = match parent {
            _ if span.kind == Kind::Consumer => Origin::Entry(Entry::Message),
            None if span.parent.is_some() => Origin::Entry(Entry::MissingParent),
            None => Origin::Entry(Entry::Root),
            Some((parent, visit)) => {
                let above = &self.visits[visit].service;
                let is_here = span.service.as_ref().is_none_or(|service| service == above);
                let is_served = span.kind == Kind::Server && parent.kind.is_outgoing();
                // Only times on one service's clock can be compared.
                let end = self.visits[visit].time.end;
                let is_late = |span: &Span| span.time.start > end && end > 0.0;
                let is_follow_up = (!is_here && span.only_follows)
                    || (is_served && is_late(parent))
                    || (is_here && span.kind == Kind::Server && !is_served && is_late(span));
                if !is_here && parent.kind == Kind::Producer {
                    Origin::Entry(Entry::Message)
                } else if is_follow_up {
                    Origin::Entry(Entry::FollowUp)
                } else if is_served || !is_here {
                    Origin::Call(visit, wait(span, parent))
                } else {
                    self.stretch(visit, span);
                    return visit;
                }
            }
        };
        let caller = parent.map(|(parent, _)| parent);
        let client = caller.filter(|parent| parent.kind == Kind::Client);
        let called = || client?.peer.clone();
        // A client in a span of its own says what it sent, and not what it was sent.
        let is_write = span.is_write && !span.kind.is_outgoing();
        self.visits.push(Visit {
            service: (span.service.clone().or_else(called)).unwrap_or(UNNAMED.to_owned()),
            origin,
            time: span.time.clone(),
            is_write: is_write || client.is_some_and(|client| client.is_write),
        });
        self.visits.len() - 1
    }

    /// A consumer's span often covers only the receipt, and the work is in the spans below it.
    fn stretch(&mut self, visit: usize, span: &Span) {
        let visit = &mut self.visits[visit];
        if matches!(visit.origin, Origin::Entry(Entry::Message)) && visit.time.start > 0.0 {
            visit.time.end = visit.time.end.max(span.time.end);
        }
    }

    /// A database, a broker or a third party has no spans, but its client may name it.
    fn add_untraced_peer(&mut self, index: usize, visit: usize) {
        let span = &self.spans[index];
        let goes_on = |child: &usize| {
            let child = &self.spans[*child];
            child.service != span.service || child.kind != Kind::Internal
        };
        let is_traced = span.kind == Kind::Client && self.children[index].iter().any(goes_on);
        if let Some(peer) = &span.peer
            && span.kind.is_outgoing()
            && !is_traced
        {
            self.visits.push(Visit {
                service: peer.clone(),
                origin: Origin::Call(visit, span.time.clone()),
                time: span.time.clone(),
                is_write: span.is_write,
            });
        }
    }
}

/// When a caller waited for `span`. The two clocks may differ, so it is moved to lie within the
/// caller's span. The rest of that span, such as the time on the network, is the caller's own.
fn wait(span: &Span, parent: &Span) -> Range<f64> {
    let length = span.length().min(parent.length());
    let latest = parent.time.start + (parent.length() - length);
    let start = span.time.start.min(latest).max(parent.time.start);
    start..start + length
}
