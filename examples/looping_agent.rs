//! A scripted agent makes an edit, reverts it, and makes it again. Every tool call succeeds. The
//! loop guard's layer warns it, stops it, and leaves an exit record.
//!
//! `cargo run --example looping_agent`

use std::{convert::Infallible, error::Error, time::Duration};

use restraint::loops::{
    CallError, Cost, Describe, LoopError, LoopGuard, LoopGuardLayer, LoopPolicy, Money, Outcome,
    Proposal,
};
use serde::Serialize;
use tower::{Service, ServiceBuilder, ServiceExt};

const PRICE_PER_MILLION_TOKENS: Money = Money::from_cents(300);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum ToolCall {
    Read(&'static str),
    SetTimeout(u32),
    RunTests,
}

/// Stands in for a model. It pays no heed to what it is told.
fn agent() -> impl Iterator<Item = ToolCall> {
    use ToolCall::{Read, RunTests, SetTimeout};
    let dither = [SetTimeout(30), RunTests, SetTimeout(5), RunTests];
    [Read("client.rs")]
        .into_iter()
        .chain(dither.into_iter().cycle())
}

/// The tools. No two test runs print quite the same, but the guard sees through that.
async fn run_tool(call: ToolCall, pid: u32) -> Result<String, Infallible> {
    Ok(match call {
        ToolCall::Read(path) => format!("{path}: let timeout = 5;"),
        ToolCall::SetTimeout(_) => "saved".to_owned(),
        ToolCall::RunTests => format!("pid {pid}: 1 of 12 failed in 0.{}s", pid % 97),
    })
}

/// Charges an estimate for each call, and settles it by the size of the output.
#[derive(Clone)]
struct Metered;

fn cost(tokens: u64) -> Cost {
    Cost::new(tokens, PRICE_PER_MILLION_TOKENS.per_million(tokens))
}

impl Describe<ToolCall, String, Infallible> for Metered {
    fn request(&self, call: &ToolCall) -> Proposal<impl Serialize, impl Serialize> {
        Proposal::new(call).estimate(cost(2000))
    }

    fn response(&self, output: &String) -> Outcome<impl Serialize> {
        Outcome::success(output).cost(cost(1200 + output.len() as u64 / 4))
    }

    fn error(&self, error: &Infallible) -> Outcome<impl Serialize> {
        Outcome::failure(error.to_string())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let policy = LoopPolicy::builder()
        .turns(50)
        .time(Duration::from_secs(600))
        .tokens(200_000)
        .money("0.50".parse()?)
        .build()?;
    let guard = LoopGuard::new(policy);
    let mut tools = ServiceBuilder::new()
        .layer(LoopGuardLayer::new(guard.clone()).describe(Metered))
        .service_fn(|call| run_tool(call, 4200 + 17 * guard.spent().turns() as u32));

    for call in agent() {
        match tools.ready().await?.call(call).await {
            Ok(output) => println!("{call:?} -> {output}"),
            Err(CallError::Loop(LoopError::Stopped(exit))) => {
                println!("\nExit record:\n{}", serde_json::to_string_pretty(&exit)?);
                break;
            }
            Err(error) => println!("  tell the model: {error}"),
        }
        if let Some(warning) = guard.take_warning() {
            println!("  tell the model: {}", warning.explanation());
        }
    }
    print!(
        "\nHistory, for whoever takes over:\n{}",
        guard.history(1000)
    );
    Ok(())
}
