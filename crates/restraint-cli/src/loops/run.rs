//! One run that is being replayed.

use std::{
    io::{self, Write},
    time::Duration,
};

use restraint_core::loops::{
    Finding, LoopPolicy, Observed, Outcome, Proposal, Proposed,
    transcript::{Event, Reader, Replay},
};

use super::{
    args::Args,
    step::{Step, explain},
};

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Ok,
    Warn,
    Stop,
}

pub(super) struct Run {
    /// As JSON.
    pub(super) id: String,
    /// Its place among the runs, by when it began.
    pub(super) order: u64,
    steps: usize,
    reader: Reader,
    /// `None` once the run is stopped or has ended.
    replay: Option<Box<Replay>>,
    verdict: Verdict,
    /// The stop, or else the first warning or refusal.
    finding: Option<Finding>,
}

impl Run {
    pub(super) fn new(id: String, order: u64, policy: &LoopPolicy, args: &Args) -> Self {
        Self {
            id,
            order,
            steps: 0,
            reader: Reader::default(),
            replay: Some(Box::new(Replay::new(policy, !args.json))),
            verdict: Verdict::Ok,
            finding: None,
        }
    }

    pub(super) fn take_step(
        &mut self,
        step: &Step<'_>,
        policy: &LoopPolicy,
        args: &Args,
    ) -> Result<(), String> {
        let Some(replay) = &mut self.replay else {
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
        let mut observed = Observed::new(policy, outcome);
        if !args.json {
            observed = observed.noting_noise(policy, &step.result);
        }
        let judged = replay.step(proposed, observed);
        if replay.stop().is_some() {
            self.end();
        }
        judged.map_err(|error| error.to_string())
    }

    pub(super) fn take_message(&mut self, json: &str, args: &Args) -> Result<(), String> {
        let events = self.reader.read(json).map_err(|error| explain(&error))?;
        let Some(replay) = &mut self.replay else {
            return Ok(());
        };
        for event in &events {
            self.steps += usize::from(matches!(event, Event::Call(_)));
            replay.follow(event, &args.poll);
        }
        if replay.stop().is_some() {
            self.end();
        }
        Ok(())
    }

    /// Settles the verdict, and frees all else.
    pub(super) fn end(&mut self) {
        let Some(mut replay) = self.replay.take() else {
            return;
        };
        replay.finish();
        (self.verdict, self.finding) = match (replay.stop(), replay.first_warning()) {
            (Some(stop), _) => (Verdict::Stop, Some(stop.clone())),
            (None, Some(warning)) => (Verdict::Warn, Some(warning.clone())),
            (None, None) => (Verdict::Ok, None),
        };
    }

    /// An estimate of the bytes that the run takes, from above.
    pub(super) fn size(&self, args: &Args) -> usize {
        // The run's own fields, with its places in the maps of open runs.
        const RUN: usize = 400;
        const GUARD: usize = 1400;
        const STEP: usize = 128;
        const QUOTATIONS: usize = 248;
        const WAITING_CALL: usize = 1000;

        let size_of =
            |finding: &Finding| 2 * (finding.explanation().len() + size_of_val(finding.steps()));
        let slots = self.steps.clamp(4, args.window).next_power_of_two();
        let window = slots * if args.json { STEP } else { STEP + QUOTATIONS };
        let replay = self.replay.as_ref().map_or(0, |replay| {
            // It keeps its latest warning too.
            let warnings = 2 * replay.first_warning().map_or(0, size_of);
            GUARD + window + warnings + WAITING_CALL * replay.waiting()
        });
        RUN + 4 * self.id.len() + replay + self.finding.as_ref().map_or(0, size_of)
    }

    /// It stands once the run has [ended](Self::end).
    pub(super) fn verdict(&self) -> Verdict {
        self.verdict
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
