//! Whether calls that miss show overload.

use super::{Timing, after};
use crate::Moment;

/// The share of calls that must miss.
pub(super) const MISSING: f64 = 0.25;
/// The misses that it takes, beyond those that are usual.
const MISSES: f64 = 8.0;
/// The misses that one shortcut outweighs. A limit holds shortcuts back too, so they must be few.
const SHORTCUT: f64 = 5.0;
/// The misses must span this share of the patience. One pause ends many calls at one moment.
const SPAN: f64 = 0.125;
/// Evidence lapses after this many patiences with no miss.
const LAPSE: f64 = 4.0;
/// With fewer answered calls in flight than this, a trial can't tell whether a limit helps.
const TRIAL_CONCURRENCY: f64 = 8.0;

/// The calls that have ended since one was last answered quickly. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    /// When the latest call that was answered quickly arrived.
    quick_arrival: Option<Moment>,
    /// Calls of which too many missed.
    run: Option<Run>,
    /// The misses since the last answer.
    streak: Option<Run>,
    /// How long the streaks are that end by themselves, as they do when calls hang at random.
    usual_streak: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub(super) misses: u32,
    pub(super) answers: u32,
    /// The misses beyond their tolerated share, scaled so that an unbroken series counts one each.
    excess: f64,
    /// The time that all its calls spent in the service.
    time: f64,
    began: Moment,
    last_miss: Moment,
    patience: f64,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            quick_arrival: None,
            run: None,
            streak: None,
            usual_streak: 1.0,
        }
    }
}

impl Evidence {
    /// Whether a later call was answered quickly. If so, this one did not wait in a queue.
    pub(super) fn is_overtaken(&self, call: &Timing) -> bool {
        self.quick_arrival >= Some(call.arrived)
    }

    pub(super) fn missed(&mut self, call: &Timing, now: Moment) {
        Run::add_miss(&mut self.streak, call, now);
        if !self.is_overtaken(call) {
            Run::add_miss(&mut self.run, call, now);
        }
    }

    /// `tolerated` is the share of misses that is no sign of overload.
    pub(super) fn answered_slowly(&mut self, call: &Timing, tolerated: f64) {
        self.end_streak();
        if let Some(run) = &mut self.run {
            run.answers = run.answers.saturating_add(1);
            run.time += call.took;
        }
        self.outweigh(tolerated / (1.0 - tolerated));
    }

    pub(super) fn answered_quickly(&mut self, call: &Timing) {
        self.end_streak();
        self.quick_arrival = self.quick_arrival.max(Some(call.arrived));
        self.run = None;
    }

    /// Notes an answer that went round the queue, and so does not show that there is none.
    pub(super) fn took_shortcut(&mut self) {
        self.outweigh(SHORTCUT);
    }

    /// Takes this many misses off the run's excess, and ends the run if none is left.
    fn outweigh(&mut self, misses: f64) {
        if let Some(run) = &mut self.run {
            run.excess -= misses;
        }
        self.run.take_if(|run| run.excess <= 0.0);
    }

    fn end_streak(&mut self) {
        // One that was long enough to act on was no matter of chance.
        let telling = self.telling_streak();
        if let Some(streak) = self.streak.take().filter(|it| it.misses < telling) {
            let change = f64::from(streak.misses) - self.usual_streak;
            self.usual_streak += change / if change > 0.0 { 6.0 } else { 24.0 };
        }
    }

    /// The misses in a row that chance can't explain.
    pub(super) fn telling_streak(&self) -> u32 {
        (MISSES * self.usual_streak) as u32
    }

    pub(super) fn clear(&mut self) {
        (self.run, self.streak) = (None, None);
    }

    /// Notes that acting on its misses was a mistake.
    pub(super) fn misled(&mut self) {
        self.usual_streak = (2.0 * self.usual_streak).min(2.0 * MISSES);
    }

    /// Whether the last call to end was a miss, however long ago.
    pub(super) fn is_missing(&self) -> bool {
        self.streak.is_some()
    }

    /// When the misses that still stand will lapse.
    pub(super) fn lapses(&self) -> Moment {
        self.run.map_or(Moment::ZERO, |run| run.lapses())
    }

    /// The misses, if they are enough to act on: either answers have stopped, or they have slowed.
    pub(super) fn proof(&self) -> Option<Run> {
        let run = self
            .run
            .filter(|run| run.excess >= MISSES && run.is_long())?;
        let has_stopped = |streak: &Run| streak.misses >= self.telling_streak() && streak.is_long();
        let has_slowed =
            f64::from(run.answers) >= MISSES && run.useful_concurrency() >= TRIAL_CONCURRENCY;
        self.streak
            .filter(has_stopped)
            .or(has_slowed.then_some(run))
    }
}

impl Run {
    fn add_miss(run: &mut Option<Self>, call: &Timing, now: Moment) {
        run.take_if(|run| now >= run.lapses());
        let run = run.get_or_insert(Self {
            misses: 0,
            answers: 0,
            excess: 0.0,
            time: 0.0,
            began: now,
            last_miss: now,
            patience: 0.0,
        });
        run.misses = run.misses.saturating_add(1);
        run.excess = (run.excess + 1.0).min(2.0 * MISSES);
        run.time += call.took;
        (run.last_miss, run.patience) = (now, call.total);
    }

    fn lapses(&self) -> Moment {
        after(self.last_miss, LAPSE * self.patience)
    }

    fn calls(&self) -> f64 {
        f64::from(self.misses) + f64::from(self.answers)
    }

    fn span(&self) -> f64 {
        self.last_miss.since(self.began).as_secs_f64()
    }

    fn is_long(&self) -> bool {
        self.span() >= SPAN * self.patience
    }

    pub(super) fn miss_share(&self) -> f64 {
        f64::from(self.misses) / self.calls()
    }

    pub(super) fn calls_per_second(&self) -> f64 {
        self.calls() / self.span()
    }

    pub(super) fn latency(&self) -> f64 {
        self.time / self.calls()
    }

    /// How many calls that will be answered are in the service at once, by Little's law.
    pub(super) fn useful_concurrency(&self) -> f64 {
        f64::from(self.answers) / self.span() * self.latency()
    }
}
