//! The settings that `restraint loops` and the proxy have in common.

use crate::loops::{
    Budget, Fingerprinter, InvalidSetting, LoopPolicy, LoopPolicyBuilder, Pattern, Rule, Threshold,
};

/// What counts as the same, and how much of it is too much.
#[derive(Debug, Clone, Copy)]
pub struct Tuning<'a> {
    /// How many steps are remembered.
    pub window: usize,
    /// Those that differ from the defaults.
    pub thresholds: &'a [(Rule, Threshold)],
    /// Ignored in actions, states and results.
    pub fields: &'a [String],
    /// Likewise.
    pub patterns: &'a [Pattern],
    /// Likewise.
    pub regexes: &'a [String],
    /// Whether the noise in results counts as a difference.
    pub keep_noise: bool,
}

impl Tuning<'_> {
    /// A policy with no budgets. It refuses nothing, since the steps have been taken already.
    ///
    /// # Errors
    ///
    /// A regular expression is not valid.
    pub fn builder(&self) -> Result<LoopPolicyBuilder, InvalidSetting> {
        let chosen = self.ignoring(Fingerprinter::new().ignore_call_ids())?;
        let results = if self.keep_noise {
            chosen.clone()
        } else {
            self.ignoring(Fingerprinter::without_noise_or_ids())?
        };
        let mut policy = LoopPolicy::builder()
            .unlimited(Budget::ALL)
            .refuse_after_failures(None)
            .window(self.window)
            .actions(chosen.clone())
            .states(chosen)
            .results(results);
        for &(rule, threshold) in self.thresholds {
            policy = policy.threshold(rule, threshold);
        }
        Ok(policy)
    }

    fn ignoring(&self, base: Fingerprinter) -> Result<Fingerprinter, InvalidSetting> {
        let base = self
            .patterns
            .iter()
            .copied()
            .fold(base, Fingerprinter::ignore_pattern);
        let base = self.fields.iter().fold(base, Fingerprinter::ignore_field);
        self.regexes
            .iter()
            .try_fold(base, |base, regex| base.ignore_regex(regex))
    }
}
