//! The detectors that read the window.
//!
//! They share one principle: repetition earns a warning, but only repetition with nothing new in
//! between earns a stop. A test that is rerun after each edit is not a loop.

use super::{
    Finding, Rule, Threshold,
    finding::{Alarm, name_steps},
    policy::Settings,
    proposal::{Action, Kind},
    window::{Entry, Novelty, Status, Window, steps_of},
};

/// Judges the newest step. A stop outranks a warning; among equals the most specific rule wins.
pub(super) fn after_step(window: &Window, settings: &Settings) -> Option<Alarm> {
    let newest = window.0.back().filter(|newest| !newest.action.is_poll())?;
    let lap = Lap::find(window);
    let repeats = |since| window.back_to(since).filter(|old| old.repeats(newest));
    let circling = circling(window);
    let known_results = window.since(Novelty::Result).count();

    let in_circles = || {
        let steps = steps_of(window.since(Novelty::Step));
        let what = quote(window.since(Novelty::Step));
        let text = format!("Nothing new came of {}: {what}.", name_steps(&steps));
        Finding::new(Rule::NothingNew, newest.step, steps, text)
    };
    let nothing_learned = || {
        let steps = steps_of(window.since(Novelty::Result));
        let text = format!(
            "No new result came of {}. Last, {newest}.",
            name_steps(&steps)
        );
        Finding::new(Rule::NoNewResult, newest.step, steps, text)
    };
    let repeated = |steps: Vec<u64>| {
        let text = format!("{newest} {} times, at {}.", steps.len(), name_steps(&steps));
        Finding::new(Rule::RepeatedStep, newest.step, steps, text)
    };

    // A cycle also raises the other counts, but only its own threshold judges it.
    if let Some(lap) = lap.filter(|_| settings.cycle != Threshold::OFF) {
        let fills_window = lap.length >= settings.window;
        if settings.cycle.stops(if fills_window {
            usize::MAX
        } else {
            lap.begun()
        }) {
            return Some(Alarm::Stop(lap.finding(window, newest)));
        }
    } else if settings.repeated_step.stops(repeats(Novelty::Step).count()) {
        return Some(Alarm::Stop(repeated(steps_of(repeats(Novelty::Step)))));
    } else if settings.nothing_new.stops(circling) {
        return Some(Alarm::Stop(in_circles()));
    }
    if settings.no_new_result.stops(known_results) {
        return Some(Alarm::Stop(nothing_learned()));
    }

    let lately = lately(window, newest, settings.repeated_step);
    let warning = if let Some(lap) = lap.filter(|lap| settings.cycle.warns(lap.finished())) {
        lap.finding(window, newest)
    } else if settings
        .repeated_step
        .warns(repeats(Novelty::Result).count())
    {
        repeated(steps_of(repeats(Novelty::Result)))
    } else if !newest.is_new() && settings.repeated_step.warns(lately.clone().count()) {
        repeated(steps_of(lately))
    } else if settings
        .repeated_state
        .warns(in_same_state(window, &newest.action).count())
    {
        repeated_state(
            &newest.action,
            newest.step,
            steps_of(in_same_state(window, &newest.action)),
        )
    } else if settings.nothing_new.warns(circling) {
        in_circles()
    } else if settings.no_new_result.warns(known_results) {
        nothing_learned()
    } else {
        return None;
    };
    Some(Alarm::Warn(warning))
}

/// Stops an action that is proposed once too often in one state, before it runs again.
pub(super) fn state_again(
    window: &Window,
    settings: &Settings,
    action: &Action,
    step: u64,
) -> Option<Finding> {
    let earlier = in_same_state(window, action);
    settings
        .repeated_state
        .stops(earlier.clone().count() + 1)
        .then(|| {
            let mut steps = steps_of(earlier);
            steps.push(step);
            repeated_state(action, step, steps)
        })
}

/// Refuses an action that has failed too often since anything last made progress.
pub(super) fn failed_before(
    window: &Window,
    settings: &Settings,
    action: &Action,
    step: u64,
) -> Option<Finding> {
    let same = |old: &&Entry| old.action.key == action.key;
    let failures = window
        .newest_first()
        .take_while(|old| !(old.is_progress() || same(old) && old.status == Status::Succeeded))
        .filter(|old| same(old) && old.status == Status::Failed);
    if failures.clone().count() < settings.refuse_after? as usize {
        return None;
    }
    let last = &failures.clone().next()?.label;
    let steps = steps_of(failures);
    let text = format!(
        "{} was not run. It failed at {}, last with {last}, and nothing has changed since.",
        action.label,
        name_steps(&steps),
    );
    Some(Finding::new(Rule::RepeatedFailure, step, steps, text))
}

