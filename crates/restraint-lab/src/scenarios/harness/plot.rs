use std::ops::Range;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use restraint::BoxError;

use super::{Sample, Scenario};

const OURS: RGBColor = RGBColor(0, 114, 178);
const OTHERS: RGBColor = RGBColor(213, 94, 0);
const GRID: RGBColor = RGBColor(232, 232, 232);
const FONT: &str = "sans-serif";

/// The label and range of each axis.
pub(crate) struct Plot {
    pub(crate) x: (&'static str, Range<f64>),
    pub(crate) y: (&'static str, Range<f64>),
}

impl Scenario {
    /// Writes `NAME.svg` into `directory`, if the scenario has a plot. Each row's first seed gets
    /// a panel of its own, since the curves often coincide.
    pub(crate) fn draw(&self, results: &[Vec<Sample>], directory: &Path) -> Result<(), BoxError> {
        let Some(Plot { x, y }) = &self.plot else {
            return Ok(());
        };
        let path = directory.join(self.name).with_extension("svg");
        let canvas = SVGBackend::new(&path, (960, 420)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let centred = TextStyle::from((FONT, 16)).pos(Pos::new(HPos::Center, VPos::Center));
        canvas.draw_text(x.0, &centred, (490, 405))?;
        canvas.draw_text(y.0, &centred.transform(FontTransform::Rotate270), (14, 200))?;

        let grid = (2, self.rows.len().div_ceil(2).max(1));
        let panels = canvas.margin(4, 26, 24, 4).split_evenly(grid);
        let number = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
        for ((row, samples), panel) in self.rows.iter().zip(results).zip(&panels) {
            let mut chart = ChartBuilder::on(panel)
                .caption(row.label, (FONT, 16))
                .margin(8)
                .x_label_area_size(22)
                .y_label_area_size(36)
                .build_cartesian_2d(x.1.clone(), y.1.clone())?;
            chart
                .configure_mesh()
                .x_labels(7)
                .y_labels(5)
                .x_label_formatter(&number)
                .y_label_formatter(&number)
                .label_style((FONT, 14))
                .max_light_lines(0)
                .bold_line_style(GRID)
                .draw()?;
            let colour = if row.label.starts_with("restraint") {
                OURS
            } else {
                OTHERS
            };
            let curve = samples
                .iter()
                .take(1)
                .flat_map(|sample| sample.curve.iter().copied());
            let shown = curve.filter(|(at, _)| (x.1.start..=x.1.end).contains(at));
            chart.draw_series(LineSeries::new(shown, colour.stroke_width(2)))?;
        }
        Ok(canvas
            .present()
            .map_err(|error| format!("{}: {error}", path.display()))?)
    }
}
