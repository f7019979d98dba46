//! The loop guard inside a run.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use restraint::loops::{self, Budget, Cost, LoopPolicy, LoopPolicyBuilder, Outcome, Proposal};
use serde::{Deserialize, Serialize};

use super::support::*;

on_both_stores!(
    a_loop_of_successes_is_stopped_though_it_restarts_in_every_lap,
    a_loop_is_stopped_at_the_same_turn_whatever_the_crash_point,
    a_loop_that_makes_progress_ends_with_its_output,
    restarts_reset_no_budget,
    an_operator_can_resume_a_loop_with_a_larger_budget,
);

/// Visits rooms in turn, round a ring of them, until it has made 20 moves.
#[derive(Serialize, Deserialize)]
pub(super) struct Patrol {
    rooms: u32,
    moves: u32,
    warnings: u32,
}

impl Loop for Patrol {
    type Input = u32;
    type Action = u32;
    type Answer = String;
    type Output = u32;

    fn start(rooms: u32) -> Self {
        Self {
            rooms,
            moves: 0,
            warnings: 0,
        }
    }

    fn next(&self) -> ControlFlow<u32, u32> {
        match self.moves {
            20 => ControlFlow::Break(self.moves),
            moves => ControlFlow::Continue(moves % self.rooms),
        }
    }

    fn propose(&self, room: &u32) -> Proposal<impl Serialize, impl Serialize> {
        Proposal::new(room).estimate(Cost::from_tokens(10))
    }

    fn observe(&mut self, _: u32, seen: String) -> Outcome<impl Serialize> {
        self.moves += 1;
        Outcome::success(seen)
    }

    fn warned(&mut self, _: &loops::Finding) {
        self.warnings += 1;
    }
}

type Visits = Arc<Mutex<Vec<String>>>;

fn unlimited() -> LoopPolicyBuilder {
    LoopPolicy::builder().unlimited(Budget::ALL)
}

/// Each move takes 100 ms, succeeds, and is logged by its key.
fn patrol(store: &Store, policy: LoopPolicyBuilder, visits: &Visits) -> Job<u32, u32> {
    let visits = Arc::clone(visits);
    let visit = move |call: Call<u32>| {
        visits.lock().unwrap().push(call.idempotency_key());
        async move {
            sleep(ms(100)).await;
            Ok::<_, BoxError>(format!("saw {}", char::from(b'a' + *call.input() as u8)))
        }
    };
    let act = Step::new("visit", &dependency().budget(None).build().unwrap(), visit);
    let job = builder(store).repeat::<Patrol>(policy.build().unwrap(), act.repeatable());
    job.build().unwrap()
}

/// Restarts in the middle of every second move, until the run ends.
async fn restart_all_the_time(
    site: &Site,
    id: &str,
    rooms: u32,
    policy: LoopPolicyBuilder,
) -> (Run, Exit, u32) {
    let visits = Visits::default();
    for restarts in 0..50 {
        let job = patrol(&site.open().await, policy.clone(), &visits);
        let lifetime = if restarts == 0 {
            ms(180)
        } else {
            LEASE + ms(280)
        };
        if let Ok(result) = tokio::time::timeout(lifetime, job.run(id, &rooms)).await {
            let (run, exit) = ended(result);
            return (run, exit, restarts);
        }
    }
    panic!("the loop was never stopped");
}

async fn a_loop_of_successes_is_stopped_though_it_restarts_in_every_lap(site: Site) {
    let (run, exit, restarts) = restart_all_the_time(&site, "p", 2, unlimited()).await;
    assert_eq!(
        (exit.status, exit.reason),
        (Status::Failed, ExitReason::Loop)
    );
    assert!(
        restarts >= 3 && run.steps[0].turns == 6,
        "{restarts} {run:?}"
    );
    assert_mentions(exit.detail.unwrap(), "cycle");
    assert_ne!(run.steps[0].result["warnings"], 0);
}

async fn a_loop_is_stopped_at_the_same_turn_whatever_the_crash_point(site: Site) {
    for points in 0..14 {
        let (id, wire, visits) = (
            points.to_string(),
            Tripwire::after(points),
            Visits::default(),
        );
        let first = patrol(&site.open_wired(&wire).await, unlimited(), &visits);
        assert!(wire.watch(first.run(&id, &2)).await.is_none());
        let (run, _) = ended(
            patrol(&site.open().await, unlimited(), &visits)
                .run(&id, &2)
                .await,
        );
        let mut keys = visits.lock().unwrap();
        keys.dedup();
        assert_eq!((run.steps[0].turns, keys.len()), (6, 6), "at {points}");
    }
}

async fn a_loop_that_makes_progress_ends_with_its_output(site: Site) {
    let (store, visits) = (site.open().await, Visits::default());
    let job = patrol(&store, unlimited(), &visits);
    crash_after(ms(450), job.run("p", &26)).await;
    assert_eq!(job.run("p", &26).await.unwrap(), 20);
    assert_eq!(store.load("p").await.unwrap().attempts(), 21);
}

async fn restarts_reset_no_budget(site: Site) {
    let rows = [
        ("turns", unlimited().turns(7), 7..=7),
        ("tokens", unlimited().tokens(50), 5..=5),
        ("time", unlimited().time(secs(4)), 2..=5),
    ];
    for (budget, policy, turns) in rows {
        let (run, exit, restarts) = restart_all_the_time(&site, budget, 26, policy).await;
        assert!(
            restarts >= 2 && turns.contains(&run.steps[0].turns),
            "{restarts} {run:?}"
        );
        assert_mentions(exit.detail.unwrap(), budget);
    }
}

async fn an_operator_can_resume_a_loop_with_a_larger_budget(site: Site) {
    let (store, visits) = (site.open().await, Visits::default());
    ended(
        patrol(&store, unlimited().turns(5), &visits)
            .run("p", &26)
            .await,
    );
    let generous = patrol(&store, unlimited().turns(50), &visits);
    assert_eq!(
        ended(generous.run("p", &26).await).1.reason,
        ExitReason::Loop
    );
    store.operator("ada").resume("p").await.unwrap();
    assert_eq!(generous.run("p", &26).await.unwrap(), 20);
    assert_eq!(visits.lock().unwrap().len(), 20);
}
