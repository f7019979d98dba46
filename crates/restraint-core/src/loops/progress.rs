//! Progress that the user measures: open goals and a rank, each against its low in a phase.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Finding, Fingerprint, Rule, Threshold, finding::Alarm, policy::Settings};

/// What one outcome reported.
#[derive(Debug, Clone, Default)]
pub(super) struct Measures {
    pub(super) phase: Option<(Fingerprint, String)>,
    pub(super) goals: Option<Goals>,
    pub(super) rank: Option<u64>,
}

#[derive(Debug, Clone)]
pub(super) struct Goals {
    pub(super) count: u64,
    pub(super) names: String,
}

/// The lowest value so far. Comparing with the last one instead would let 3, 4, 3, 4 pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Low {
    value: u64,
    step: u64,
    /// Reports since then.
    stalls: u32,
}

impl Low {
    /// Returns whether `value` is below an earlier low.
    fn report(low: &mut Option<Self>, value: u64, step: u64, may_stall: bool) -> bool {
        match low {
            Some(low) if value >= low.value => {
                low.stalls = low.stalls.saturating_add(may_stall.into());
                false
            }
            _ => low
                .replace(Self {
                    value,
                    step,
                    stalls: 0,
                })
                .is_some(),
        }
    }

    fn alarm(
        self,
        threshold: Threshold,
        rule: Rule,
        step: u64,
        explain: impl FnOnce() -> String,
    ) -> Option<Alarm> {
        let stalls = self.stalls as usize;
        threshold.warns(stalls).then(|| {
            let finding = Finding::new(rule, step, vec![self.step, step], explain());
            Alarm::new(threshold.stops(stalls), finding)
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Phase {
    name: Option<Fingerprint>,
    goals: Option<Low>,
    rank: Option<Low>,
}

/// The lows of the latest phases, as many as the window has steps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Phases(VecDeque<Phase>);

#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) new_low: bool,
    pub(super) alarms: [Option<Alarm>; 2],
}

impl Phases {
    /// Takes in a step's measures. A poll waits for them to fall, so it can't stall them.
    pub(super) fn report(
        &mut self,
        measures: &Measures,
        step: u64,
        is_poll: bool,
        settings: &Settings,
    ) -> Progress {
        let mut progress = Progress::default();
        if measures.goals.is_none() && measures.rank.is_none() {
            return progress;
        }
        let name = measures.phase.as_ref().map(|(name, _)| *name);
        let known = self.0.iter().position(|phase| phase.name == name);
        let known = known.and_then(|at| self.0.remove(at));
        let mut phase = known.unwrap_or(Phase {
            name,
            goals: None,
            rank: None,
        });
        let place = || match &measures.phase {
            Some((_, label)) => format!(" in phase {label}"),
            None => String::new(),
        };

        if let Some(rank) = measures.rank {
            progress.new_low |= Low::report(&mut phase.rank, rank, step, !is_poll);
            progress.alarms[0] = phase.rank.and_then(|low| {
                low.alarm(settings.rank, Rule::RankNotFalling, step, || {
                    let (place, Low { value, step, .. }) = (place(), low);
                    format!("The rank{place} is {rank}. It must fall below step {step}'s {value}.")
                })
            });
        }
        if let Some(Goals { count, names }) = &measures.goals {
            progress.new_low |= Low::report(&mut phase.goals, *count, step, !is_poll);
            // With every goal met, the next ones start afresh.
            phase.goals.take_if(|low| low.value == 0);
            progress.alarms[1] = phase.goals.and_then(|low| {
                low.alarm(settings.goals, Rule::GoalsNotShrinking, step, || {
                    let (place, Low { value, step, .. }) = (place(), low);
                    format!(
                        "The open goals{place} have not fallen below {value} since step {step}. \
                         Still open: {names}."
                    )
                })
            });
        }
        if is_poll {
            progress.alarms = [None, None];
        }

        self.0.push_front(phase);
        self.0.truncate(settings.window);
        progress
    }
}
