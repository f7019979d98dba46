//! The call graph as an SVG, with callers to the left of what they call.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::chart::{COLOURS, INK, QUIET};
use super::findings::MULTIPLIED;
use super::text::{Html, count, times};
use crate::run::Comparison;
use crate::system::{Service, System};

const BOX: (f64, f64) = (180.0, 66.0);
const GAP: (f64, f64) = (46.0, 16.0);
/// The room for a line that passes through a column.
const LANE: f64 = 2.0;
/// Past this many such crossings, further lines go straight, behind the boxes.
const MAX_LANES: usize = 2000;
/// A longer name is cut short, and is given whole in the box's tooltip.
const NAME_LENGTH: usize = 21;

/// A place in a column, for a service or for a line on its way to a later column.
struct Slot {
    service: Option<usize>,
    column: usize,
    /// The slots that lead here.
    sources: Vec<usize>,
    middle: f64,
}

pub(super) fn svg(system: &System, comparison: &Comparison) -> String {
    let (mut slots, lines) = slots(system);
    let columns = slots.iter().map(|slot| slot.column + 1).max().unwrap_or(1);
    let height = arrange(&mut slots, columns);
    let width = left(columns) - GAP.0 + 2.0;
    let mut out = format!(
        "<svg class=\"graph\" viewBox=\"0 {:.0} {width} {height:.0}\" width=\"{width}\" \
         style=\"min-width: {:.0}px\" role=\"img\" aria-label=\"The call graph\" \
         font-size=\"12\">\n\
         <marker id=\"arrow\" viewBox=\"0 0 8 8\" refX=\"8\" refY=\"4\" markerWidth=\"6\" \
         markerHeight=\"6\" orient=\"auto\"><path d=\"M0 0L8 4L0 8z\" fill=\"{QUIET}\"/></marker>\n",
        -height / 2.0,
        width * 0.7
    );
    for (line, is_write) in lines {
        draw_line(&mut out, &slots, &line, is_write);
    }
    for slot in &slots {
        if let Some(index) = slot.service {
            let factors = comparison.each(|outcome| outcome.services[index].amplification());
            let loads = system.loads.iter();
            let has_users = loads.map(|load| load.service).any(|it| it == index);
            draw_box(&mut out, slot, &system.services[index], has_users, factors);
        }
    }
    out + "</svg>\n"
}

/// The slots, of which the first are the services', and each link as the slots that it joins and
/// whether it carries writes.
fn slots(system: &System) -> (Vec<Slot>, Vec<(Vec<usize>, bool)>) {
    let slot = |service, column| Slot {
        service,
        column,
        sources: Vec::new(),
        middle: 0.0,
    };
    let services = 0..system.services.len();
    let mut slots: Vec<_> = services.map(|index| slot(Some(index), 0)).collect();
    for caller in system.callers_first() {
        for link in &system.services[caller].links {
            slots[link.to].column = slots[link.to].column.max(slots[caller].column + 1);
        }
    }
    let mut lines = Vec::new();
    for (caller, service) in system.services.iter().enumerate() {
        for link in &service.links {
            let mut line = vec![caller];
            if slots.len() < MAX_LANES {
                for column in slots[caller].column + 1..slots[link.to].column {
                    line.push(slots.len());
                    slots.push(slot(None, column));
                }
            }
            line.push(link.to);
            for pair in line.windows(2) {
                slots[pair[1]].sources.push(pair[0]);
            }
            let mut calls = service.calls();
            let is_write = calls.any(|(call, its)| call.is_write && its.to == link.to);
            lines.push((line, is_write));
        }
    }
    (slots, lines)
}

