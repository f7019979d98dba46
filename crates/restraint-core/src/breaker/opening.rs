//! A circuit from its opening until it closes: what it lets through, and what it learns from that.

use std::time::Duration;

use super::probes::{EarlyProbe, Slots};
use super::suspects::{Standing, Suspects};
use super::window::Counts;
use super::{Applicant, Claim, Mark, Pass, Refusing};
use crate::Moment;
use crate::kind::Kind;
use crate::policy::{BreakerPolicy, WhenOpen};
use crate::time::scale;

const COOLDOWN_GROWTH: f64 = 1.5;
const MAX_JITTER: f64 = 0.5;
/// Trials that may be in flight or have failed. Each failed probe allows one more.
const MAX_TRIALS: u32 = 10;
/// Health checks that may be in flight.
const MAX_HEALTH_CHECKS: u32 = 16;
/// Failures that end within this time of the opening were only a burst.
const BURST: Duration = Duration::from_secs(2);
/// A probe may hang, so the doubt about an opening ends after this long in any case.
const LONGEST_DOUBT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Opening {
    pub(super) suspects: Suspects,
    /// The window that opened it.
    counts: Counts,
    opened: Moment,
    /// Whether a probe has failed later than a [`BURST`] would last.
    is_confirmed: bool,
    /// The end of the cooldown.
    pub(super) until: Moment,
    /// Probes that failed after a cooldown.
    setbacks: u32,
    /// As drawn for the latest failure.
    jitter: f64,
    slots: Slots,
    early: EarlyProbe,
    /// When an early probe last went out, and when one last did so [out of turn](Self::is_crowded_out).
    last_early: Moment,
    last_out_of_turn: Moment,
    good_probes: u32,
    trials: u32,
    /// Those of the trials that have not ended.
    trials_in_flight: u32,
    health_checks: u32,
}

/// What a probe's result does to the circuit.
pub(super) enum Turn {
    Reopens,
    Closes,
}

impl Opening {
    pub(super) fn new(
        suspects: Suspects,
        counts: Counts,
        policy: &BreakerPolicy,
        now: Moment,
        jitter: f64,
    ) -> Self {
        let mut opening = Self {
            suspects,
            counts,
            opened: now,
            is_confirmed: false,
            until: now,
            setbacks: 0,
            jitter,
            slots: Slots::default(),
            early: EarlyProbe::after(now, jitter),
            last_early: Moment::ZERO,
            last_out_of_turn: now,
            good_probes: 0,
            trials: 0,
            trials_in_flight: 0,
            health_checks: 0,
        };
        opening.cool_down(policy, now, jitter);
        opening
    }

    fn cool_down(&mut self, policy: &BreakerPolicy, now: Moment, jitter: f64) {
        let growth = COOLDOWN_GROWTH.powi(self.setbacks.min(64) as i32);
        let cooldown = scale(policy.cooldown, growth).min(policy.max_cooldown.max(policy.cooldown));
        self.jitter = jitter;
        self.until = now + scale(cooldown, 1.0 + MAX_JITTER * jitter);
        self.good_probes = 0;
    }

    /// How an attempt could pass, or else how long it should wait. A refusal counts towards an
    /// early probe, but a pass is not taken yet.
    pub(super) fn offer(
        &mut self,
        applicant: Applicant<'_>,
        policy: &BreakerPolicy,
        now: Moment,
    ) -> Result<Pass, Duration> {
        if now >= self.until && self.slots.has_room(policy, now) {
            return Ok(Pass::Probe(self.slots.next()));
        }
        let kind = applicant.kind.id();
        let probed_at = self.suspects.probed_at(kind);
        let pass = match (self.suspects.standing(kind), applicant.claim) {
            (Standing::Cleared, _) => Some(Pass::Cleared),
            (_, Claim::HealthCheck) => {
                (self.health_checks < MAX_HEALTH_CHECKS).then_some(Pass::HealthCheck)
            }
            (_, Claim::RetriedHealthCheck) => None,
            (Standing::Untried, _) if self.has_trial(policy) => Some(Pass::Trial),
            _ if !policy.probes_early() => None,
            (_, Claim::LastResort) => Some(Pass::EarlyProbe),
            (_, Claim::Scout(at)) => {
                let is_due = now >= at && self.early.is_earned(probed_at, now);
                is_due.then_some(Pass::EarlyProbe)
            }
            (_, Claim::None) => {
                let is_due = self.early.is_due(probed_at, now)
                    || self.is_crowded_out(probed_at, policy, now);
                is_due.then_some(Pass::EarlyProbe)
            }
        };
        pass.ok_or_else(|| {
            self.early.note_refusal(probed_at);
            if now < self.until {
                self.until.since(now)
            } else {
                policy.cooldown / 20
            }
        })
    }

