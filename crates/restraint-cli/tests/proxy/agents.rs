//! The official Python SDKs, unchanged, through a proxy with the profile and the loop guard.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::foreign::{output, python};
use crate::harness::*;
use crate::upstream::Upstream;
use crate::vendor::{Asked, overloaded, vendor};

const PROFILE: &str = "profile = 'llm'";

/// A Python process with one API's SDK.
struct Sdk {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Sdk {
    fn start(api: &str) -> Self {
        let mut command = python("model_client.py");
        command
            .arg(api)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, answers }
    }

    async fn ask(&mut self, to: SocketAddr, mut job: Value) -> Value {
        job["address"] = to.to_string().into();
        let input = self.child.stdin.as_mut().unwrap();
        input
            .write_all(format!("{job}\n").as_bytes())
            .await
            .unwrap();
        serde_json::from_str(&self.answers.next_line().await.unwrap().unwrap()).unwrap()
    }

    /// The turns that an agent took, and the error that ended it.
    async fn agent(&mut self, to: SocketAddr, job: Value) -> (u64, String) {
        let ending = self.ask(to, job).await;
        let error = ending["error"].as_str().unwrap_or_default();
        (ending["turns"].as_u64().unwrap(), error.to_owned())
    }
}

async fn guards_agents(api: &str) {
    let (mut sdk, upstream) = (Sdk::start(api), vendor());
    let guarded = Proxy::start(&one(upstream.address, &format!("{PROFILE}\nloops = true"))).await;
    for stream in [false, true] {
        let job = |model| json!({"model": model, "stream": stream});
        assert_eq!(
            sdk.agent(upstream.address, job("stuck")).await,
            (40, String::new())
        );
        let before = upstream.hits();
        let (turns, error) = sdk.agent(guarded.address(), job("stuck")).await;
        println!("{api}, stream {stream}: stopped after {turns} turns: {error}");
        assert_eq!((turns, upstream.hits() - before), (5, 5));
        assert!(
            error.contains("repeated-step") && error.contains("Spent: 5 turns"),
            "{error}"
        );
        assert_eq!(
            sdk.agent(guarded.address(), job("tickets")).await,
            (30, String::new())
        );
    }
    // Had the SDK retried a stop, there would be more.
    assert_eq!(guarded.state().await["loops"]["stops"]["repeated-step"], 2);

    let budgets = [
        ("turn", "turns = 4", 4..=4),
        ("token", "tokens = 4400", 4..=4),
        (
            "money",
            "money = 0.018, prices.any = { input = 3, output = 15 }",
            4..=4,
        ),
        ("time", "time = '2s'", 1..=4),
    ];
    for (budget, keys, turns) in budgets {
        let folder = tempfile::tempdir().unwrap();
        let settings = format!(
            "runs = {:?}\n{}",
            folder.path().join("runs.db"),
            one(
                upstream.address,
                &format!("{PROFILE}\nloops = {{ {keys} }}")
            ),
        );
        let pause = if budget == "time" { 0.6 } else { 0.0 };
        let job = |stream: bool| json!({"model": "any", "stream": stream, "run": stream.to_string(), "pause": pause});
        let mut proxy = Proxy::start(&settings).await;
        for stream in [false, true] {
            let (taken, error) = sdk.agent(proxy.address(), job(stream)).await;
            println!("{api}, stream {stream}: stopped after {taken} turns: {error}");
            assert!(turns.contains(&taken) && error.contains(&format!("{budget}-budget")));
        }
        proxy.child.kill().await.unwrap();
        let proxy = Proxy::start(&settings).await;
        for stream in [false, true] {
            // Turns are counted in the conversation, and this is a new one.
            let expected = if budget == "turn" { 4 } else { 0 };
            let (taken, error) = sdk.agent(proxy.address(), job(stream)).await;
            assert!(
                taken == expected && error.contains(&format!("{budget}-budget")),
                "{error}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs Python's openai; run by .ci/suites/agents"]
async fn agents_on_chat_completions_are_guarded() {
    guards_agents("chat").await;
}

#[tokio::test]
#[ignore = "needs Python's openai; run by .ci/suites/agents"]
async fn agents_on_responses_are_guarded() {
    guards_agents("responses").await;
}

#[tokio::test]
#[ignore = "needs Python's anthropic; run by .ci/suites/agents"]
async fn agents_on_anthropic_are_guarded() {
    guards_agents("anthropic").await;
}

#[tokio::test]
#[ignore = "needs Python's google-genai; run by .ci/suites/agents"]
async fn agents_on_gemini_are_guarded() {
    guards_agents("gemini").await;
}

/// Answers this share of calls with 529. The nth call for a request fares the same in every run, so
/// that two runs differ only in what their clients did.
fn flaky(share: f64) -> Upstream {
    let dice: Arc<Mutex<HashMap<u64, StdRng>>> = Arc::default();
    Upstream::start(move |request| {
        let dice = Arc::clone(&dice);
        async move {
            let asked = Asked::read(request).await;
            let (_, rest) = asked.body.split_once("Request ").unwrap();
            let number = rest.split_once('.').unwrap().0.parse().unwrap();
            let fails = {
                let mut dice = dice.lock().unwrap();
                let die = dice
                    .entry(number)
                    .or_insert_with(|| StdRng::seed_from_u64(number));
                die.random_bool(share)
            };
            if fails {
                return overloaded();
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            asked.answer()
        }
    })
}

/// The successes and the calls of `requests`, from the SDK alone and then through the proxy.
async fn compare(sdk: &mut Sdk, share: f64, requests: u32, stream: bool) -> [(f64, f64); 2] {
    let mut results = [(0.0, 0.0); 2];
    for (result, is_proxied) in results.iter_mut().zip([false, true]) {
        let upstream = flaky(share);
        let proxy = Proxy::start(&one(upstream.address, PROFILE)).await;
        let to = if is_proxied {
            proxy.address()
        } else {
            upstream.address
        };
        let sent = sdk
            .ask(to, json!({"requests": requests, "stream": stream}))
            .await;
        *result = (sent["succeeded"].as_f64().unwrap(), upstream.hits() as f64);
    }
    results
}

async fn retries_as_the_sdk_does(api: &str) {
    let mut sdk = Sdk::start(api);
    for stream in [false, true] {
        let [alone, proxied] = compare(&mut sdk, 0.3, 500, stream).await;
        println!(
            "{api}, stream {stream}, 30% of 529s: (successes, calls) {alone:?} alone, {proxied:?} proxied"
        );
        assert!((proxied.0 - alone.0).abs() <= 5.0 && proxied.1 <= alone.1 * 1.02);

        let [alone, proxied] = compare(&mut sdk, 1.0, 100, stream).await;
        println!(
            "{api}, stream {stream}, outage: (successes, calls) {alone:?} alone, {proxied:?} proxied"
        );
        assert!(proxied.1 <= alone.1 / 5.0);
    }
}

#[tokio::test]
#[ignore = "needs Python's openai; run by .ci/suites/agents"]
async fn openai_does_as_well_as_alone_and_spares_an_outage() {
    retries_as_the_sdk_does("chat").await;
}

#[tokio::test]
#[ignore = "needs Python's anthropic; run by .ci/suites/agents"]
async fn anthropic_does_as_well_as_alone_and_spares_an_outage() {
    retries_as_the_sdk_does("anthropic").await;
}

#[tokio::test]
#[ignore = "needs Python's openai; run by .ci/suites/agents"]
async fn the_guides_agent_prints_what_the_guide_says() {
    const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let read = |path: &str| std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let script = |name: &str| {
        let mut command = Command::new("python3");
        command.arg(format!("{ROOT}/examples/agent/{name}"));
        command.env("no_proxy", "127.0.0.1").kill_on_drop(true);
        command
    };
    let guide = read("docs/guides/models.md");
    assert!(guide.contains(&read("examples/agent/agent.py")));

    let mut stand_in = script("stand_in.py")
        .arg("0")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(stand_in.stdout.take().unwrap()).lines();
    let url = lines.next_line().await.unwrap().unwrap();
    let flags = format!("--listen 127.0.0.1:0 --upstream {url} --profile llm --loops");
    let proxy = Proxy::start_with("", &flags.split(' ').collect::<Vec<_>>()).await;
    let base_url = format!("http://{}/v1", proxy.address());
    let mut agent = script("agent.py");
    let printed = output(
        agent
            .env("OPENAI_BASE_URL", base_url)
            .env("OPENAI_API_KEY", "none"),
    )
    .await;
    assert!(
        printed.contains("restraint stopped this run") && guide.contains(&printed),
        "{printed}"
    );
}
