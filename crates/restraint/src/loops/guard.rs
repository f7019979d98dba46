use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use restraint_core::loops::{Guard, Observed, Proposed};
use serde::Serialize;
use tokio::time::Instant;

use super::{Exit, Finding, GuardState, LoopError, LoopPolicy, Outcome, Proposal, Spent};

/// Watches one run. Clones watch the same run.
///
/// It reads tokio's clock, and needs no runtime.
#[derive(Debug, Clone)]
pub struct LoopGuard(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    policy: LoopPolicy,
    started: Instant,
    /// How long the run had lasted at `started`.
    earlier: Duration,
    run: Mutex<Run>,
}

#[derive(Debug)]
struct Run {
    guard: Guard,
    warning: Option<Finding>,
}

impl LoopGuard {
    /// Begins a run, and starts its clock.
    pub fn new(policy: LoopPolicy) -> Self {
        Self::around(Guard::new(policy.clone()), policy, Duration::ZERO)
    }

    /// Continues a run from its stored state. `downtime` is how long ago that was taken; it is
    /// charged to the time budget.
    ///
    /// The run keeps the budgets that it began with. Its thresholds come from `policy`.
    pub fn resume(policy: LoopPolicy, state: GuardState, downtime: Duration) -> Self {
        let earlier = state.spent().time().saturating_add(downtime);
        Self::around(Guard::resume(policy.clone(), state), policy, earlier)
    }

    fn around(guard: Guard, policy: LoopPolicy, earlier: Duration) -> Self {
        let run = Mutex::new(Run {
            guard,
            warning: None,
        });
        Self(Arc::new(Shared {
            policy,
            started: Instant::now(),
            earlier,
            run,
        }))
    }

    /// Charges a proposal to the budgets, and decides whether it may run.
    ///
    /// # Errors
    ///
    /// The action must not run. Unless the run is [stopped](LoopError::Stopped), another may.
    pub fn propose(
        &self,
        proposal: Proposal<impl Serialize, impl Serialize>,
    ) -> Result<Turn, LoopError> {
        let proposed = Proposed::new(&self.0.policy, proposal);
        let step = self.decide(|run, elapsed| run.guard.propose(proposed, elapsed))?;
        Ok(self.turn(step))
    }

    /// Checks between steps, such as before asking a model, that the run may go on.
    ///
    /// # Errors
    ///
    /// The run is stopped, perhaps just now by its time budget.
    pub fn check(&self) -> Result<(), LoopError> {
        self.decide(|run, elapsed| run.guard.check(elapsed))
    }

    /// Hands out the turns that had no result when the state was stored, so that their results
    /// can be recorded. Any that are left here count as lost at the next proposal.
    pub fn take_unfinished(&self) -> Vec<Turn> {
        let steps = self.run().guard.adopt_unfinished();
        steps.into_iter().map(|step| self.turn(step)).collect()
    }

    /// Takes the latest warning, which is how one gets out of a [layer](super::LoopGuardLayer).
    pub fn take_warning(&self) -> Option<Finding> {
        self.run().warning.take()
    }

    /// Why the run was stopped, if it was.
    pub fn exit(&self) -> Option<Exit> {
        self.run().guard.state().exit().cloned()
    }

    /// What the run has spent.
    pub fn spent(&self) -> Spent {
        self.run().guard.state().spent()
    }

    /// What is left of the time budget, if there is one.
    pub fn time_left(&self) -> Option<Duration> {
        self.run().guard.time_left()
    }

    /// The latest steps as text of at most `max_bytes`. See [`GuardState::history`].
    pub fn history(&self, max_bytes: usize) -> String {
        self.run().guard.state().history(max_bytes)
    }

    /// All that is needed to [resume](Self::resume). Store it after each proposal and each result.
    pub fn state(&self) -> GuardState {
        self.run().guard.state().clone()
    }

    /// Gives the run another chance: lifts its stop, takes this guard's policy's budgets, and
    /// forgets what the detectors saw. What was spent stays spent.
    pub fn reopen(&self) {
        self.run().guard.reopen();
    }

    fn turn(&self, step: u64) -> Turn {
        Turn {
            guard: self.clone(),
            step,
            recorded: false,
        }
    }

    fn record(&self, step: u64, observed: Observed) -> Result<Option<Finding>, LoopError> {
        let warning = self.decide(|run, elapsed| {
            let warning = run.guard.record(step, observed, elapsed)?;
            if warning.is_some() {
                run.warning.clone_from(&warning);
            }
            Ok(warning)
        })?;
        if let Some(warning) = &warning {
            tracing::warn!(target: "restraint", rule = %warning.rule(), step, "a run may be looping");
        }
        Ok(warning)
    }

    /// Makes a decision under the lock, and logs it outside. Logs quote none of the user's values.
    fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Run, Duration) -> Result<T, LoopError>,
    ) -> Result<T, LoopError> {
        let mut run = self.run();
        let state = run.guard.state();
        let (was_running, elapsed) = (state.exit().is_none(), state.spent().time());
        let decided = decision(&mut run, elapsed);
        drop(run);
        match &decided {
            Err(LoopError::Stopped(exit)) if was_running => {
                let (rule, step) = (exit.finding().rule(), exit.finding().step());
                tracing::warn!(target: "restraint", %rule, step, spent = %exit.spent(), "a run was stopped");
            }
            Err(LoopError::Refused(finding)) => {
                let (rule, step) = (finding.rule(), finding.step());
                tracing::warn!(target: "restraint", %rule, step, "an action was refused");
            }
            Err(LoopError::Unreadable(_)) => {
                tracing::warn!(target: "restraint", "a step could not be serialized")
            }
            _ => {}
        }
        decided
    }

    /// Locks the run, with its clock brought up to date.
    fn run(&self) -> MutexGuard<'_, Run> {
        let elapsed = self.0.earlier.saturating_add(self.0.started.elapsed());
        let mut run = crate::sync::lock(&self.0.run);
        run.guard.advance_to(elapsed);
        run
    }
}

/// Leave to run one action.
///
/// Dropping it records that no answer came. The estimate stays charged, and an action that keeps
/// getting no answer is a loop like any other.
#[derive(Debug)]
#[must_use = "record the action's outcome"]
pub struct Turn {
    guard: LoopGuard,
    step: u64,
    recorded: bool,
}

impl Turn {
    /// This step's number. A run's first proposal is step 1.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// Settles the step's cost and judges its result. Returns a warning if it earned one.
    ///
    /// # Errors
    ///
    /// The run is stopped, or the result could not be serialized and counts as no answer.
    pub fn record(
        mut self,
        outcome: Outcome<impl Serialize>,
    ) -> Result<Option<Finding>, LoopError> {
        let observed = Observed::new(&self.guard.0.policy, outcome);
        self.recorded = true;
        self.guard.record(self.step, observed)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.recorded {
            // The guard keeps a warning or a stop for its next caller.
            let _ = self.guard.record(self.step, Observed::lost());
        }
    }
}
