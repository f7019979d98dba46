use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::fault::{FOREVER, Failure, Fault, Trouble};
use super::latency::Latency;
use super::workers::{Worker, Workers};

/// A server with some workers and an endless first-in-first-out queue. It does all the work that
/// it accepts, whether or not the caller is still waiting.
///
/// It reads no clock: it is told when each call comes, and says when the answer is due.
#[derive(Debug)]
pub struct Machine {
    latency: Latency,
    workers: Workers,
    /// In the order that they begin.
    faults: Vec<Fault>,
    /// For each fault that is a quota, its present period and the calls in it.
    quotas_used: Vec<(u128, u32)>,
    random: SmallRng,
    has_whole_millis: bool,
}

impl Machine {
    /// With `workers` unset, nothing queues.
    pub fn new(latency: Latency, workers: Option<u32>, mut faults: Vec<Fault>, seed: u64) -> Self {
        faults.sort_by_key(|fault| fault.during.start);
        Self {
            latency,
            workers: Workers::new(workers, &faults),
            quotas_used: vec![(0, 0); faults.len()],
            faults,
            random: SmallRng::seed_from_u64(seed),
            has_whole_millis: false,
        }
    }

    /// For callers that can tell the time only by tokio's timer. Each piece of work is rounded up
    /// or down at random, so as to keep the mean.
    #[must_use]
    pub fn in_whole_millis(mut self) -> Self {
        self.has_whole_millis = true;
        self
    }

