//! The proxies, each a process with one worker, and what Linux says that each has used.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use restraint::BoxError;
use tokio::process::{Child, Command};

use crate::child::until_listening;

const NGINX: &str = "
    daemon off; master_process off; pid FOLDER/nginx.pid; error_log stderr;
    events { worker_connections 2048; }
    http {
        access_log off; keepalive_requests 100000000;
        client_body_temp_path FOLDER; proxy_temp_path FOLDER;
        fastcgi_temp_path FOLDER; uwsgi_temp_path FOLDER; scgi_temp_path FOLDER;
        upstream stock { server UPSTREAM; keepalive 512; keepalive_requests 100000000; }
        server {
            listen LISTEN;
            location / {
                proxy_pass http://stock; proxy_http_version 1.1; proxy_set_header Connection '';
                proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            }
        }
    }
";

const HAPROXY: &str = "
global
    nbthread 1
    maxconn 2048
listen stock
    mode http
    bind LISTEN
    option forwardfor
    http-reuse always
    timeout connect 3s
    timeout client 60s
    timeout server 60s
    server one UPSTREAM
";

/// Retries, budget, breaker, admission and pacing are on by default.
const RESTRAINT: &str = "
    [[listener]]
    listen = 'LISTEN'
    dependency = 'stock'
    [dependency.stock]
    upstreams = ['http://UPSTREAM']
    deadline = '10s'
    attempt_timeout = '3s'
";

/// The same, with this many routes. Only the last matches, and the others are much like it.
fn with_routes(count: u32) -> String {
    let paths = (1..count).map(|number| format!("/items/v{number}"));
    let routes = paths.chain(["/items".to_owned()]).map(|path| {
        format!("[[listener.route]]\nhost = 'stock'\npath = '{path}'\nmethods = ['GET']\n")
    });
    RESTRAINT.to_owned() + &String::from_iter(routes)
}

pub(super) struct Contestant {
    pub(super) name: &'static str,
    pub(super) address: SocketAddr,
    process: Child,
}

impl Contestant {
    /// nginx comes first and bare hyper second, since the others are compared with them. The
    /// last two differ only in their number of routes.
    pub(super) async fn start_all(
        restraint: &Path,
        upstream: SocketAddr,
        folder: &Path,
    ) -> Result<Vec<Self>, BoxError> {
        let bare = std::env::current_exe()?.with_file_name("bare-hyper");
        let (proxy, few, many) = (
            "proxy --workers 1 --config FILE",
            with_routes(10),
            with_routes(1000),
        );
        let mut all = Vec::new();
        for (name, program, args, settings) in [
            ("nginx", Path::new("nginx"), "-c FILE", NGINX),
            ("bare hyper", &bare, "LISTEN UPSTREAM", ""),
            ("HAProxy", Path::new("haproxy"), "-db -f FILE", HAPROXY),
            ("restraint", restraint, proxy, RESTRAINT),
            ("restraint, 10 routes", restraint, proxy, &few),
            ("restraint, 1,000 routes", restraint, proxy, &many),
        ] {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            let file = folder.join(name);
            let fill = |text: &str| {
                text.replace("LISTEN", &address.to_string())
                    .replace("UPSTREAM", &upstream.to_string())
                    .replace("FILE", &file.to_string_lossy())
                    .replace("FOLDER", &folder.to_string_lossy())
            };
            std::fs::write(&file, fill(settings))?;
            let mut command = Command::new(program);
            command
                .args(args.split(' ').map(fill))
                .stdout(Stdio::null());
            let process = command.kill_on_drop(true).spawn();
            let mut process = process.map_err(|why| format!("can't start {program:?}: {why}"))?;
            until_listening(name, &mut process, address).await?;
            all.push(Self {
                name,
                address,
                process,
            });
        }
        Ok(all)
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.id().unwrap_or_default())
    }

    /// The time that its threads have run, in the kernel and outside it.
    pub(super) fn cpu_time(&self) -> Result<Duration, BoxError> {
        let mut nanos = 0;
        for thread in std::fs::read_dir(self.proc("task"))? {
            let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += figures.split(' ').next().unwrap_or("").parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }

    pub(super) fn peak_mebibytes(&self) -> Result<f64, BoxError> {
        let status = std::fs::read_to_string(self.proc("status"))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = peak.unwrap_or("").trim_end_matches("kB").trim();
        Ok(kibibytes.parse::<f64>()? / 1024.0)
    }
}
