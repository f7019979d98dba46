use std::{sync::Arc, time::Duration};

use super::{Budget, Fingerprinter, InvalidSetting, Money, Rule, Threshold, budget::Limits};

const WINDOWS: std::ops::RangeInclusive<usize> = 16..=1024;

/// A loop guard's budgets and thresholds. Clones are cheap, and one policy serves many runs.
#[derive(Debug, Clone)]
pub struct LoopPolicy(Arc<Settings>);

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) limits: Limits,
    pub(super) window: usize,
    pub(super) repeated_state: Threshold,
    pub(super) repeated_step: Threshold,
    pub(super) cycle: Threshold,
    pub(super) nothing_new: Threshold,
    pub(super) no_new_result: Threshold,
    pub(super) goals: Threshold,
    pub(super) rank: Threshold,
    pub(super) refuse_after: Option<u32>,
    pub(super) stop_after_refusals: Option<u32>,
    pub(super) require_reasons: bool,
    pub(super) actions: Fingerprinter,
    pub(super) states: Fingerprinter,
    pub(super) results: Fingerprinter,
}

impl LoopPolicy {
    /// Starts from the default thresholds. Each budget must be set, or declared unlimited.
    pub fn builder() -> LoopPolicyBuilder {
        let settings = Settings {
            limits: Limits::default(),
            window: 64,
            repeated_state: Threshold::new(3, 5),
            repeated_step: Threshold::new(3, 5),
            cycle: Threshold::new(2, 3),
            nothing_new: Threshold::new(4, 6),
            no_new_result: Threshold::warn_only(5),
            goals: Threshold::new(10, 20),
            rank: Threshold::new(1, 2),
            refuse_after: Some(3),
            stop_after_refusals: Some(3),
            require_reasons: false,
            actions: Fingerprinter::new().ignore_call_ids(),
            states: Fingerprinter::new(),
            results: Fingerprinter::without_noise_or_ids(),
        };
        LoopPolicyBuilder {
            settings,
            unlimited: Vec::new(),
            thresholds: Vec::new(),
        }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.0
    }
}

/// Builds a [`LoopPolicy`].
#[derive(Debug, Clone)]
#[must_use]
pub struct LoopPolicyBuilder {
    settings: Settings,
    unlimited: Vec<Budget>,
    thresholds: Vec<(Rule, Threshold)>,
}

impl LoopPolicyBuilder {
    /// The most proposals that may run.
    pub fn turns(mut self, turns: u64) -> Self {
        self.settings.limits.turns = Some(turns);
        self
    }

    /// The longest that a run may last.
    pub fn time(mut self, time: Duration) -> Self {
        self.settings.limits.time = Some(time);
        self
    }

    /// The most tokens that a run may spend.
    pub fn tokens(mut self, tokens: u64) -> Self {
        self.settings.limits.tokens = Some(tokens);
        self
    }

    /// The most money that a run may spend.
    pub fn money(mut self, money: Money) -> Self {
        self.settings.limits.money = Some(money);
        self
    }

    /// Lets these budgets go without a limit. One that is given a limit, before or after, has it.
    pub fn unlimited(mut self, budgets: &[Budget]) -> Self {
        self.unlimited.extend(budgets);
        self
    }

    /// Changes when a detector warns and stops. [`Rule`] says what each one counts.
    pub fn threshold(mut self, rule: Rule, threshold: Threshold) -> Self {
        self.thresholds.retain(|(other, _)| *other != rule);
        self.thresholds.push((rule, threshold));
        self
    }

    /// How many steps are remembered, from 16 to 1,024. The default is 64.
    pub fn window(mut self, steps: usize) -> Self {
        self.settings.window = steps;
        self
    }

    /// Refuses an action that has failed this often since the last progress. The default is 3,
    /// and `None` never refuses.
    pub fn refuse_after_failures(mut self, failures: impl Into<Option<u32>>) -> Self {
        self.settings.refuse_after = failures.into();
        self
    }