fn in_same_state<'a>(
    window: &'a Window,
    action: &'a Action,
) -> impl Iterator<Item = &'a Entry> + Clone {
    let reach = if action.state.is_some() {
        usize::MAX
    } else {
        0
    };
    window
        .newest_first()
        .take(reach)
        .filter(|old| old.action.key == action.key)
}

fn repeated_state(action: &Action, step: u64, steps: Vec<u64>) -> Finding {
    let text = format!(
        "{} was proposed in the same state at {}.",
        action.label,
        name_steps(&steps)
    );
    Finding::new(Rule::RepeatedState, step, steps, text)
}

/// Repeats of `newest` among so few steps that enough for a warning would make up half of them.
/// Those deserve one even if new steps came between.
fn lately<'a>(
    window: &'a Window,
    newest: &'a Entry,
    threshold: Threshold,
) -> impl Iterator<Item = &'a Entry> + Clone {
    let reach = 2 * threshold.warn.unwrap_or(0) as usize;
    window
        .newest_first()
        .take(reach)
        .filter(|old| old.repeats(newest))
}

/// The length of the current stretch without a new step, if the run is going round in it.
///
/// One pass over known steps, such as a list of checks after an edit, is not going round. Neither
/// is a single return to a step, nor waiting on one.
fn circling(window: &Window) -> usize {
    let length = window.since(Novelty::Step).count();
    let (start, end) = (window.0.len() - length, window.0.len());
    let comes_round = |&at: &usize| {
        let (entry, previous) = (&window.0[at], &window.0[at - 1]);
        let mut earlier = window.0.range(start..at);
        match (entry.action.kind, entry.status) {
            (Kind::Narration, _) => previous.action.kind == Kind::Narration,
            _ if entry.repeats(previous) => false,
            (_, Status::Failed) => earlier.any(|old| old.has_result_of(entry)),
            _ => earlier.any(|old| old.repeats(entry)),
        }
    };
    if (start + 1..end).filter(comes_round).nth(1).is_some() {
        length
    } else {
        0
    }
}

/// A cycle that the newest steps have been round at least twice.
#[derive(Clone, Copy)]
struct Lap {
    period: usize,
    /// Steps in the cycle so far, its first lap included.
    length: usize,
}

impl Lap {
    /// The cycle that reaches furthest back, by its shortest period.
    fn find(window: &Window) -> Option<Self> {
        let stale = window.since(Novelty::Step).count();
        let mut best: Option<Self> = None;
        for period in 1..=stale {
            let pairs = window
                .newest_first()
                .take(stale)
                .zip(window.newest_first().skip(period));
            let matched = pairs
                .take_while(|(entry, before)| entry.repeats(before))
                .count();
            let length = matched + period;
            if matched >= period && best.is_none_or(|best| length > best.length) {
                best = Some(Self { period, length });
            }
            if matched == stale {
                break;
            }
        }
        best.filter(|lap| lap.period > 1)
    }

    fn finished(self) -> usize {
        self.length / self.period
    }

    /// A lap has begun at its second step. The first alone may be the way out, as when a run
    /// goes back to a list to choose another item.
    fn begun(self) -> usize {
        (self.length + self.period - 2) / self.period
    }

    fn finding(self, window: &Window, newest: &Entry) -> Finding {
        let entries = window.0.range(window.0.len() - self.length..);
        let steps = steps_of(entries.clone());
        let has_begun_another = self.begun() > self.finished();
        let more = if has_begun_another {
            " and began again"
        } else {
            ""
        };
        let text = format!(
            "A cycle of {} steps went round {} times{more} in {}: {}.",
            self.period,
            self.finished(),
            name_steps(&steps),
            list(entries.take(self.period), "; then "),
        );
        Finding::new(Rule::Cycle, newest.step, steps, text)
    }
}

/// The different steps among `newest_first`, oldest first.
fn quote<'a>(newest_first: impl Iterator<Item = &'a Entry>) -> String {
    let mut distinct: Vec<&Entry> = Vec::new();
    for entry in newest_first {
        if !distinct.iter().any(|other| other.repeats(entry)) {
            distinct.push(entry);
        }
    }
    list(distinct.into_iter().rev(), "; ")
}

fn list<'a>(mut entries: impl Iterator<Item = &'a Entry>, separator: &str) -> String {
    const MOST_QUOTED: usize = 6;
    let mut parts: Vec<_> = entries
        .by_ref()
        .take(MOST_QUOTED)
        .map(Entry::to_string)
        .collect();
    match entries.count() {
        0 => {}
        more => parts.push(format!("{more} more")),
    }
    parts.join(separator)
}
