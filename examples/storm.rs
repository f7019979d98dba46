//! What a retry storm costs, measured on four real services: shop → orders → stock → ledger.
//!
//! Run it with `cargo run --example storm`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use restraint::policy::BreakerPolicy;
use restraint::reqwest::ResponseExt;
use restraint::{BoxError, BreakerState, Dependency, Error, ServerLayer};
use tokio::net::TcpListener;
use tokio::time::{Instant, MissedTickBehavior};

const ATTEMPTS: u32 = 3;

/// A service that calls the next one through restraint. This is the part to copy.
fn restrained(next: &Dependency, url: String) -> Result<Router, BoxError> {
    let client = next.reqwest(loopback_client())?;
    // The call inherits the request's deadline, and `?` tells the caller what was tried.
    let handler = async move || -> Result<String, Error> {
        let response = client.get(url).send().await?.error_for_failure()?;
        Ok(response.text().await?)
    };
    let server = ServerLayer::builder().deadline(Duration::from_secs(1));
    Ok(Router::new()
        .route("/", get(handler))
        .layer(server.build()?))
}

/// The same service with the retry loop that everyone writes.
fn ordinary(url: String) -> Result<Router, BoxError> {
    let client = loopback_client().build()?;
    let handler = async move || {
        for _ in 0..ATTEMPTS {
            match client.get(&url).send().await {
                Ok(response) if response.status().is_success() => return StatusCode::OK,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        StatusCode::SERVICE_UNAVAILABLE
    };
    Ok(Router::new().route("/", get(handler)))
}

fn dependency(name: &str) -> Result<Dependency, BoxError> {
    // The defaults are 10 s, 5 s and 60 s. These let a whole outage fit on one screen.
    let breaker = BreakerPolicy::default()
        .window(Duration::from_secs(2))
        .cooldown(Duration::from_secs(1))
        .max_cooldown(Duration::from_secs(1));
    let builder = Dependency::builder(name).attempts(ATTEMPTS);
    Ok(builder.breaker(breaker).build()?)
}

/// The last service. It counts its calls, and can be broken.
#[derive(Default)]
struct Ledger {
    calls: AtomicU32,
    is_down: AtomicBool,
}

impl Ledger {
    async fn answer(State(ledger): State<Arc<Self>>) -> StatusCode {
        ledger.calls.fetch_add(1, Relaxed);
        if ledger.is_down.load(Relaxed) {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::OK
        }
    }

    fn take_calls(&self) -> u32 {
        self.calls.swap(0, Relaxed)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let ledger = Arc::new(Ledger::default());
    let app = Router::new().route("/", get(Ledger::answer));
    let ledger_url = serve(app.with_state(Arc::clone(&ledger))).await?;

    let mut ordinary_url = ledger_url.clone();
    let mut shop_url = ledger_url;
    let from_stock = dependency("ledger")?;
    for next in [&from_stock, &dependency("stock")?, &dependency("orders")?] {
        ordinary_url = serve(ordinary(ordinary_url)?).await?;
        shop_url = serve(restrained(next, shop_url)?).await?;
    }

    // The user has no retries and knows nothing of restraint.
    let user = loopback_client().timeout(Duration::from_secs(20)).build()?;
    for url in [&ordinary_url, &shop_url] {
        user.get(url).send().await?.error_for_status()?;
    }

    println!("shop → orders → stock → ledger, with {ATTEMPTS} attempts at each hop.\n");
    println!("The ledger is down. One request to the shop costs it:");
    ledger.is_down.store(true, Relaxed);
    ledger.take_calls();
    user.get(&ordinary_url).send().await?;
    println!("  with ordinary retries  {:>2} calls", ledger.take_calls());
    let response = user.get(&shop_url).send().await?;
    println!("  with restraint         {:>2} calls", ledger.take_calls());
    println!("  and the user is told   {}", report(&response)?);

    println!("\nAn outage and a recovery, with restraint. Each hop has a budget and a breaker.");
    println!("These are stock's, whose probe waits until the hops above let a request through.\n");
    outage(&user, &shop_url, &ledger, &from_stock).await
}

/// Sends steady traffic while the ledger breaks and mends, and prints a line for each burst.
async fn outage(
    user: &reqwest::Client,
    url: &str,
    ledger: &Ledger,
    from_stock: &Dependency,
) -> Result<(), BoxError> {
    const REQUESTS: usize = 20;
    const DOWN: std::ops::Range<u32> = 2..13;

    println!(" time  ledger  served  ledger calls  budget  breaker");
    let mut ticks = tokio::time::interval(Duration::from_millis(500));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (start, mut was_open, mut good_ticks) = (Instant::now(), false, 0);
    for tick in 0..120 {
        ticks.tick().await;
        let time = start.elapsed().as_secs_f64();
        let is_down = DOWN.contains(&tick);
        ledger.is_down.store(is_down, Relaxed);
        let mut served = 0;
        for _ in 0..REQUESTS {
            served += usize::from(user.get(url).send().await?.status().is_success());
        }

        let (calls, snapshot) = (ledger.take_calls(), from_stock.snapshot());
        let tokens = snapshot.budget_tokens.unwrap_or_default();
        let state = snapshot.breaker.ok_or("the breaker is off")?.state;
        let is_open = state != BreakerState::Closed;
        let event = match (was_open, is_open) {
            (false, true) => "the breaker opens",
            (true, true) if calls > 0 => "a probe fails",
            (true, false) => "a probe succeeds, and the breaker closes",
            (false, false) if is_down && tokens < 1.0 => "the retry budget is spent",
            _ => "",
        };
        was_open = is_open;
        let (health, state) = (if is_down { "down" } else { "up" }, state.to_string());
        let line = format!(
            "{time:>4.1}s  {health:<6}  {served:>3}/{REQUESTS}  {calls:>12}  {tokens:>6.1}  {state:<9}  {event}"
        );
        println!("{}", line.trim_end());

        good_ticks += u32::from(tick >= DOWN.end && served == REQUESTS);
        if good_ticks == 3 {
            return Ok(());
        }
    }
    Err("the services did not recover".into())
}

fn report(response: &reqwest::Response) -> Result<String, BoxError> {
    let header = response.headers().get("restraint-report");
    let report = header.ok_or("the shop sent no report")?.to_str()?;
    Ok(format!("{} ({report})", response.status()))
}

/// Serves on a free port, and gives its URL.
async fn serve(app: Router) -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

/// `HTTP_PROXY` and its like must not send these requests off the machine.
fn loopback_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}
