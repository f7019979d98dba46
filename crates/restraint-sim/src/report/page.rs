//! One HTML page that needs no script and no other file.

use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use super::chart::Chart;
use super::findings::findings;
use super::graph;
use super::table::{by_interest, setting, totals};
use super::text::{Html, count, times};
use crate::run::{Comparison, Outcome};
use crate::system::System;

/// The most services that get a chart, of those that have a fault or whose calls differ from
/// what they need.
const SERVICES_CHARTED: usize = 7;
/// Of a chart that takes the page's width, and of one that takes half.
const WIDTHS: (f64, f64) = (1000.0, 520.0);
const HEADINGS: &str = "<th class=\"plain\">plain retries<th class=\"restraint\">restraint";

/// The page for the system in the file that `title` names.
pub fn page(title: &str, system: &System, comparison: &Comparison) -> String {
    let title = Html(title);
    let mut out = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}: restraint simulate</title>\n<style>\n{}</style>\n\
         <h1>{title}</h1>\n<p>{}</p>\n<main>\n",
        include_str!("page.css"),
        Html(&setting(system, comparison))
    );

    let _ = writeln!(
        out,
        "<section class=\"third\"><table><thead><tr><th>{HEADINGS}<tbody>"
    );
    for (label, [plain, restraint]) in totals(system, comparison) {
        let _ = writeln!(out, "<tr><th>{label}<td>{plain}<td>{restraint}");
    }
    out += "</table></section>\n<section class=\"two-thirds\"><h2>Findings</h2><ul>\n";
    for finding in findings(system, comparison) {
        let _ = writeln!(out, "<li>{}", Html(&finding));
    }
    out += "</ul></section>\n";

    let faults = system.services.iter().flat_map(|service| &service.faults);
    let faults: Vec<_> = faults.map(|(fault, _)| fault.during.clone()).collect();
    let mut charts = charts(system, comparison, &faults).into_iter();
    out.extend(charts.next().map(|chart| figure(&chart)));
    let _ = writeln!(
        out,
        "<section><h2>The call graph</h2><p>Each service's calls as a multiple of those that it \
         needs, <span class=\"plain\">with plain retries</span> and <span class=\"restraint\">with \
         restraint</span>. Dashed arrows carry writes.</p>\n\
         <div class=\"scroll\">{}</div></section>",
        graph::svg(system, comparison)
    );
    out.extend(charts.map(|chart| figure(&chart)));
    out + &services(system, comparison) + "</main>\n"
}

fn figure(chart: &Chart<'_>) -> String {
    let class = if chart.width == WIDTHS.0 {
        "wide"
    } else {
        "half"
    };
    format!("<figure class=\"{class}\">\n{}</figure>\n", chart.svg())
}

fn charts<'a>(
    system: &System,
    comparison: &Comparison,
    faults: &'a [Range<Duration>],
) -> Vec<Chart<'a>> {
    let chart = |title: &str, unit, line: &dyn Fn(&Outcome) -> Vec<Option<f64>>| Chart {
        title: title.to_owned(),
        width: WIDTHS.1,
        duration: system.duration,
        faults,
        lines: comparison.each(line),
        baseline: None,
        unit,
    };
    let mut charts = vec![
        chart(
            "Requests that succeed, by when they were sent",
            "%",
            &|it| {
                let good = it.timeline.good.iter().map(|good| 100.0 * *good as f64);
                each_of(good, &it.timeline.sent)
            },
        ),
        chart("Mean latency of those that succeed, in ms", "", &|it| {
            let took = it.timeline.took.iter().map(|took| took.as_secs_f64() * 1e3);
            each_of(took, &it.timeline.good)
        }),
    ];
    let step = comparison.plain.timeline.step.as_secs_f64();
    let per_second = |counts: &[u64]| counts.iter().map(|it| Some(*it as f64 / step)).collect();
    let mut services = by_interest(system, comparison);
    let first = services[0];
    services.retain(|index| {
        let factors = comparison.each(|outcome| outcome.services[*index].amplification());
        let has_fault = !system.services[*index].faults.is_empty();
        *index == first || has_fault || factors.iter().any(|factor| (factor - 1.0).abs() >= 0.02)
    });
    for index in services.into_iter().take(SERVICES_CHARTED) {
        let title = format!("Calls a second to {}", system.services[index].name);
        let needed = per_second(&comparison.plain.services[index].needed_by_step);
        let calls = |outcome: &Outcome| per_second(&outcome.services[index].calls_by_step);
        charts.push(Chart {
            baseline: Some(("needed", needed)),
            ..chart(&title, "", &calls)
        });
    }
    charts[0].width = WIDTHS.0;
    if charts.len() % 2 == 0 {
        charts[1].width = WIDTHS.0;
    }
    charts
}

/// Each total over its count, unless that is 0.
fn each_of(totals: impl Iterator<Item = f64>, counts: &[u64]) -> Vec<Option<f64>> {
    let each = |(total, count): (f64, &u64)| (*count > 0).then(|| total / *count as f64);
    totals.zip(counts).map(each).collect()
}

fn services(system: &System, comparison: &Comparison) -> String {
    let mut out = format!(
        "<section><h2>Services</h2><div class=\"scroll\"><table><thead>\n\
         <tr><th><th>calls needed<th colspan=\"2\">calls<th colspan=\"2\">amplification\
         <th colspan=\"2\">duplicate writes\n<tr><th><th>{}<tbody>\n",
        HEADINGS.repeat(3)
    );
    for index in system.callers_first() {
        let measured = comparison.each(|outcome| &outcome.services[index]);
        let cells = [
            measured.map(|it| count(it.calls)),
            measured.map(|it| times(it.amplification())),
            measured.map(|it| count(it.duplicate_writes())),
        ];
        let _ = writeln!(
            out,
            "<tr><th>{}<td>{}<td>{}",
            Html(&system.services[index].name),
            count(measured[0].needed),
            cells.concat().join("<td>")
        );
    }
    out + "</table></div></section>\n"
}
