//! Two controllers undo each other's work, though every write succeeds. The loop guard stops them
//! and names the cycle. With custody and hysteresis, the same two converge.
//!
//! `cargo run --example fighting_controllers`

use std::error::Error;

use restraint::loops::{
    Budget, Custody, Hysteresis, Level, LoopError, LoopGuard, LoopPolicy, Outcome, Proposal,
};

/// Requests a second, hovering around the point at which the autoscaler acts.
const LOAD: [u32; 10] = [130, 128, 125, 121, 98, 103, 97, 104, 99, 102];
const FEW: u32 = 3;
const MANY: u32 = 5;

struct Deployment {
    replicas: u32,
    custody: Custody,
}

struct Controller {
    name: &'static str,
    /// Of the configuration that this controller acts on. A later one is a newer intent.
    generation: u64,
    wanted: Box<dyn FnMut(u32) -> u32>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let policy = LoopPolicy::builder()
        .turns(100)
        .unlimited(&[Budget::Time, Budget::Tokens, Budget::Money])
        .build()?;
    let one_line = |load| if load > 100 { MANY } else { FEW };
    let mut switch = Hysteresis::new(80, 110)?;
    let dead_band = move |load| {
        if switch.observe(load) == Level::High {
            MANY
        } else {
            FEW
        }
    };

    println!("With no remedy, the manifest and the autoscaler fight:");
    report(reconcile(&policy, one_line, false));
    println!("\nWith custody the manifest yields, but the autoscaler flaps on its own:");
    report(reconcile(&policy, one_line, true));
    println!("\nWith custody and hysteresis:");
    report(reconcile(&policy, dead_band, true));
    Ok(())
}

/// Lets both controllers act on each reading, and returns the replicas that they end with.
fn reconcile(
    policy: &LoopPolicy,
    autoscale: impl FnMut(u32) -> u32 + 'static,
    respect_custody: bool,
) -> Result<u32, LoopError> {
    let guard = LoopGuard::new(policy.clone());
    let mut deployment = Deployment {
        replicas: FEW,
        custody: Custody::new(),
    };
    let mut controllers = [
        Controller {
            name: "autoscaler",
            generation: 2,
            wanted: Box::new(autoscale),
        },
        Controller {
            name: "manifest",
            generation: 1,
            wanted: Box::new(|_| FEW),
        },
    ];

    for load in LOAD {
        for Controller {
            name,
            generation,
            wanted,
        } in &mut controllers
        {
            let wanted = wanted(load);
            if wanted == deployment.replicas {
                continue;
            }
            if respect_custody && deployment.custody.claim(name, *generation).is_err() {
                continue;
            }
            let action = format!("{name} scales to {wanted}");
            let turn = guard.propose(Proposal::new(&action).state(deployment.replicas))?;
            deployment.replicas = wanted;
            println!("  load {load:>3}: {action}");
            if let Some(warning) = turn.record(Outcome::success("ok"))? {
                println!("            warning: {}", warning.rule());
            }
        }
    }
    Ok(deployment.replicas)
}

fn report(ending: Result<u32, LoopError>) {
    match ending {
        Ok(replicas) => println!("  converged on {replicas} replicas"),
        Err(stopped) => println!("  {stopped}"),
    }
}
