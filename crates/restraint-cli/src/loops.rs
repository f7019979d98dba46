//! `restraint loops`: replays recorded runs through the loop guard.

mod args;
mod lines;
mod run;
mod runs;
mod step;

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    process::ExitCode,
};

pub(crate) use args::Args;
use restraint_core::loops::LoopPolicy;

use self::{lines::Lines, run::Run, runs::Runs, step::Step};
use crate::terminal::{complain, plain};

/// A file in the wrong format would otherwise fill the terminal.
const MOST_BAD_LINES_NAMED: u64 = 20;

pub(crate) fn run(args: &Args) -> ExitCode {
    let policy = match args.policy() {
        Ok(policy) => policy,
        Err(error) => {
            complain(error);
            return ExitCode::from(2);
        }
    };
    let mut report = Report::new(args);
    let replayed = match args.path() {
        None => replay(io::stdin().lock(), args, &policy, &mut report),
        Some(path) => match File::open(path) {
            Ok(file) => replay(file, args, &policy, &mut report),
            Err(error) => {
                complain(format_args!("can't open {}: {error}", path.display()));
                return ExitCode::FAILURE;
            }
        },
    };
    if let Err(error) = replayed
        // Whoever closed the pipe has read enough.
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        complain(format_args!("can't write the verdicts: {error}"));
        return ExitCode::FAILURE;
    }
    if report.bad_lines == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Only writing can fail. Whatever is wrong with the input goes into `report`.
fn replay(
    input: impl Read,
    args: &Args,
    policy: &LoopPolicy,
    report: &mut Report<'_>,
) -> io::Result<()> {
    let mut lines = Lines::new(input);
    let mut runs = Runs::new(args, policy);
    while let Some((number, line)) = lines.next() {
        let replayed = line.and_then(|line| {
            let line = step::quote_non_finite(line);
            runs.replay(&Step::parse(&line, args)?, number)
        });
        if let Err(problem) = replayed {
            report.bad_line(number, &problem);
        }
        while let Some(run) = runs.close_to_fit() {
            report.verdict(&run)?;
        }
    }
    runs.close_all().try_for_each(|run| report.verdict(&run))?;
    report.finish()
}

struct Report<'a> {
    args: &'a Args,
    out: BufWriter<io::StdoutLock<'static>>,
    /// Runs by [`run::Verdict`].
    totals: [u64; 3],
    bad_lines: u64,
}

impl<'a> Report<'a> {
    fn new(args: &'a Args) -> Self {
        Self {
            args,
            out: BufWriter::new(io::stdout().lock()),
            totals: [0; 3],
            bad_lines: 0,
        }
    }

    fn verdict(&mut self, run: &Run) -> io::Result<()> {
        self.totals[run.verdict() as usize] += 1;
        if self.args.json {
            run.write_json(&mut self.out)
        } else {
            run.write_text(&mut self.out)
        }
    }

    fn bad_line(&mut self, number: u64, problem: &str) {
        self.bad_lines += 1;
        if self.bad_lines <= MOST_BAD_LINES_NAMED {
            let source = self
                .args
                .path()
                .map_or("stdin".into(), |path| path.to_string_lossy());
            complain(format_args!("{source}, line {number}: {}", plain(problem)));
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if !self.args.json {
            let [ok, warned, stopped] = self.totals;
            writeln!(
                self.out,
                "runs: {ok} ok, {warned} warned, {stopped} stopped"
            )?;
        }
        self.out.flush()?;
        match self.bad_lines {
            0 => {}
            1 => complain("the verdicts leave out that line"),
            count => complain(format_args!("the verdicts leave out {count} bad lines")),
        }
        Ok(())
    }
}
