use std::ops::Range;
use std::path::Path;

use plotters::prelude::*;
use restraint::BoxError;

use super::{Sample, Scenario};

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const PEERS: [RGBColor; 4] = [
    RGBColor(120, 120, 120),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
];
const OURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(86, 180, 233),
];
const FONT: &str = "sans-serif";

/// How to draw the curves of the first seed.
pub(crate) struct Plot {
    pub(crate) x: (&'static str, Range<f64>),
    pub(crate) y: (&'static str, Range<f64>),
}

impl Scenario {
    /// Writes `NAME.svg` into `directory`, if the scenario has a plot.
    pub(crate) fn draw(&self, results: &[Vec<Sample>], directory: &Path) -> Result<(), BoxError> {
        let Some(Plot { x, y }) = &self.plot else {
            return Ok(());
        };
        let path = directory.join(self.name).with_extension("svg");
        let canvas = SVGBackend::new(&path, (900, 340)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (area, legend) = canvas.split_horizontally(660);
        let mut chart = ChartBuilder::on(&area)
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(x.1.clone(), y.1.clone())?;
        let number = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
        chart
            .configure_mesh()
            .x_desc(x.0)
            .y_desc(y.0)
            .x_label_formatter(&number)
            .y_label_formatter(&number)
            .label_style((FONT, 16))
            .max_light_lines(0)
            .bold_line_style(RGBColor(232, 232, 232))
            .draw()?;

        let (mut peers, mut ours) = (PEERS.iter().cycle(), OURS.iter().rev().cycle());
        for ((row, samples), height) in self.rows.iter().zip(results).zip((30..).step_by(26)) {
            let colours = if row.label.starts_with("restraint") {
                ours.next()
            } else {
                peers.next()
            };
            let style = colours.unwrap_or(&BLACK).stroke_width(2);
            let curve = samples.iter().take(1).flat_map(|sample| &sample.curve);
            chart.draw_series(LineSeries::new(
                curve
                    .filter(|(at, _)| (x.1.start..=x.1.end).contains(at))
                    .copied(),
                style,
            ))?;
            legend.draw(&PathElement::new([(0, height), (22, height)], style))?;
            legend.draw(&Text::new(row.label, (30, height - 6), (FONT, 16)))?;
        }
        Ok(canvas
            .present()
            .map_err(|error| format!("{}: {error}", path.display()))?)
    }
}
