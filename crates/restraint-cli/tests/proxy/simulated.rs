//! `restraint simulate` against the same systems on real sockets, with a real proxy beside each
//! replica. The applications here share no code with the simulator's.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::harness::{BINARY, Proxy, full, header, send};
use crate::upstream::{Upstream, reply};

const SECONDS: u64 = 30;
const RATE: f64 = 30.0;
const PATIENCE: Duration = Duration::from_secs(2);
/// A real run is compared with the range of this many seeds, since a breaker probes at random.
const SEEDS: u32 = 8;

#[derive(Clone, Default)]
struct Service {
    name: &'static str,
    millis: u64,
    workers: Option<usize>,
    replicas: usize,
    /// In turn: the method, the service, and the keys of that dependency.
    calls: Vec<(&'static str, &'static str, &'static str)>,
    /// What befalls its first replica, and in which seconds.
    fault: Option<(Trouble, Range<u64>)>,
}

#[derive(Clone, Copy)]
enum Trouble {
    /// For this share of calls.
    Refuses(f64),
    /// By a second, for this share of calls.
    Delays(f64),
    Stalls,
}

fn service(name: &'static str, millis: u64) -> Service {
    Service {
        name,
        millis,
        replicas: 1,
        ..Service::default()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes most of a minute"]
async fn a_chain_whose_last_service_fails_four_calls_in_ten() {
    compare(&[
        Service {
            calls: vec![("GET", "orders", "")],
            ..service("shop", 10)
        },
        Service {
            calls: vec![("GET", "stock", "")],
            ..service("orders", 20)
        },
        Service {
            fault: Some((Trouble::Refuses(0.4), 3..27)),
            ..service("stock", 30)
        },
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes most of a minute"]
async fn a_busy_service_that_stalls_for_six_seconds() {
    compare(&[
        Service {
            calls: vec![("GET", "database", "attempt_timeout = '600ms'")],
            ..service("shop", 10)
        },
        Service {
            workers: Some(4),
            fault: Some((Trouble::Stalls, 8..14)),
            ..service("database", 80)
        },
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes most of a minute"]
async fn a_dead_replica_and_then_a_write_that_times_out() {
    compare(&[
        Service {
            calls: vec![
                ("GET", "stock", ""),
                ("POST", "bank", "attempt_timeout = '600ms'"),
            ],
            ..service("shop", 10)
        },
        Service {
            replicas: 2,
            fault: Some((Trouble::Refuses(1.0), 8..22)),
            ..service("stock", 20)
        },
        Service {
            fault: Some((Trouble::Delays(0.2), 3..27)),
            ..service("bank", 40)
        },
    ])
    .await;
}

/// Users call the first service, and each service calls only later ones.
async fn compare(services: &[Service]) {
    let (folder, start) = (TempDir::new().unwrap(), Arc::new(OnceLock::new()));
    let mut running: Vec<(&str, Upstream, Proxy)> = Vec::new();
    for service in services.iter().rev() {
        for replica in 0..service.replicas {
            let app = Arc::new(App::new(service, replica, &start));
            let upstream = Arc::clone(&app).listen();
            let settings = sidecar(service, upstream.address, &running);
            std::fs::write(folder.path().join(service.name), &settings).unwrap();
            let proxy = Proxy::start(&settings).await;
            app.outbound.set(proxy.listeners[1..].to_vec()).unwrap();
            running.push((service.name, upstream, proxy));
        }
    }
    let entrance = running.last().unwrap().2.address();
    let (requests, good) = load(entrance, *start.get_or_init(Instant::now)).await;

    std::fs::write(folder.path().join("system.toml"), system(services)).unwrap();
    let results: Vec<_> = (1..=SEEDS).map(|seed| simulate(&folder, seed)).collect();
    let simulated = |path: &str| {
        let each = results.iter().map(|it| it.pointer(path)?.as_f64());
        let widen = |(low, high): (f64, f64), it: f64| (low.min(it), high.max(it));
        each.map(Option::unwrap).fold((f64::MAX, 0.0), widen)
    };
    let mut rows = vec![("succeeded".to_owned(), good / requests, 0.05)];
    for Service { name, .. } in services {
        let replicas = running.iter().filter(|(its, ..)| its == name);
        let calls: usize = replicas.map(|(_, upstream, _)| upstream.hits()).sum();
        let real = calls as f64 / requests;
        rows.push((format!("services/{name}/amplification"), real, 0.1 * real));
    }
    let mut misses = Vec::new();
    for (key, real, allowed) in rows {
        let (low, high) = simulated(&format!("/restraint/{key}"));
        println!("figure: {key} is {real:.3} on sockets and {low:.3} to {high:.3} simulated");
        misses.extend((real < low - allowed || real > high + allowed).then_some(key));
    }
    assert_eq!(misses, [""; 0]);
}

fn sidecar(service: &Service, app: SocketAddr, running: &[(&str, Upstream, Proxy)]) -> String {
    let listener = "[[listener]]\nlisten = '127.0.0.1:0'\ndependency =";
    let mut settings = format!(
        "{listener} 'app'\n[dependency.app]\nupstreams = ['http://{app}']\ntrusted = true\n"
    );
    for (_, callee, keys) in &service.calls {
        let replicas = running.iter().filter(|(name, ..)| name == callee);
        let urls = replicas.map(|(.., proxy)| format!("http://{}", proxy.address()));
        let urls: Vec<_> = urls.collect();
        settings += &format!(
            "{listener} '{callee}'\ntrusted = true\n\
             [dependency.{callee}]\nupstreams = {urls:?}\n{keys}\n"
        );
    }
    settings
}

fn system(services: &[Service]) -> String {
    let mut file = format!(
        "duration = '{SECONDS}s'\n[[load]]\nservice = '{}'\nrate = {RATE}\npatience = '{PATIENCE:?}'\n",
        services[0].name
    );
    for service in services {
        let (name, millis, replicas) = (service.name, service.millis, service.replicas);
        let calls = service.calls.iter().map(|(method, callee, _)| {
            format!("{{ service = '{callee}', write = {} }},", *method == "POST")
        });
        let calls: String = calls.collect();
        file += &format!(
            "[service.{name}]\nproxy = '{name}'\nlatency = '{millis}ms'\n\
             replicas = {replicas}\ncalls = [{calls}]\n"
        );
        file.extend(service.workers.map(|it| format!("workers = {it}\n")));
        if let Some((trouble, Range { start, end })) = service.fault {
            let keys = match trouble {
                Trouble::Refuses(share) => format!("status = 503\nratio = {share}"),
                Trouble::Delays(share) => format!("delay = '1s'\nratio = {share}"),
                Trouble::Stalls => "stall = true".to_owned(),
            };
            file += &format!(
                "[[fault]]\nservice = '{name}'\nreplicas = 1\n\
                 from = '{start}s'\nuntil = '{end}s'\n{keys}\n"
            );
        }
    }
    file
}

fn simulate(folder: &TempDir, seed: u32) -> Value {
    let mut command = std::process::Command::new(BINARY);
    command.args(["simulate", "system.toml", "--json", "--seed"]);
    let output = command.arg(seed.to_string()).current_dir(folder).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// How many requests were sent, and how many succeeded in time.
async fn load(to: SocketAddr, start: Instant) -> (f64, f64) {
    let (mut random, mut users, mut at) = (SmallRng::seed_from_u64(1), JoinSet::new(), 0.0);
    while at < SECONDS as f64 {
        sleep_until(start + Duration::from_secs_f64(at)).await;
        users.spawn(timeout(PATIENCE, send(to, "GET /", &[], "")));
        at -= (1.0 - random.random::<f64>()).ln() / RATE;
    }
    let replies = users.join_all().await;
    let good = replies.iter().flatten().filter(|reply| reply.status == 200);
    (replies.len() as f64, good.count() as f64)
}

struct App {
    service: Service,
    workers: Semaphore,
    start: Arc<OnceLock<Instant>>,
    /// Its proxy's listener for each call.
    outbound: OnceLock<Vec<SocketAddr>>,
    random: Mutex<SmallRng>,
}

impl App {
    fn new(service: &Service, replica: usize, start: &Arc<OnceLock<Instant>>) -> Self {
        Self {
            service: Service {
                fault: service.fault.clone().filter(|_| replica == 0),
                ..service.clone()
            },
            workers: Semaphore::new(service.workers.unwrap_or(Semaphore::MAX_PERMITS)),
            start: Arc::clone(start),
            outbound: OnceLock::new(),
            random: Mutex::new(SmallRng::seed_from_u64(2)),
        }
    }

    fn listen(self: Arc<Self>) -> Upstream {
        Upstream::start(move |request| {
            let call = header(request.headers(), "restraint-call").to_owned();
            // On a task of its own, the work goes on when the caller leaves.
            let work = tokio::spawn(Arc::clone(&self).serve(call));
            async { reply(work.await.unwrap(), &[], full("")) }
        })
    }

    /// The trouble that strikes a call now, and when it ends.
    fn trouble(&self) -> Option<(Trouble, Instant)> {
        let (start, (trouble, during)) = (self.start.get()?, self.service.fault.as_ref()?);
        let share = match trouble {
            Trouble::Refuses(share) | Trouble::Delays(share) => *share,
            Trouble::Stalls => 1.0,
        };
        let strikes = during.contains(&start.elapsed().as_secs())
            && self.random.lock().unwrap().random_bool(share);
        strikes.then(|| (*trouble, *start + Duration::from_secs(during.end)))
    }

    async fn serve(self: Arc<Self>, call: String) -> u16 {
        let _worker = self.workers.acquire().await.unwrap();
        match self.trouble() {
            Some((Trouble::Refuses(_), _)) => return 503,
            Some((Trouble::Delays(_), _)) => sleep(Duration::from_secs(1)).await,
            Some((Trouble::Stalls, end)) => sleep_until(end).await,
            None => {}
        }
        sleep(Duration::from_millis(self.service.millis)).await;
        for ((method, ..), to) in self.service.calls.iter().zip(self.outbound.get().unwrap()) {
            let headers = [("restraint-call", call.as_str())];
            if send(*to, &format!("{method} /"), &headers, "").await.status != 200 {
                return 502;
            }
        }
        200
    }
}