    /// Where calls are held, they would otherwise wait out the slow successes of the first trials.
    fn has_trial(&self, policy: &BreakerPolicy) -> bool {
        let uncounted = match policy.when_open {
            WhenOpen::Hold => self.trials_in_flight,
            _ => 0,
        };
        self.trials.saturating_sub(uncounted) < MAX_TRIALS
    }

    /// Whether a probe or a trial may yet show that calls of this kind need not be refused.
    pub(super) fn is_in_doubt(&self, kind: &Kind, now: Moment) -> bool {
        let is_untried = self.suspects.standing(kind.id()) == Standing::Untried;
        now < self.opened + LONGEST_DOUBT && (!self.is_confirmed || is_untried)
    }

    /// Whether a kind has had no probe for a whole cooldown, while a busier one took them all. It
    /// may then probe out of turn, though only one kind may in each cooldown.
    fn is_crowded_out(
        &self,
        probed_at: Option<Moment>,
        policy: &BreakerPolicy,
        now: Moment,
    ) -> bool {
        probed_at.is_some_and(|at| {
            at < self.last_early && now >= at.max(self.last_out_of_turn) + policy.cooldown
        })
    }

    /// Takes up what was just [offered](Self::offer).
    pub(super) fn take(&mut self, pass: Pass, kind: &Kind, policy: &BreakerPolicy, now: Moment) {
        match pass {
            Pass::Probe(_) => self.slots.take(policy, now),
            Pass::Trial => {
                self.trials += 1;
                self.trials_in_flight += 1;
            }
            Pass::HealthCheck => self.health_checks += 1,
            Pass::Closed | Pass::Cleared | Pass::EarlyProbe => {}
        }
        if pass == Pass::EarlyProbe {
            if self.is_crowded_out(self.suspects.probed_at(kind.id()), policy, now) {
                self.last_out_of_turn = now;
            }
            self.last_early = now;
        }
        if pass.is_probe() {
            self.suspects.note_probe(kind.id(), now);
            self.early = EarlyProbe::after(now, self.jitter);
        }
    }

    /// Takes back the pass of an attempt that was not a probe.
    pub(super) fn give_back(&mut self, pass: Pass, mark: Mark) {
        match pass {
            Pass::Trial => {
                self.trials = self.trials.saturating_sub((!mark.is_failure()).into());
                self.trials_in_flight = self.trials_in_flight.saturating_sub(1);
            }
            Pass::HealthCheck => self.health_checks = self.health_checks.saturating_sub(1),
            _ => {}
        }
    }

    /// Whether a probe still has a say. One that outlasted its slot has none.
    pub(super) fn end_probe(&mut self, pass: Pass) -> bool {
        match pass {
            Pass::Probe(number) => self.slots.free(number),
            _ => true,
        }
    }

    pub(super) fn learn_from_probe(
        &mut self,
        pass: Pass,
        mark: Mark,
        policy: &BreakerPolicy,
        now: Moment,
        jitter: f64,
    ) -> Option<Turn> {
        if mark == Mark::Success {
            // Where several must succeed, a good early probe lets the others go at once.
            self.until = self.until.min(now);
            self.good_probes += 1;
            return (self.good_probes >= policy.probes).then_some(Turn::Closes);
        }
        if mark == Mark::Neither {
            return None;
        }
        self.is_confirmed |= now >= self.opened + BURST;
        let was_half_open = pass != Pass::EarlyProbe;
        if was_half_open {
            self.setbacks = self.setbacks.saturating_add(1);
            self.slots = Slots::default();
        }
        self.trials = self.trials.saturating_sub(1);
        self.cool_down(policy, now, jitter);
        was_half_open.then_some(Turn::Reopens)
    }

    pub(super) fn refusing(&self) -> Refusing {
        Refusing {
            evidence: self.suspects.evidence(),
            kinds: self.suspects.blamed().cloned().collect(),
            failures: self.counts.failures,
            attempts: self.counts.calls,
        }
    }
}
