//! The programs between a caller and the upstream, each in a process of its own.

use std::fs::{self, File};
use std::time::Duration;

use restraint::BoxError;
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};

use crate::route::{Link, Program, Wire};
use crate::upstream::bind;
use crate::{POLICY, Setup, WRITERS};

/// Dropping it ends the process.
pub(crate) struct Hop {
    pub(crate) port: u16,
    child: Child,
    folder: TempDir,
    /// nginx and HAProxy can't say which port they took, so they share this one's.
    _reservation: TcpSocket,
}

impl Hop {
    pub(crate) async fn start(link: &Link, next: u16, setup: &Setup) -> Result<Self, BoxError> {
        let (folder, reservation) = (tempfile::tempdir()?, bind(0)?);
        let port = reservation.local_addr()?.port();
        let keys = setup.identity.folder().display().to_string();
        let (program, flags, settings): (_, &[_], _) = match link.program {
            Program::Proxy { narrow } => (
                &*setup.proxy,
                &["proxy", "--config"],
                proxy(link, narrow, next, &keys),
            ),
            Program::Nginx => (
                "nginx".as_ref(),
                &["-e", "stderr", "-p", ".", "-c"],
                nginx(link, port, next, &keys),
            ),
            Program::Haproxy => (
                "haproxy".as_ref(),
                &["-db", "-f"],
                haproxy(link, port, next, &keys),
            ),
        };
        fs::write(folder.path().join("settings"), settings)?;
        let log = File::create(folder.path().join("log"))?;
        let mut command = Command::new(program);
        command
            .args(flags)
            .arg("settings")
            .current_dir(&folder)
            .kill_on_drop(true);
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        let mut hop = Self {
            port,
            child: child.map_err(|error| format!("{}: {error}", program.display()))?,
            folder,
            _reservation: reservation,
        };
        for _ in 0..3000 {
            hop.check()?;
            if let Some(port) = hop.listening(link.program).await {
                hop.port = port;
                return Ok(hop);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(format!("{:?} did not start: {}", link.program, hop.log()).into())
    }

    async fn listening(&self, program: Program) -> Option<u16> {
        if let Program::Proxy { .. } = program {
            let log = self.log();
            let (_, rest) = log.split_once("proxy listening on 127.0.0.1:")?;
            return rest
                .split_once(|c: char| !c.is_ascii_digit())?
                .0
                .parse()
                .ok();
        }
        let connection = TcpStream::connect(("127.0.0.1", self.port)).await;
        connection.ok().map(|_| self.port)
    }

    /// Fails if the process has ended, or one of its threads has panicked.
    pub(crate) fn check(&mut self) -> Result<(), BoxError> {
        let log = self.log();
        let tail = || &log[log.floor_char_boundary(log.len().saturating_sub(2000))..];
        match (self.child.try_wait()?, log.find("panicked at")) {
            (_, Some(at)) => Err(format!("a hop {:.2000}", &log[at..]).into()),
            (Some(status), _) => Err(format!("a hop ended with {status}: {}", tail()).into()),
            (None, None) => Ok(()),
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

fn when(condition: bool, text: impl Into<String>) -> String {
    if condition {
        text.into()
    } else {
        String::new()
    }
}

fn proxy(link: &Link, narrow: bool, next: u16, keys: &str) -> String {
    let identity = format!("tls = {{ cert = '{keys}/server.pem', key = '{keys}/server.pem' }}");
    format!(
        "workers = 4
        [[listener]]
        listen = '127.0.0.1:0'
        dependency = 'next'
        {}
        [dependency.next]
        upstreams = ['{}']
        protocol = '{}'
        {}
        {}
        {POLICY}",
        when(link.front.tls, identity),
        link.back.url(next),
        if link.back.http2 { "http2" } else { "http1" },
        when(link.back.tls, format!("tls.ca = '{keys}/ca.pem'")),
        when(
            narrow,
            format!("admission = {{ limit = {}, queue = 1 }}", WRITERS - 2)
        ),
    )
}

fn nginx(link: &Link, port: u16, next: u16, keys: &str) -> String {
    let (ssl, http2) = (when(link.front.tls, "ssl"), when(link.front.http2, "http2"));
    let secure = when(link.back.tls, "s");
    let pass = if link.back.http2 {
        format!("grpc_pass grpc{secure}://next;")
    } else {
        format!(
            "proxy_pass http{secure}://next; proxy_http_version 1.1; proxy_set_header Connection '';"
        )
    };
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders
        .map(|name| format!("{name}_temp_path {name};"))
        .concat();
    format!(
        "daemon off; master_process off; pid pid; error_log stderr crit;
        events {{}}
        http {{
            access_log off; client_body_buffer_size 1m; {folders}
            upstream next {{ server 127.0.0.1:{next}; keepalive {WRITERS}; }}
            server {{
                listen 127.0.0.1:{port} reuseport {ssl} {http2};
                ssl_certificate {keys}/server.pem; ssl_certificate_key {keys}/server.pem;
                location / {{ {pass} }}
            }}
        }}"
    )
}

fn haproxy(link: &Link, port: u16, next: u16, keys: &str) -> String {
    let options = |wire: Wire, file: &str| match wire.tls {
        true => format!("ssl {file} alpn {}", wire.alpn()),
        false => when(wire.http2, "proto h2"),
    };
    let front = options(link.front, &format!("crt {keys}/server.pem"));
    let back = options(link.back, &format!("ca-file {keys}/ca.pem"));
    format!(
        "global
            maxconn 256
        listen audit
            mode http
            timeout connect 5s
            timeout client 30s
            timeout server 30s
            bind 127.0.0.1:{port} {front}
            server next 127.0.0.1:{next} {back}\n"
    )
}
