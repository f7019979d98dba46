//! Overload through the real proxy, over loopback sockets, on the real clock.

use std::convert::Infallible;
use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::rt::{TokioExecutor, TokioIo};
use restraint::BoxError;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tower::{ServiceExt, service_fn};

use super::harness::{
    Backend, Clock, Column, Kind, Load, Model, Request, Row, Sample, Scenario, Times, boxed,
};
use crate::child::until_listening;

const MODEL: Model = Model::new(8, 80, Times::Steady);
const LOAD: f64 = 5.0;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The `restraint` binary. By default, the one beside this program.
    #[arg(long, value_name = "FILE")]
    proxy: Option<PathBuf>,
    /// How long each row runs. Its five seeds run together, each with a proxy of its own.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

pub(crate) fn run(args: &Args) -> Result<(), BoxError> {
    let program = match &args.proxy {
        Some(program) => program.clone(),
        None => std::env::current_exe()?.with_file_name("restraint"),
    };
    if !program.is_file() {
        return Err(format!(
            "{} is missing; build restraint-cli first",
            program.display()
        )
        .into());
    }
    let seconds = args.seconds;
    let row = |(label, limit)| {
        let program = program.clone();
        let mut row = Row::new(label, move |seed| {
            let program = program.clone();
            async move {
                measure(&program, limit, seconds, seed)
                    .await
                    .expect("the run failed")
            }
        });
        row.clock = Clock::Real;
        row
    };
    let limits = [
        ("no proxy", None),
        ("the default limit", Some("1024")),
        ("`limit = 12`", Some("12")),
        ("`limit = \"adaptive\"`", Some("\"adaptive\"")),
    ];
    let scenario = Scenario {
        name: "proxy-overload",
        title: format!(
            "{LOAD} times overload of 8 slots of 80 ms, for {seconds} s from a cold start."
        ),
        columns: vec![
            Column::high("goodput, %", 1),
            Column::low("median good answer, ms", 0),
        ],
        rows: limits.map(row).into(),
        plot: None,
    };
    writeln!(stdout(), "{}", scenario.table(&scenario.run(5)?))?;
    Ok(())
}

async fn measure(
    program: &Path,
    limit: Option<&str>,
    seconds: u64,
    seed: u64,
) -> Result<Sample, BoxError> {
    let directory = tempfile::tempdir()?;
    let upstream = serve(Backend::new(&MODEL, seed)).await?;
    let (address, _proxy) = match limit {
        Some(limit) => {
            let (address, child) = start_proxy(program, directory.path(), upstream, limit).await?;
            (address, Some(child))
        }
        None => (upstream, None),
    };
    let http = HttpClient::builder(TokioExecutor::new()).build_http::<String>();
    let uri: hyper::Uri = format!("http://{address}/").parse()?;
    let client = boxed(service_fn(move |_: Request| {
        let response = http.get(uri.clone());
        async move {
            let (head, body) = response.await?.into_parts();
            http_body_util::BodyExt::collect(body).await?;
            head.status
                .is_success()
                .then_some(())
                .ok_or_else(|| BoxError::from("refused"))
        }
    }));
    let load = Load::new(
        MODEL.capacity() * LOAD,
        Duration::from_secs(seconds),
        MODEL.deadline(),
    );
    let log = load.send(&[client], seed).await;
    let mut took: Vec<_> = log
        .0
        .iter()
        .filter(|record| record.is_good)
        .map(|record| record.took)
        .collect();
    took.sort_by(f64::total_cmp);
    let median = took
        .get(took.len() / 2)
        .map_or(f64::INFINITY, |seconds| seconds * 1000.0);
    Ok(vec![
        100.0 * log.goodput(0.0..seconds as f64) / MODEL.capacity(),
        median,
    ]
    .into())
}

/// Puts the backend behind an HTTP server that lasts as long as the runtime.
async fn serve(backend: Backend) -> Result<SocketAddr, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let backend = backend.clone();
            let answer = hyper::service::service_fn(move |_| {
                let work = backend.clone().oneshot(Request::new(Kind::Normal));
                async move {
                    let _ = work.await;
                    Ok::<_, Infallible>(hyper::Response::new(String::new()))
                }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
        }
    });
    Ok(address)
}

/// The proxy is killed when the child is dropped.
async fn start_proxy(
    program: &Path,
    directory: &Path,
    upstream: SocketAddr,
    limit: &str,
) -> Result<(SocketAddr, Child), BoxError> {
    let address = TcpListener::bind("127.0.0.1:0").await?.local_addr()?;
    let deadline = MODEL.deadline().as_millis();
    let config = directory.join("restraint.toml");
    let settings = format!(
        "[[listener]]\nlisten = \"{address}\"\ndependency = \"backend\"\n\n\
         [dependency.backend]\nupstreams = [\"http://{upstream}\"]\n\
         deadline = \"{deadline}ms\"\nadmission = {{ limit = {limit} }}\n"
    );
    std::fs::write(&config, settings)?;
    let mut command = Command::new(program);
    command
        .args(["proxy", "--workers", "1", "--config"])
        .arg(config);
    let mut child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    until_listening("the proxy", &mut child, address).await?;
    Ok((address, child))
}