    /// Refuses a call that comes at `now`, or accepts it.
    pub fn screen(&mut self, now: Duration) -> Result<(), Failure> {
        for (fault, (current, used)) in self.faults.iter().zip(&mut self.quotas_used) {
            match fault.trouble {
                Trouble::Refuses(failure) if strikes(fault, now, &mut self.random) => {
                    return Err(failure);
                }
                Trouble::Quota {
                    calls,
                    period,
                    hints,
                } if strikes(fault, now, &mut self.random) => {
                    let (now, period) = (now.as_nanos(), period.as_nanos());
                    if *current != now / period {
                        (*current, *used) = (now / period, 0);
                    }
                    if *used == calls {
                        let rest = Duration::from_nanos_u128(period - now % period);
                        return Err(Failure {
                            status: 429,
                            retry_after: hints.then_some(rest),
                        });
                    }
                    *used += 1;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Books an accepted call that needs no other server, and costs this multiple of the usual
    /// time. Says when it is answered, and how.
    pub fn book(&mut self, now: Duration, cost: f64) -> (Duration, Result<(), Failure>) {
        let worker = self.take(now, Duration::MAX);
        let worker = worker.expect("a booked worker is given back at once, so one is there");
        let end = self.work(worker.start, cost);
        self.give_back(worker, end);
        (end, self.outcome(end))
    }

    /// The first worker for a call that came at `arrival`, if one can begin by `latest`.
    pub(crate) fn take(&mut self, arrival: Duration, latest: Duration) -> Option<Worker> {
        self.workers.take(arrival, latest)
    }

    pub(crate) fn give_back(&mut self, worker: Worker, free_at: Duration) {
        self.workers.give_back(worker, free_at);
    }

    /// When work that begins at `start` ends.
    pub(crate) fn work(&mut self, start: Duration, cost: f64) -> Duration {
        let mut millis = self.latency.draw(&mut self.random) * cost;
        if self.has_whole_millis {
            millis = (millis + self.random.random::<f64>()).floor();
        }
        let mut end = start + Duration::from_nanos((millis * 1e6).round() as u64);
        for fault in &self.faults {
            if let Trouble::Delay(delay) = fault.trouble
                && strikes(fault, start, &mut self.random)
            {
                end += delay;
            }
        }
        let mut resumed = start;
        for fault in &self.faults {
            let stopped = resumed.max(fault.during.start);
            if fault.trouble == Trouble::Stall
                && (stopped < end || stopped == start)
                && strikes(fault, stopped, &mut self.random)
            {
                resumed = fault.during.end;
                end += resumed - stopped;
            }
        }
        end.min(FOREVER)
    }

    /// How work that ends at `now` is answered.
    pub(crate) fn outcome(&mut self, now: Duration) -> Result<(), Failure> {
        for fault in &self.faults {
            if let Trouble::Fails(failure) = fault.trouble
                && strikes(fault, now, &mut self.random)
            {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Whether an answer that is sent at `now` is lost.
    pub(crate) fn loses_reply(&mut self, now: Duration) -> bool {
        self.faults.iter().any(|fault| {
            fault.trouble == Trouble::LosesReply && strikes(fault, now, &mut self.random)
        })
    }
}

fn strikes(fault: &Fault, now: Duration, random: &mut SmallRng) -> bool {
    fault.during.contains(&now) && random.random_bool(fault.ratio)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::exponential;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// When calls of 10 ms each, which come at these times, are answered.
    fn answers(workers: Option<u32>, faults: &[Fault], arrivals: &[u64]) -> Vec<u128> {
        let mut machine = Machine::new(Latency::Steady(ms(10)), workers, faults.to_vec(), 1);
        let answer = |arrival: &u64| machine.book(ms(*arrival), 1.0).0.as_millis();
        arrivals.iter().map(answer).collect()
    }

    #[test]
    fn calls_queue_for_workers_only_if_those_are_limited() {
        assert_eq!(answers(Some(2), &[], &[0, 0, 0, 5]), [10, 10, 20, 20]);
        assert_eq!(answers(None, &[], &[0, 0, 0, 5]), [10, 10, 10, 15]);
    }

    #[test]
    fn workers_that_a_fault_takes_come_back_when_it_ends() {
        let cut = [Fault::new(Trouble::Workers(1)).during(ms(100)..ms(125))];
        for workers in [Some(3), None] {
            assert_eq!(
                answers(workers, &cut, &[0, 0, 100, 100, 100, 100, 100, 200, 200]),
                [10, 10, 110, 120, 130, 135, 135, 210, 210]
            );
        }
    }

    #[test]
    fn a_stall_holds_up_work_that_has_begun_and_stalls_that_overlap_count_once() {
        let stall = |during| Fault::new(Trouble::Stall).during(during);
        let stalls = [stall(ms(150)..ms(300)), stall(ms(100)..ms(200))];
        assert_eq!(
            answers(None, &stalls, &[0, 95, 160, 300]),
            [10, 305, 310, 310]
        );
    }

    #[test]
    fn the_mean_wait_is_what_queueing_theory_gives() {
        const CALLS: u32 = 1_000_000;
        let work = ms(10);
        // With a load of r on each worker, M/M/1 waits r / (1 - r) times the work, M/D/1 half of
        // that, and M/M/2 r² / (1 - r²) times the work.
        for (latency, workers, per_second, expected) in [
            (Latency::Exponential(work), 1, 80.0, 40.0),
            (Latency::Steady(work), 1, 80.0, 20.0),
            (Latency::Exponential(work), 2, 120.0, 5.625),
        ] {
            let mut machine = Machine::new(latency, Some(workers), Vec::new(), 1);
            let mut random = SmallRng::seed_from_u64(2);
            let (mut now, mut total) = (Duration::ZERO, Duration::ZERO);
            for _ in 0..CALLS {
                now += Duration::from_secs_f64(exponential(&mut random) / per_second);
                total += machine.book(now, 1.0).0 - now;
            }
            let wait = (total / CALLS - work).as_secs_f64() * 1e3;
            println!("{latency:?} for {workers}: {wait:.2} ms, and {expected} in theory");
            assert!((wait / expected - 1.0).abs() < 0.05);
        }
    }

    #[test]
    fn a_skewed_latency_has_the_median_and_the_p99_that_it_was_given() {
        let (median, p99) = (ms(5), ms(40));
        let mut machine = Machine::new(Latency::Skewed { median, p99 }, None, Vec::new(), 1);
        let mut times: Vec<_> = (0..100_000).map(|_| machine.work(ms(0), 1.0)).collect();
        times.sort();
        for (found, given) in [(times[50_000], median), (times[99_000], p99)] {
            assert!((found.div_duration_f64(given) - 1.0).abs() < 0.05);
        }
    }
}
