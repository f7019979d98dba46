//! One run that is being replayed.

use std::{
    io::{self, Write},
    time::Duration,
};

use restraint_core::loops::{
    Finding, Guard, LoopError, LoopPolicy, Observed, Outcome, Proposal, Proposed,
};

use super::{Args, Step};

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Ok,
    Warn,
    Stop,
}

pub(super) struct Run {
    pub(super) id: String,
    pub(super) first_line: u64,
    steps: usize,
    /// `None` once the run is stopped.
    guard: Option<Box<Guard>>,
    /// The stop, or else the first warning or refusal.
    finding: Option<Finding>,
}

impl Run {
    pub(super) fn new(id: String, first_line: u64, policy: &LoopPolicy) -> Self {
        let guard = Some(Box::new(Guard::new(policy.clone())));
        Self {
            id,
            first_line,
            steps: 0,
            guard,
            finding: None,
        }
    }

    pub(super) fn replay(
        &mut self,
        step: &Step<'_>,
        policy: &LoopPolicy,
        args: &Args,
    ) -> Result<(), String> {
        let Some(guard) = &mut self.guard else {
            return Ok(());
        };
        self.steps = self.steps.saturating_add(1);

        let mut proposal = Proposal::new(step.action);
        let mut outcome = if step.failed {
            Outcome::failure
        } else {
            Outcome::success
        }(step.result);
        if step.is_poll {
            proposal = proposal.poll(Duration::MAX);
        }
        if args.json {
            // No explanation is printed, so quotations would only take memory.
            (proposal, outcome) = (proposal.label(""), outcome.label(""));
        }
        let proposed = match step.state {
            Some(state) => Proposed::new(policy, proposal.state(state)),
            None => Proposed::new(policy, proposal),
        };
        // Recordings carry no times.
        let answer = guard.propose(proposed, Duration::ZERO).and_then(|number| {
            guard.record(number, Observed::new(policy, outcome), Duration::ZERO)
        });
        match answer {
            Ok(None) => {}
            Ok(Some(finding)) | Err(LoopError::Refused(finding)) => {
                self.finding.get_or_insert(finding);
            }
            Err(LoopError::Stopped(exit)) => {
                (self.guard, self.finding) = (None, Some(exit.finding().clone()));
            }
            Err(other) => return Err(other.to_string()),
        }
        Ok(())
    }

    /// An estimate of the bytes that the run takes, from above.
    pub(super) fn size(&self, args: &Args) -> usize {
        // The run's own fields, with its places in the maps of open runs.
        const RUN: usize = 400;
        const GUARD: usize = 1000;
        const STEP: usize = 128;
        const QUOTATIONS: usize = 224;

        let slots = self.steps.clamp(4, args.window).next_power_of_two();
        let guard = GUARD + slots * if args.json { STEP } else { STEP + QUOTATIONS };
        let finding = self.finding.as_ref().map_or(0, |finding| {
            2 * (finding.explanation().len() + size_of_val(finding.steps()))
        });
        RUN + 4 * self.id.len() + finding + self.guard.as_ref().map_or(0, |_| guard)
    }

    pub(super) fn verdict(&self) -> Verdict {
        match (&self.guard, &self.finding) {
            (None, _) => Verdict::Stop,
            (_, Some(_)) => Verdict::Warn,
            (_, None) => Verdict::Ok,
        }
    }

    pub(super) fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        write!(
            out,
            r#"{{"run": {}, "verdict": "{}", "#,
            self.id,
            self.word()
        )?;
        match &self.finding {
            Some(found) => writeln!(
                out,
                r#""step": {}, "rule": "{}"}}"#,
                found.step(),
                found.rule()
            ),
            None => writeln!(out, r#""step": null, "rule": null}}"#),
        }
    }

    /// A person needs to see only the runs that the guard would act on.
    pub(super) fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Some(finding) = &self.finding else {
            return Ok(());
        };
        let id = crate::terminal::plain(&self.id);
        writeln!(out, "{} {id} at {finding}", self.word())
    }

    fn word(&self) -> &'static str {
        match self.verdict() {
            Verdict::Ok => "ok",
            Verdict::Warn => "warn",
            Verdict::Stop => "stop",
        }
    }
}
