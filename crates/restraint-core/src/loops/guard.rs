use std::time::Duration;

use super::{
    Cost, Exit, Finding, Fingerprint, GuardState, LoopError, LoopPolicy, Observed, Proposed,
    Reason, Rule, detect,
    finding::Alarm,
    proposal::{Action, Kind},
    state::{InFlight, Memory},
    window::{Entry, Novelty, Status},
};

/// The most steps that may wait for their results at once.
pub const MAX_IN_FLIGHT: usize = 1024;

/// Watches one run.
///
/// Each call is handed `elapsed`, the time since the run began, restarts included. The guard keeps
/// the largest value that it has seen.
#[derive(Debug, Clone)]
pub struct Guard {
    policy: LoopPolicy,
    state: GuardState,
    /// Steps that were in flight when the state was stored, and that nobody has taken over.
    orphans: Vec<u64>,
}

impl Guard {
    /// Begins a run.
    pub fn new(policy: LoopPolicy) -> Self {
        let state = GuardState::new(policy.settings().limits);
        Self::resume(policy, state)
    }

    /// Continues a run. It keeps the budgets that it began with, whatever `policy` says.
    ///
    /// Steps that were in flight count as lost at the next proposal, unless they are recorded or
    /// [adopted](Self::adopt_unfinished) first.
    pub fn resume(policy: LoopPolicy, state: GuardState) -> Self {
        let orphans = state.in_flight.iter().map(|flight| flight.step).collect();
        Self {
            policy,
            state,
            orphans,
        }
    }

    /// All that must be stored to resume.
    pub fn state(&self) -> &GuardState {
        &self.state
    }

