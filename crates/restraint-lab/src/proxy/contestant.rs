//! The proxies as running processes, and what Linux says that each has used.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use restraint::BoxError;
use tokio::process::Child;

use super::case::Case;
use super::cores::Cores;
use super::settings;
use crate::child::until_listening;

pub(super) struct Contestant {
    pub(super) name: &'static str,
    pub(super) address: SocketAddr,
    processes: Vec<Child>,
}

impl Contestant {
    /// nginx, HAProxy and restraint, in that order. For small GETs, bare hyper follows, and then
    /// restraint with few routes and with many.
    pub(super) async fn start_all(
        case: Case,
        restraint: &Path,
        upstream: SocketAddr,
        folder: &Path,
        cores: &Cores,
    ) -> Result<Vec<Self>, BoxError> {
        let (nginx, haproxy) = (Path::new("nginx"), Path::new("haproxy"));
        let bare = std::env::current_exe()?.with_file_name("bare-hyper");
        let proxy = "proxy --config FILE";
        let mut entries = vec![
            ("nginx", nginx, "-c FILE", settings::nginx(case)),
            ("HAProxy", haproxy, "-db -f FILE", settings::haproxy(case)),
            ("restraint", restraint, proxy, settings::restraint(case)),
        ];
        if case == Case::Small {
            let routes = |count| settings::restraint_with_routes(case, count);
            entries.extend([
                ("bare hyper", &*bare, "LISTEN UPSTREAM", String::new()),
                ("restraint, 10 routes", restraint, proxy, routes(10)),
                ("restraint, 1,000 routes", restraint, proxy, routes(1000)),
            ]);
        }
        let mut all = Vec::new();
        for (name, program, args, settings) in entries {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            let file = folder.join(name);
            let fill = |text: &str| {
                text.replace("LISTEN", &address.to_string())
                    .replace("UPSTREAM", &upstream.to_string())
                    .replace("FILE", &file.to_string_lossy())
                    .replace("FOLDER", &folder.to_string_lossy())
            };
            std::fs::write(&file, fill(&settings))?;
            let mut command = cores.proxy_command(program);
            command.args(args.split(' ').map(fill));
            // What it logs would break up the table.
            let log = file.with_extension("log");
            command.stdout(Stdio::null()).stderr(File::create(&log)?);
            command.kill_on_drop(true);
            // nginx's workers are started here, since its own would outlive a killed master.
            let count = if program == nginx { case.workers() } else { 1 };
            let mut processes = Vec::new();
            for _ in 0..count {
                let mut process = command.spawn()?;
                if let Err(why) = until_listening(name, &mut process, address).await {
                    return Err(format!("{why}\n{}", std::fs::read_to_string(log)?).into());
                }
                processes.push(process);
            }
            all.push(Self {
                name,
                address,
                processes,
            });
        }
        Ok(all)
    }

    /// A file of each of its processes.
    fn proc(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let ids = self.processes.iter().filter_map(Child::id);
        ids.map(move |id| format!("/proc/{id}/{name}").into())
    }

    /// The time that its threads have run, in the kernel and outside it.
    pub(super) fn cpu_time(&self) -> Result<Duration, BoxError> {
        let mut nanos = 0;
        for threads in self.proc("task") {
            for thread in std::fs::read_dir(threads)? {
                let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
                nanos += figures.split(' ').next().unwrap_or("").parse::<u64>()?;
            }
        }
        Ok(Duration::from_nanos(nanos))
    }

    pub(super) fn peak_mebibytes(&self) -> Result<f64, BoxError> {
        let mut kibibytes = 0.0;
        for file in self.proc("status") {
            let status = std::fs::read_to_string(file)?;
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
            let peak = peak.unwrap_or("").trim_end_matches("kB").trim();
            kibibytes += peak.parse::<f64>()?;
        }
        Ok(kibibytes / 1024.0)
    }
}
