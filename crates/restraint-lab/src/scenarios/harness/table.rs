use std::num::NonZero;
use std::sync::Mutex;
use std::thread;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use restraint::BoxError;

use super::{Clock, Plot};

/// One table: a row for each way of protecting a service, and a column for each figure.
pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) title: String,
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: Vec<Row>,
    pub(crate) plot: Option<Plot>,
}

pub(crate) struct Column {
    label: String,
    decimals: usize,
    worse: fn(f64, f64) -> f64,
}

impl Column {
    /// A figure that should be high.
    pub(crate) fn high(label: impl Into<String>, decimals: usize) -> Self {
        Self {
            label: label.into(),
            decimals,
            worse: f64::min,
        }
    }

    /// A figure that should be low. Infinity stands for "never".
    pub(crate) fn low(label: impl Into<String>, decimals: usize) -> Self {
        Self {
            label: label.into(),
            decimals,
            worse: f64::max,
        }
    }

    /// The mean of the seeds, and the worst of them if that reads differently.
    fn cell(&self, values: &[f64]) -> String {
        let show = |value: f64| match value {
            f64::INFINITY => "never".to_owned(),
            _ => format!("{value:.*}", self.decimals),
        };
        let mean = show(values.iter().sum::<f64>() / values.len() as f64);
        let worst = show(values.iter().copied().fold(f64::NAN, self.worse));
        if mean == worst {
            mean
        } else {
            format!("{mean} ({worst})")
        }
    }
}

/// What one row measured with one seed.
#[derive(Debug, PartialEq)]
pub(crate) struct Sample {
    /// One for each column.
    pub(crate) values: Vec<f64>,
    /// The row's line in the plot.
    pub(crate) curve: Vec<(f64, f64)>,
}

impl From<Vec<f64>> for Sample {
    fn from(values: Vec<f64>) -> Self {
        Self {
            values,
            curve: Vec::new(),
        }
    }
}

pub(crate) struct Row {
    pub(crate) label: &'static str,
    pub(crate) clock: Clock,
    measure: Box<dyn Fn(u64) -> LocalBoxFuture<'static, Sample> + Sync>,
}

impl Row {
    pub(crate) fn new<F>(label: &'static str, measure: impl Fn(u64) -> F + Sync + 'static) -> Self
    where
        F: Future<Output = Sample> + 'static,
    {
        let measure = Box::new(move |seed| measure(seed).boxed_local());
        Self {
            label,
            clock: Clock::Paused,
            measure,
        }
    }
}

impl Scenario {
    /// Each row's samples, in the order of their seeds.
    pub(crate) fn run(&self, seeds: u64) -> Result<Vec<Vec<Sample>>, BoxError> {
        let run_row = |row: &Row| {
            // Runs on the real clock mostly sleep, so they all start together.
            let threads = match row.clock {
                Clock::Paused => thread::available_parallelism().map_or(1, NonZero::get),
                Clock::Real => seeds as usize,
            };
            let seeds = Mutex::new(1..=seeds);
            let work = || {
                let seeds = std::iter::from_fn(|| seeds.lock().ok()?.next());
                let samples = seeds.map(|seed| (seed, row.clock.run((row.measure)(seed))));
                samples.collect::<Vec<_>>()
            };
            let mut samples = Vec::new();
            thread::scope(|scope| {
                for worker in (0..threads).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
                    samples.extend(
                        worker
                            .join()
                            .map_err(|_| format!("{} panicked", row.label))?,
                    );
                }
                Ok::<_, BoxError>(())
            })?;
            samples.sort_by_key(|(seed, _)| *seed);
            Ok(samples.into_iter().map(|(_, sample)| sample).collect())
        };
        self.rows.iter().map(run_row).collect()
    }

    /// The results as Markdown.
    pub(crate) fn table(&self, results: &[Vec<Sample>]) -> String {
        let labels: Vec<_> = self.columns.iter().map(|column| &*column.label).collect();
        let mut table = format!(
            "## {}\n\n{}\n\n| | {} |\n|-|{}\n",
            self.name,
            self.title,
            labels.join(" | "),
            "-:|".repeat(labels.len())
        );
        for (row, samples) in self.rows.iter().zip(results) {
            let cells = self.columns.iter().enumerate().map(|(index, column)| {
                let values: Vec<_> = samples.iter().map(|sample| sample.values[index]).collect();
                column.cell(&values)
            });
            table += &format!(
                "| {} | {} |\n",
                row.label,
                cells.collect::<Vec<_>>().join(" | ")
            );
        }
        table
    }
}
