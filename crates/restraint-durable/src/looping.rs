//! A loop under the loop guard, as a step of a run.
//!
//! The loop's state, the guard's and the next action are written in the transaction that records
//! the last answer. So a restart loses no lap, and charges none twice.

use std::ops::ControlFlow;
use std::sync::Arc;

use restraint::loops::{Finding, GuardState, LoopError, LoopPolicy, Outcome, Proposal};
use restraint_core::loops::{Guard, Observed, Proposed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::{Kind, Turn, encode};
use crate::{JobBuilder, Step, StepRecord, Timestamp};

/// Refused proposals in a row that stop a loop, whatever its policy allows.
const MAX_REFUSALS: usize = 100;

/// The state of an agent or controller that acts until it is done. See [`JobBuilder::repeat`].
///
/// Its methods must do no I/O and may be called again on the same state. Whatever touches the
/// world, asking a model included, is an action.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use restraint::loops::{Budget, LoopPolicy, Outcome};
/// use restraint::{BoxError, Dependency};
/// use restraint_durable::{Call, Job, Loop, Step, Store};
/// use serde::{Deserialize, Serialize};
///
/// /// Follows links until a page has none.
/// #[derive(Serialize, Deserialize)]
/// struct Crawl(Option<u32>);
///
/// impl Loop for Crawl {
///     type Input = u32;
///     type Action = u32;
///     type Answer = Option<u32>;
///     type Output = ();
///
///     fn start(page: u32) -> Self {
///         Self(Some(page))
///     }
///
///     fn next(&self) -> ControlFlow<(), u32> {
///         self.0.map_or(ControlFlow::Break(()), ControlFlow::Continue)
///     }
///
///     fn observe(&mut self, _page: u32, link: Option<u32>) -> Outcome<impl Serialize> {
///         self.0 = link;
///         Outcome::success(link)
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open(dir.path().join("runs.db")).await?;
/// # let site = Dependency::builder("site").build()?;
/// // Two pages that link to each other.
/// let fetch = async |call: Call<u32>| Ok::<_, BoxError>(Some(1 - call.input()));
/// let policy = LoopPolicy::builder().unlimited(Budget::ALL).build()?;
/// let crawl = Job::builder(&store, "crawl")
///     .repeat::<Crawl>(policy, Step::new("fetch", &site, fetch).repeatable())
///     .build()?;
/// let stopped = crawl.run("c-1", &0).await.unwrap_err();
/// assert!(stopped.to_string().contains("failed (loop)"));
/// # Ok(()) }
/// ```
pub trait Loop: Serialize + DeserializeOwned {
    /// The run's input.
    type Input: DeserializeOwned;
    /// What a turn does.
    type Action: Serialize + DeserializeOwned;
    /// What comes of an action. A failure that the loop should see and work around is an answer.
    type Answer: DeserializeOwned;
    /// What the loop ends with.
    type Output: Serialize;

    /// The state to begin in.
    fn start(input: Self::Input) -> Self;

    /// The next action, or the output if there is no more to do.
    fn next(&self) -> ControlFlow<Self::Output, Self::Action>;

    /// Describes an action to the guard, with any estimate of its cost.
    fn propose(&self, action: &Self::Action) -> Proposal<impl Serialize, impl Serialize> {
        Proposal::new(action)
    }

    /// Takes in an action's answer, and describes it to the guard.
    fn observe(&mut self, action: Self::Action, answer: Self::Answer) -> Outcome<impl Serialize>;

    /// Hears that the guard has warned of a loop or refused an action.
    fn warned(&mut self, _finding: &Finding) {}
}

impl<I: DeserializeOwned, O> JobBuilder<I, O> {
    /// Adds a loop that `policy` guards. `act` carries out each action, with attempts and an
    /// idempotency key of its own for each turn.
    ///
    /// A loop that the guard stops gives up as `act` says. If an operator resumes it, it gets the
    /// policy's budgets as they are then, less what it has spent.
    pub fn repeat<L: Loop<Input = I>>(
        self,
        policy: LoopPolicy,
        act: Step<L::Action, L::Answer>,
    ) -> JobBuilder<I, L::Output> {
        let mut plan = act.plan;
        plan.kind = Kind::Loop;
        plan.steer = Some(Arc::new(move |input, step, now| {
            steer::<L>(&policy, input, step, now)
        }));
        self.then(plan, act.compensations)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    began: Timestamp,
    state: GuardState,
}

fn steer<L: Loop>(
    policy: &LoopPolicy,
    input: &Value,
    step: &mut StepRecord,
    now: Timestamp,
) -> Result<(), String> {
    let (mut state, mut guard, began) = match read::<Option<Stored>>("guard", &step.guard)? {
        None => (
            L::start(read("input", input)?),
            Guard::new(policy.clone()),
            now,
        ),
        Some(Stored { began, state }) => {
            let guard = Guard::resume(policy.clone(), state);
            (read("state", &step.result)?, guard, began)
        }
    };
    // Only an operator brings a stopped loop back here.
    if guard.state().exit().is_some() {
        guard.reopen();
    }
    let elapsed = now.since(began);
    if let Some(turn) = &step.turn {
        let (action, answer) = (read("action", &turn.action)?, read("answer", &turn.answer)?);
        let observed = Observed::new(policy, state.observe(action, answer));
        // A stop is kept by the guard, and meets the next proposal.
        if let Some(number) = guard.adopt_unfinished().pop()
            && let Ok(Some(warning)) = guard.record(number, observed, elapsed)
        {
            state.warned(&warning);
        }
    }
    let next = choose(&mut state, &mut guard, policy, elapsed);
    let stored = Stored {
        began,
        state: guard.state().clone(),
    };
    (step.guard, step.result) = (write("guard", &stored)?, write("state", &state)?);
    step.turn = None;
    match next? {
        ControlFlow::Break(output) => step.complete(write("output", &output)?),
        ControlFlow::Continue(action) => {
            step.turn = Some(Turn {
                action: write("action", &action)?,
                answered: false,
                answer: Value::Null,
            });
        }
    }
    Ok(())
}

fn choose<L: Loop>(
    state: &mut L,
    guard: &mut Guard,
    policy: &LoopPolicy,
    elapsed: std::time::Duration,
) -> Result<ControlFlow<L::Output, L::Action>, String> {
    for _ in 0..MAX_REFUSALS {
        let action = match state.next() {
            ControlFlow::Continue(action) => action,
            done => return Ok(done),
        };
        let proposed = Proposed::new(policy, state.propose(&action));
        match guard.propose(proposed, elapsed) {
            Ok(_) => return Ok(ControlFlow::Continue(action)),
            Err(LoopError::Refused(finding)) => state.warned(&finding),
            Err(stopped) => return Err(stopped.to_string()),
        }
    }
    Err(format!("{MAX_REFUSALS} actions in a row were refused"))
}

fn read<T: DeserializeOwned>(what: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("the loop's {what} can't be read: {error}"))
}

fn write(what: &str, value: &impl Serialize) -> Result<Value, String> {
    encode(value).map_err(|problem| format!("the loop's {what} {problem}"))
}
