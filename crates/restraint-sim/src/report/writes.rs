//! Which writes can be applied twice, and whose retries do it.

use std::cmp::Reverse;

use super::text::{count, hop, list, main_causes};
use super::ways::Way;
use crate::run::Comparison;
use crate::system::System;

/// A finding for each service, the worst first.
pub(super) fn applied_twice(system: &System, comparison: &Comparison, ways: &[Way]) -> Vec<String> {
    let mut findings = Vec::new();
    for (index, service) in system.services.iter().enumerate() {
        let applied = comparison.each(|outcome| outcome.services[index].duplicate_writes());
        let [plain, restraint] = comparison.each(|outcome| {
            let duplicates = outcome.services[index].duplicates.iter();
            let causes = main_causes(duplicates.map(|(hop, writes)| (*hop, *writes as f64)));
            let hops: Vec<_> = causes.iter().map(|(it, _)| hop(system, *it)).collect();
            (!hops.is_empty()).then(|| list(&hops, "and"))
        });
        let risk = Risk::of(system, ways, index);
        let mut text = format!("A write to {} can be applied twice.", service.name);
        if let Some(hops) = plain {
            text += &format!(" Plain retries of {hops} repeat it.");
        } else if applied == [0, 0] && !risk.plain.is_empty() {
            let hops = list(&risk.plain, "or");
            text +=
                &format!(" Plain retries of {hops} would repeat it after a late or lost answer.");
        } else if applied == [0, 0] {
            continue;
        }
        if let Some(hops) = restraint {
            text +=
                &format!(" Even restraint repeats it, since it takes {hops} as safe to repeat.");
        } else if let Some(hop) = risk.restraint {
            text +=
                &format!(" Even restraint may repeat it, since it takes {hop} as safe to repeat.");
        }
        text += &match applied.map(count) {
            _ if applied == [0, 0] => " No write was applied twice in this run.".to_owned(),
            [plain, restraint] => format!(
                " Writes that were applied twice: {plain} with plain retries, and {restraint} with \
                 restraint."
            ),
        };
        findings.push((applied, text));
    }
    findings.sort_by_key(|([plain, restraint], _)| Reverse((*restraint, *plain)));
    findings.into_iter().map(|(_, text)| text).collect()
}

/// The hops that may repeat a write to a service, whether or not they did.
#[derive(Default)]
struct Risk {
    plain: Vec<String>,
    restraint: Option<String>,
}

impl Risk {
    /// That of its first writer that has any, unless a later one has it even with restraint.
    fn of(system: &System, ways: &[Way], service: usize) -> Self {
        let mut worst = Self::default();
        for (caller, way) in system.services.iter().zip(ways) {
            for (call, link) in caller.calls() {
                if !call.is_write || link.to != service || link.policy.idempotency_keys {
                    continue;
                }
                let hop = format!("{} → {}", caller.name, system.services[service].name);
                let way = way.then(hop, &link.policy, false);
                let is_worse = worst.restraint.is_none() && way.repeats_as_a_read.is_some();
                if worst.plain.is_empty() || is_worse {
                    worst = Self {
                        plain: way.hops.into_iter().map(|(hop, _)| hop).collect(),
                        restraint: way.repeats_as_a_read,
                    };
                }
            }
        }
        worst
    }
}