/// Orders each column by where its lines come from, and centres it on 0. Returns the height.
fn arrange(slots: &mut [Slot], columns: usize) -> f64 {
    let room = |slot: &Slot| GAP.1 + if slot.service.is_some() { BOX.1 } else { LANE };
    let mut tallest = 0.0_f64;
    for column in 0..columns {
        let pull = |index: &usize| {
            let sources = &slots[*index].sources;
            let sum: f64 = sources.iter().map(|source| slots[*source].middle).sum();
            sum / sources.len().max(1) as f64
        };
        let members = (0..slots.len()).filter(|index| slots[*index].column == column);
        let mut members: Vec<_> = members.collect();
        members.sort_by(|a, b| pull(a).total_cmp(&pull(b)));
        let height: f64 = members.iter().map(|index| room(&slots[*index])).sum();
        let mut top = -height / 2.0;
        for index in members {
            slots[index].middle = top + room(&slots[index]) / 2.0;
            top += room(&slots[index]);
        }
        tallest = tallest.max(height);
    }
    tallest
}

fn left(column: usize) -> f64 {
    2.0 + column as f64 * (BOX.0 + GAP.0)
}

fn draw_line(out: &mut String, slots: &[Slot], line: &[usize], is_write: bool) {
    let first = &slots[line[0]];
    let mut path = format!("M{} {}", left(first.column) + BOX.0, first.middle);
    for pair in line.windows(2) {
        let (from, to) = (&slots[pair[0]], &slots[pair[1]]);
        let (x, y) = (left(to.column), to.middle);
        let bend = x - GAP.0 / 2.0 - 3.0;
        let _ = write!(path, "C{bend} {} {bend} {y} {} {y}", from.middle, x - 6.0);
        let end = if to.service.is_some() { x } else { x + BOX.0 };
        let _ = write!(path, "H{end}");
    }
    let dashes = if is_write { "6 3" } else { "none" };
    let _ = writeln!(
        out,
        "<path d=\"{path}\" fill=\"none\" stroke=\"{QUIET}\" stroke-width=\"1.2\" \
         stroke-dasharray=\"{dashes}\" marker-end=\"url(#arrow)\"/>"
    );
}

fn draw_box(out: &mut String, slot: &Slot, service: &Service, has_users: bool, factors: [f64; 2]) {
    let mut name: String = service.name.chars().take(NAME_LENGTH + 1).collect();
    if service.name.width() > NAME_LENGTH || name.len() < service.name.len() {
        while name.width() >= NAME_LENGTH {
            name.pop();
        }
        name.push('…');
    }
    let mut notes = Vec::new();
    if has_users {
        notes.push("users".to_owned());
    }
    if service.replicas > 1 {
        notes.push(format!("{} replicas", count(service.replicas.into())));
    } else if let Some(workers @ 2..) = service.workers {
        notes.push(format!("{} workers", count(workers.into())));
    }
    let fill = if service.faults.is_empty() {
        "#f7f8fa"
    } else {
        notes.push("fault".to_owned());
        "#fbeedd"
    };
    let (stroke, thickness) = if factors.iter().any(|factor| *factor >= MULTIPLIED) {
        (COLOURS[0], 2)
    } else {
        ("#c5cbd3", 1)
    };
    let [plain, restraint] = factors.map(times);
    let shift = if notes.is_empty() { 8 } else { 0 };
    let _ = writeln!(
        out,
        "<g transform=\"translate({} {})\"><title>{}</title>\
         <rect width=\"{}\" height=\"{}\" rx=\"7\" fill=\"{fill}\" stroke=\"{stroke}\" \
         stroke-width=\"{thickness}\"/><g transform=\"translate(10 {shift})\">\
         <text y=\"20\" font-weight=\"600\" fill=\"{INK}\">{}</text>\
         <text y=\"39\" font-size=\"14\" font-weight=\"600\"><tspan fill=\"{}\">{plain}</tspan>\
         <tspan dx=\"12\" fill=\"{}\">{restraint}</tspan></text>\
         <text y=\"56\" font-size=\"11\" fill=\"{QUIET}\">{}</text></g></g>",
        left(slot.column),
        slot.middle - BOX.1 / 2.0,
        Html(&service.name),
        BOX.0,
        BOX.1,
        Html(&name),
        COLOURS[0],
        COLOURS[1],
        notes.join(" · ")
    );
}