    /// Takes over the steps that were in flight before the restart, to record their results.
    pub fn adopt_unfinished(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.orphans)
    }

    /// What is left of the time budget, if there is one.
    pub fn time_left(&self) -> Option<Duration> {
        Some(
            self.state
                .limits
                .time?
                .saturating_sub(self.state.spent.time()),
        )
    }

    /// Brings the clock up to date without judging anything.
    pub fn advance_to(&mut self, elapsed: Duration) {
        self.state.spent.advance_to(elapsed);
    }

    /// Checks the time budget between steps.
    ///
    /// # Errors
    ///
    /// The run is stopped.
    pub fn check(&mut self, elapsed: Duration) -> Result<(), LoopError> {
        self.check_running()?;
        self.advance_to(elapsed);
        self.check_budgets(self.state.spent.turns())
    }

    /// Gives the run another chance: lifts its stop, takes the policy's budgets, and forgets what
    /// the detectors saw. What was spent stays spent.
    pub fn reopen(&mut self) {
        self.state.limits = self.policy.settings().limits;
        self.state.exit = None;
        self.state.memory = Memory::default();
    }

    /// Charges a proposal, and gives it a step number if it may run.
    ///
    /// # Errors
    ///
    /// The action must not run. The state has changed even so.
    pub fn propose(&mut self, proposed: Proposed, elapsed: Duration) -> Result<u64, LoopError> {
        let Proposed {
            action,
            estimate,
            reason,
        } = proposed;
        self.check_running()?;
        self.advance_to(elapsed);
        self.state.spent.charge_turn(estimate);
        let step = self.state.spent.turns();
        self.check_budgets(step)?;
        for orphan in self.adopt_unfinished() {
            self.record(orphan, Observed::lost(), elapsed)?;
        }
        let action = action.map_err(LoopError::Unreadable)?;
        self.admit(&action, reason.as_ref(), step)?;
        self.state.in_flight.push(InFlight {
            step,
            action,
            estimate,
        });
        Ok(step)
    }

    /// Gives a number to a step that is not to be judged.
    pub(super) fn pass_over(&mut self) {
        self.state.spent.charge_turn(Cost::default());
    }

    /// Settles a step's cost and judges its result, which may earn a warning. A step that is not
    /// in flight is ignored, so recording twice does no harm.
    ///
    /// # Errors
    ///
    /// The run is stopped, or the result could not be read and counts as lost.
    pub fn record(
        &mut self,
        step: u64,
        observed: Observed,
        elapsed: Duration,
    ) -> Result<Option<Finding>, LoopError> {
        self.advance_to(elapsed);
        self.orphans.retain(|&orphan| orphan != step);
        let Some(at) = self
            .state
            .in_flight
            .iter()
            .position(|flight| flight.step == step)
        else {
            return self.check_running().map(|()| None);
        };
        let InFlight {
            action, estimate, ..
        } = self.state.in_flight.remove(at);
        self.state
            .spent
            .settle(estimate, observed.cost.unwrap_or(estimate));
        if let Some(exit) = &mut self.state.exit {
            exit.spent = self.state.spent;
        }
        self.check_running()?;

        let unreadable = observed.result.clone().err();
        let alarm = self.judge(step, action, observed);
        self.check_budgets(step)?;
        match (alarm, unreadable) {
            (Some(Alarm::Stop(finding)), _) => Err(self.stop(finding)),
            (_, Some(error)) => Err(LoopError::Unreadable(error)),
            (Some(Alarm::Warn(finding)), None) => Ok(Some(finding)),
            (None, None) => Ok(None),
        }
    }

    fn admit(
        &mut self,
        action: &Action,
        reason: Option<&Reason>,
        step: u64,
    ) -> Result<(), LoopError> {
        let settings = self.policy.settings();
        let GuardState {
            memory,
            spent,
            in_flight,
            ..
        } = &mut self.state;
        if in_flight.len() >= MAX_IN_FLIGHT {
            let text = format!("{MAX_IN_FLIGHT} steps are still waiting for their results.");
            return Err(LoopError::Refused(Finding::new(
                Rule::TooManyInFlight,
                step,
                vec![],
                text,
            )));
        }
        if let Kind::Poll(budget) = action.kind {
            let expired = memory
                .polls
                .expired(action, budget, step, spent.time(), settings.window);
            return expired.map_or(Ok(()), |finding| Err(self.stop(finding)));
        }
        if let Some(finding) = detect::state_again(&memory.window, settings, action, step) {
            return Err(self.stop(finding));
        }
        if let Some(finding) = detect::failed_before(&memory.window, settings, action, step) {
            return Err(self.refuse(finding));
        }
        if !settings.require_reasons {
            return Ok(());
        }
        let objection = match reason {
            Some(reason) => memory
                .reasons
                .accept(reason, step, &mut memory.window, settings.window)
                .err(),
            // Until there is a result, there is nothing to continue from.
            None if memory.window.0.is_empty() => None,
            None => Some("It gave no reason.".to_owned()),
        };
        objection.map_or(Ok(()), |objection| {
            let text = format!(
                "{} was not run. {objection} Name new evidence, a changed hypothesis or a \
                 smaller work item.",
                action.label,
            );
            Err(self.refuse(Finding::new(Rule::Unjustified, step, vec![step], text)))
        })
    }

    /// Enters a finished step in the memory, and asks the detectors.
    fn judge(&mut self, step: u64, action: Action, observed: Observed) -> Option<Alarm> {
        let (settings, memory) = (self.policy.settings(), &mut self.state.memory);
        let Observed {
            result,
            status,
            label,
            measures,
            ..
        } = observed;
        let (result, status) = result.map_or((Fingerprint::NOTHING, Status::Lost), |r| (r, status));
        let (is_poll, is_narration) = (action.is_poll(), action.kind == Kind::Narration);
        let progress = memory.phases.report(&measures, step, is_poll, settings);

        let novelty = Novelty::Result;
        let mut entry = Entry {
            step,
            action,
            result,
            label,
            status,
            novelty,
            cited: false,
        };
        if !progress.new_low || is_narration {
            entry.novelty = memory.window.novelty_of(&entry);
        }
        if entry.is_new() {
            memory.refusals = 0;
        } else if is_poll {
            // A long wait must not push the steps before it out of the window.
            return None;
        }
        if entry.novelty == Novelty::Result {
            memory.reasons.saw_new_result();
        }
        if entry.is_progress() && !is_poll {
            memory.polls.clear();
        }
        memory.window.push(entry, settings.window);

        let [rank, goals] = progress.alarms;
        let alarms = [rank, detect::after_step(&memory.window, settings), goals];
        alarms
            .into_iter()
            .flatten()
            .min_by_key(|alarm| matches!(alarm, Alarm::Warn(_)))
    }

    fn check_running(&self) -> Result<(), LoopError> {
        match &self.state.exit {
            Some(exit) => Err(LoopError::Stopped(Box::new(exit.clone()))),
            None => Ok(()),
        }
    }

    fn check_budgets(&mut self, step: u64) -> Result<(), LoopError> {
        let Some((budget, limit)) = self.state.limits.overspent(&self.state.spent) else {
            return Ok(());
        };
        let text = format!("The budget of {limit} is used up.");
        Err(self.stop(Finding::new(Rule::Budget(budget), step, vec![], text)))
    }

    fn refuse(&mut self, finding: Finding) -> LoopError {
        let refusals = &mut self.state.memory.refusals;
        *refusals = refusals.saturating_add(1);
        match self.policy.settings().stop_after_refusals {
            Some(most) if *refusals >= most => self.stop(finding),
            _ => LoopError::Refused(finding),
        }
    }

    fn stop(&mut self, finding: Finding) -> LoopError {
        let exit = Exit {
            finding,
            spent: self.state.spent,
        };
        self.state.exit = Some(exit.clone());
        LoopError::Stopped(Box::new(exit))
    }
}
