//! An application and its sidecar, on a loopback address of their own.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use restraint_tests::ms;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::harness::*;

const APP_PORT: u16 = 13000;
const INBOUND_PORT: u16 = 18080;
const OUTBOUND_PORT: u16 = 18081;

pub(super) struct Pod {
    ip: Ipv4Addr,
    /// The replicas of the service that it calls. With none, it is the end of the chain.
    next: Vec<SocketAddr>,
    fault: NamedTempFile,
    pub(super) sidecar: Proxy,
    /// It leads a process group, with any workers.
    app: Child,
}

impl Pod {
    pub(super) async fn start(next: &[Self]) -> Self {
        static NUMBER: AtomicU8 = AtomicU8::new(1);
        // So that two runs on one machine don't meet.
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high | 1, low, NUMBER.fetch_add(1, Relaxed));
        let next = Vec::from_iter(next.iter().map(Self::address));
        let fault = NamedTempFile::new().unwrap();
        let pod = Self {
            sidecar: Proxy::start(&settings(ip, &next)).await,
            app: start_app(ip, &next, fault.path()),
            ip,
            next,
            fault,
        };
        pod.until_ready().await;
        pod
    }

    pub(super) fn address(&self) -> SocketAddr {
        (self.ip, INBOUND_PORT).into()
    }

    pub(super) fn set_fault(&self, fault: &str) {
        std::fs::write(self.fault.path(), fault).unwrap();
    }

    /// In the order of a native sidecar, but with callers never told to stay away.
    pub(super) async fn restart(&mut self) {
        for process in [&mut self.app, &mut self.sidecar.child] {
            kill("TERM", process.id().unwrap().into());
            process.wait().await.unwrap();
        }
        self.sidecar = Proxy::start(&settings(self.ip, &self.next)).await;
        self.app = start_app(self.ip, &self.next, self.fault.path());
        self.until_ready().await;
    }

    async fn until_ready(&self) {
        let is_ready = async || {
            sleep(ms(200)).await;
            (get(self.address(), "/healthz").await.status == 200).then_some(())
        };
        eventually("a ready application", is_ready).await;
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let Some(leader) = self.app.id() {
            kill("KILL", -i64::from(leader));
        }
    }
}

/// The settings in the guide's "Around an application", and an admin socket.
fn settings(ip: Ipv4Addr, next: &[SocketAddr]) -> String {
    let inbound = format!(
        "admin = '127.0.0.1:0'
         [[listener]]
         listen = '{ip}:{INBOUND_PORT}'
         dependency = 'app'
         [dependency.app]
         upstreams = ['http://{ip}:{APP_PORT}']
         trusted = true
         deadline = '2s'"
    );
    if next.is_empty() {
        return inbound;
    }
    let urls = Vec::from_iter(next.iter().map(|address| format!("http://{address}")));
    format!(
        "{inbound}
         [[listener]]
         listen = '{ip}:{OUTBOUND_PORT}'
         dependency = 'next'
         trusted = true
         [dependency.next]
         upstreams = {urls:?}"
    )
}

fn start_app(ip: Ipv4Addr, next: &[SocketAddr], fault: &Path) -> Child {
    let line = match next {
        [] => format!("gunicorn --workers=2 --no-control-socket --bind={ip}:{APP_PORT} shop:stock"),
        _ => format!("uvicorn --lifespan=off --host={ip} --port={APP_PORT} shop:relay"),
    };
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg("--log-level=warning");
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy/fixtures"));
    command
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("FAULT", fault);
    command.env("NEXT", format!("{ip}:{OUTBOUND_PORT}"));
    command
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()
        .unwrap()
}
