use std::time::Duration;

use restraint::policy::format;
use serde::Deserialize;

use super::text::time;
use crate::run::Outcome;
use crate::system::System;

/// What the run with restraint must achieve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Expect {
    /// The most at any service.
    pub amplification: Option<f64>,
    /// The longest time to recover.
    #[serde(with = "format::optional_duration")]
    pub recovery: Option<Duration>,
    /// The least share of requests.
    pub succeeded: Option<f64>,
    /// The most writes that are applied twice.
    pub duplicate_writes: Option<u64>,
}

impl Expect {
    /// A sentence for each expectation that was missed.
    pub fn misses(&self, system: &System, outcome: &Outcome) -> Vec<String> {
        let mut misses = Vec::new();
        for (service, measured) in system.services.iter().zip(&outcome.services) {
            let (name, found) = (&service.name, measured.amplification());
            if let Some(most) = self.amplification.filter(|most| found > *most) {
                misses.push(format!(
                    "`amplification` is {found:.4} at {name}, and at most {most} is expected"
                ));
            }
        }
        if let Some(most) = self.recovery
            && outcome.recovery.is_none_or(|found| found > most)
        {
            let found = match (outcome.recovery, outcome.calm_from) {
                (Some(found), _) => format!("takes {}", time(found)),
                (None, Some(_)) => "never comes".to_owned(),
                (None, None) => "never begins, since no fault ends while requests come".to_owned(),
            };
            let most = time(most);
            misses.push(format!("`recovery` {found}, and is expected within {most}"));
        }
        let found = outcome.succeeded;
        if let Some(least) = self.succeeded.filter(|least| found < *least) {
            misses.push(format!(
                "`succeeded` is {found:.4}, and at least {least} is expected"
            ));
        }
        let found = outcome.duplicate_writes();
        if let Some(most) = self.duplicate_writes.filter(|most| found > *most) {
            misses.push(format!(
                "`duplicate_writes` is {found}, and at most {most} is expected"
            ));
        }
        misses
    }
}
