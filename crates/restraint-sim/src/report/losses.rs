//! Why fewer requests succeed with restraint, where they do.

use super::text::{main_causes, percent};
use crate::run::{Comparison, Protection, Refusal};
use crate::system::{Front, System};

/// A difference in the share that succeeds that is worth a word.
const NOTABLE: f64 = 0.01;
/// A cause other than the largest is named if it has this share of the difference.
const LEAST_SHARE: f64 = 0.2;

pub(super) fn fewer_succeed(system: &System, comparison: &Comparison) -> Option<String> {
    let [plain, restraint] = comparison.each(|outcome| outcome.succeeded);
    if plain - restraint < NOTABLE {
        return None;
    }
    let (plain, restraint) = (percent(plain), percent(restraint));
    let mut text = format!("Fewer requests succeed with restraint: {restraint} against {plain}.");
    for (rank, (cause, share)) in main_causes(causes(comparison)).into_iter().enumerate() {
        let part = match share {
            _ if share > 0.5 => "Most",
            _ if share >= LEAST_SHARE || rank == 0 => "Some",
            _ => break,
        };
        text += &match cause {
            Some(refusal) => format!(
                " {part} of the difference is {}.",
                describe(system, refusal)
            ),
            None => format!(
                " {part} of the difference is requests that no protection refused. Plain retries \
                 multiply `attempts` along a chain, and go on past a caller's `deadline`. Chance \
                 plays a part too, so try another --seed."
            ),
        };
    }
    Some(text)
}

/// The requests that each protection cost, and the number that none accounts for.
///
/// Much of what a protection refuses would have failed anyway. So each step of the timeline shares
/// out only the requests by which restraint did worse in it.
fn causes(comparison: &Comparison) -> Vec<(Option<Refusal>, f64)> {
    let [plain, restraint] = comparison.each(|outcome| &outcome.timeline);
    let mut costs: Vec<_> = restraint
        .refused
        .keys()
        .map(|it| (Some(*it), 0.0))
        .collect();
    let mut unexplained = 0;
    for (step, (plain, good)) in plain.good.iter().zip(&restraint.good).enumerate() {
        let lost = plain.saturating_sub(*good);
        let refused = restraint.refused.values().map(|refused| refused[step]);
        let all: u64 = refused.clone().sum();
        for ((_, cost), refused) in costs.iter_mut().zip(refused) {
            *cost += lost.min(all) as f64 * refused as f64 / all.max(1) as f64;
        }
        unexplained += lost.saturating_sub(all);
    }
    costs.push((None, unexplained as f64));
    costs
}

/// What it refused, and where it is set.
fn describe(system: &System, Refusal { hop, protection }: Refusal) -> String {
    let (what, key) = match protection {
        Protection::Budget => ("that the retry budget could not pay to retry", "budget"),
        Protection::Allowance => ("whose request had spent its retries", "retry_allowance"),
        Protection::Breaker => ("that the breaker refused", "breaker"),
        Protection::Limit => ("that were over the limit", "admission.limit"),
        Protection::Rate => ("that were over the rate limit", "admission.rate"),
        Protection::Guard => (
            "that the overload guard held back",
            "admission.overload_guard",
        ),
        Protection::Pacing => ("that pacing held back", "pacing"),
        Protection::Hint => ("that had no time to obey Retry-After", "distrust"),
        Protection::Doubt => (
            "that may have taken effect, and so were not resent",
            "idempotency_keys",
        ),
        Protection::MaxWait => ("that had no deadline, and waited too long", "max_wait"),
    };
    let (callee, owner) = (
        &system.services[hop.to].name,
        &system.services[hop.from.unwrap_or(hop.to)],
    );
    let (name, link) = (
        &owner.name,
        owner.links.iter().find(|link| link.to == hop.to),
    );
    let is_on_link = protection != Protection::Allowance;
    let place = match (link.filter(|_| is_on_link), &owner.front) {
        (Some(link), _) if link.listener.is_none() => {
            format!("[service.{name}.dependency.{callee}]")
        }
        (None, Front::Library(..)) => format!("[service.{name}]"),
        _ => format!("the file of {name}'s proxy"),
    };
    let calls = match link {
        Some(_) => format!("calls from {name} to {callee}"),
        None => format!("requests to {name}"),
    };
    format!("{calls} {what}. The key for that is `{key}`, in {place}")
}
