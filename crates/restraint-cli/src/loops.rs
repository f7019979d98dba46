//! `restraint loops`: replays recorded runs through the loop guard.

mod args;
mod files;
mod lines;
mod record;
mod recording;
mod records;
mod run;
mod runs;
mod step;

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    process::ExitCode,
};

pub(crate) use args::Args;
use restraint_core::loops::LoopPolicy;

use self::{recording::Listener, run::Run};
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
    let replayed = replay(args, &policy, &mut report);
    if let Err(error) = replayed
        // Whoever closed the pipe has read enough.
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        complain(format_args!("can't write the verdicts: {error}"));
        return ExitCode::FAILURE;
    }
    if report.bad_lines == 0 && !report.has_missed_a_file {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Only writing can fail. Whatever is wrong with the input goes into `report`.
fn replay(args: &Args, policy: &LoopPolicy, report: &mut Report<'_>) -> io::Result<()> {
    let Some(path) = args.path() else {
        recording::replay(io::stdin().lock(), "stdin", args, policy, report)?;
        return report.finish();
    };
    let mut has_opened_a_file = false;
    for file in files::at(path) {
        let opened = file.and_then(|path| match File::open(&path) {
            Ok(file) => Ok((file, path)),
            Err(error) => Err(format!("can't open {}: {error}", path.display())),
        });
        match opened {
            Ok((file, path)) => {
                has_opened_a_file = true;
                recording::replay(file, &path.to_string_lossy(), args, policy, report)?;
            }
            Err(problem) => {
                report.has_missed_a_file = true;
                complain(plain(problem));
            }
        }
    }
    if has_opened_a_file {
        report.finish()
    } else {
        Ok(())
    }
}

struct Report<'a> {
    args: &'a Args,
    out: BufWriter<io::StdoutLock<'static>>,
    /// Runs by [`run::Verdict`].
    totals: [u64; 3],
    bad_lines: u64,
    has_missed_a_file: bool,
}

impl<'a> Report<'a> {
    fn new(args: &'a Args) -> Self {
        Self {
            args,
            out: BufWriter::new(io::stdout().lock()),
            totals: [0; 3],
            bad_lines: 0,
            has_missed_a_file: false,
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
            1 => complain("the verdicts leave out what could not be read"),
            count => complain(format_args!("the verdicts leave out {count} bad lines")),
        }
        Ok(())
    }
}

impl Listener for Report<'_> {
    fn verdict(&mut self, run: &Run) -> io::Result<()> {
        self.totals[run.verdict() as usize] += 1;
        if self.args.json {
            run.write_json(&mut self.out)
        } else {
            run.write_text(&mut self.out)
        }
    }

    fn bad_line(&mut self, file: &str, number: u64, problem: &str) {
        self.bad_lines += 1;
        if self.bad_lines <= MOST_BAD_LINES_NAMED {
            complain(plain(format_args!("{file}, line {number}: {problem}")));
        }
    }
}