    /// Stops a run at this many refusals with no new step between. The default is 3, and `None`
    /// leaves it to the budgets.
    pub fn stop_after_refusals(mut self, refusals: impl Into<Option<u32>>) -> Self {
        self.settings.stop_after_refusals = refusals.into();
        self
    }

    /// Refuses each proposal after the first, polls aside, that has no sound
    /// [`Reason`](super::Reason). Off by default.
    pub fn require_reasons(mut self, required: bool) -> Self {
        self.settings.require_reasons = required;
        self
    }

    /// What makes two actions the same. The default ignores only
    /// [the ids of tool calls](Fingerprinter::ignore_call_ids).
    pub fn actions(mut self, fingerprinter: Fingerprinter) -> Self {
        self.settings.actions = fingerprinter;
        self
    }

    /// What makes two states the same. The default is [`Fingerprinter::new`].
    pub fn states(mut self, fingerprinter: Fingerprinter) -> Self {
        self.settings.states = fingerprinter;
        self
    }

    /// What makes two results the same. The default is [`Fingerprinter::without_noise_or_ids`].
    pub fn results(mut self, fingerprinter: Fingerprinter) -> Self {
        self.settings.results = fingerprinter;
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// Names a budget that was neither set nor declared unlimited, or a count that could never be
    /// reached or would always be.
    pub fn build(self) -> Result<LoopPolicy, InvalidSetting> {
        let Self {
            mut settings,
            unlimited,
            thresholds,
        } = self;
        for &budget in Budget::ALL {
            if !settings.limits.is_set(budget) && !unlimited.contains(&budget) {
                let problem = format!("set a limit, or call unlimited(&[Budget::{budget:?}])");
                return Err(InvalidSetting::new(budget.name(), problem));
            }
        }
        let window = settings.window;
        if !WINDOWS.contains(&window) {
            let problem = format!(
                "{window} is not from {} to {}",
                WINDOWS.start(),
                WINDOWS.end()
            );
            return Err(InvalidSetting::new("window", problem));
        }
        check("refuse_after_failures", settings.refuse_after, 1, window)?;
        check(
            "stop_after_refusals",
            settings.stop_after_refusals,
            1,
            usize::MAX,
        )?;
        for (rule, threshold) in thresholds {
            let (slot, least, most) = match rule {
                Rule::RepeatedState => (&mut settings.repeated_state, 2, window),
                Rule::RepeatedStep => (&mut settings.repeated_step, 2, window),
                Rule::Cycle => (&mut settings.cycle, 2, window / 2),
                Rule::NothingNew => (&mut settings.nothing_new, 1, window),
                Rule::NoNewResult => (&mut settings.no_new_result, 1, window),
                Rule::GoalsNotShrinking => (&mut settings.goals, 1, usize::MAX),
                Rule::RankNotFalling => (&mut settings.rank, 1, usize::MAX),
                _ => {
                    return Err(InvalidSetting::new(
                        rule.name(),
                        "this rule has no threshold",
                    ));
                }
            };
            check(rule.name(), threshold.warn, least, most)?;
            check(rule.name(), threshold.stop, least, most)?;
            if threshold.stop.is_some() && threshold.stop < threshold.warn {
                return Err(InvalidSetting::new(
                    rule.name(),
                    "it would stop before it warns",
                ));
            }
            *slot = threshold;
        }
        Ok(LoopPolicy(Arc::new(settings)))
    }
}

fn check(
    setting: &'static str,
    count: Option<u32>,
    least: usize,
    most: usize,
) -> Result<(), InvalidSetting> {
    let problem = match count.map(|count| count as usize) {
        Some(count) if count < least => format!("{count} is too low; the least is {least}"),
        Some(count) if count > most => format!("{count} needs a larger window; this allows {most}"),
        _ => return Ok(()),
    };
    Err(InvalidSetting::new(setting, problem))
}
