//! A chart over time, with a line for each run, as an SVG that also stands alone.

use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use super::text::{Html, number};
use crate::run::Mode;

/// Of each run, and told apart by people with any kind of colour blindness.
pub(super) const COLOURS: [&str; 2] = ["#d55e00", "#0072b2"];
pub(super) const INK: &str = "#1c2128";
pub(super) const QUIET: &str = "#5b6470";
const GRID: &str = "#e3e6ea";
const FAULT: &str = "#fbeedd";
/// The first is broad and light, so that both show where they coincide.
const STROKES: [&str; 2] = [
    r#"stroke-width="5" stroke-opacity="0.6""#,
    r#"stroke-width="2""#,
];

const HEIGHT: f64 = 260.0;
const PLOT_Y: Range<f64> = 62.0..230.0;
const MARGINS: (f64, f64) = (58.0, 22.0);

pub(super) struct Chart<'a> {
    pub(super) title: String,
    pub(super) width: f64,
    pub(super) duration: Duration,
    /// When faults are on.
    pub(super) faults: &'a [Range<Duration>],
    /// For each run, a value for each step that has one.
    pub(super) lines: [Vec<Option<f64>>; 2],
    /// A dashed line to compare them with, and its label.
    pub(super) baseline: Option<(&'static str, Vec<Option<f64>>)>,
    /// What follows each number on the upright axis.
    pub(super) unit: &'static str,
}

impl Chart<'_> {
    pub(super) fn svg(&self) -> String {
        let (width, title) = (self.width, Html(&self.title));
        let mut out = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {HEIGHT}\" \
             role=\"img\" aria-label=\"{title}\" font-family=\"system-ui, sans-serif\" \
             font-size=\"12\" fill=\"{QUIET}\">\n\
             <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#fff\"/>\n\
             <text x=\"16\" y=\"24\" font-size=\"14\" font-weight=\"600\" fill=\"{INK}\">\
             {title}</text>\n"
        );
        let baseline = self.baseline.iter().map(|(_, values)| values);
        let values = self
            .lines
            .iter()
            .chain(baseline.clone())
            .flatten()
            .flatten();
        let most = values.copied().fold(0.0, f64::max);
        let most = match self.unit {
            "%" => 100.0,
            _ if most == 0.0 => 1.0,
            _ => most,
        };
        let step = tick(most, 4.0);
        let top = (most / step).ceil() * step;

        self.draw_faults(&mut out);
        self.draw_axes(&mut out, step, top);
        self.draw_legend(&mut out);
        for values in baseline {
            self.draw_line(&mut out, values, top, &baseline_style());
        }
        for (values, mode) in self.lines.iter().zip(Mode::BOTH) {
            self.draw_line(&mut out, values, top, &style(mode));
        }
        out + "</svg>\n"
    }

    /// Where this share of the run falls.
    fn x(&self, share: f64) -> f64 {
        MARGINS.0 + share.min(1.0) * (self.width - MARGINS.0 - MARGINS.1)
    }

    fn draw_faults(&self, out: &mut String) {
        for fault in self.faults {
            let [from, until] =
                [fault.start, fault.end].map(|at| self.x(at.div_duration_f64(self.duration)));
            let _ = writeln!(
                out,
                "<rect x=\"{from:.1}\" y=\"{}\" width=\"{:.1}\" height=\"{}\" fill=\"{FAULT}\"/>",
                PLOT_Y.start,
                (until - from).max(1.0),
                PLOT_Y.end - PLOT_Y.start
            );
        }
    }

    fn draw_axes(&self, out: &mut String, step: f64, top: f64) {
        let (left, right) = (self.x(0.0), self.x(1.0));
        for value in ticks(step, top) {
            let (y, label, unit) = (y(value / top), number(value), self.unit);
            let _ = writeln!(
                out,
                "<path d=\"M{left} {y:.1}H{right}\" stroke=\"{GRID}\"/>\
                 <text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}{unit}</text>",
                left - 8.0,
                y + 4.0
            );
        }
        let seconds = self.duration.as_secs_f64();
        for second in ticks(tick(seconds, 9.0), seconds) {
            let _ = writeln!(
                out,
                "<text x=\"{:.1}\" y=\"{}\" text-anchor=\"middle\">{} s</text>",
                self.x(second / seconds),
                PLOT_Y.end + 18.0,
                number(second)
            );
        }
    }

    fn draw_legend(&self, out: &mut String) {
        let mut keys = Vec::from(Mode::BOTH.map(|mode| (mode.to_string(), style(mode))));
        if let Some((label, _)) = self.baseline {
            keys.push((label.to_owned(), baseline_style()));
        }
        if !self.faults.is_empty() {
            let style = format!("stroke=\"{FAULT}\" stroke-width=\"12\"");
            keys.push(("fault".to_owned(), style));
        }
        let mut x = 16;
        for (label, style) in keys {
            let _ = writeln!(
                out,
                "<path d=\"M{x} 40h18\" {style}/><text x=\"{}\" y=\"44\">{label}</text>",
                x + 24
            );
            x += 48 + 6 * label.len();
        }
    }

    /// Leaves a gap where there is no value.
    fn draw_line(&self, out: &mut String, values: &[Option<f64>], top: f64, style: &str) {
        let (mut path, mut is_drawing) = (String::new(), false);
        for (index, value) in values.iter().enumerate() {
            if let Some(value) = value {
                let x = self.x((index as f64 + 0.5) / values.len() as f64);
                // A line of no length shows a lone value as a dot.
                let (pen, dot) = if is_drawing { ("L", "") } else { ("M", "h0") };
                let _ = write!(path, "{pen}{x:.1} {:.1}{dot}", y(value / top));
            }
            is_drawing = value.is_some();
        }
        let _ = writeln!(
            out,
            "<path d=\"{path}\" fill=\"none\" {style} stroke-linejoin=\"round\" \
             stroke-linecap=\"round\"/>"
        );
    }
}

fn style(mode: Mode) -> String {
    let (colour, stroke) = (COLOURS[mode as usize], STROKES[mode as usize]);
    format!("stroke=\"{colour}\" {stroke}")
}

fn baseline_style() -> String {
    format!("stroke=\"{INK}\" stroke-dasharray=\"3 4\"")
}

/// Where this share of the upright axis falls.
fn y(share: f64) -> f64 {
    PLOT_Y.end - share * (PLOT_Y.end - PLOT_Y.start)
}

/// The least round step of which `count` cover `span`.
fn tick(span: f64, count: f64) -> f64 {
    let least = span / count;
    let power = 10_f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 2.5, 5.0].into_iter().map(|step| step * power);
    steps.find(|step| *step >= least).unwrap_or(10.0 * power)
}

fn ticks(step: f64, end: f64) -> impl Iterator<Item = f64> {
    (0..=(end / step + 1e-9) as u32).map(move |index| f64::from(index) * step)
}
