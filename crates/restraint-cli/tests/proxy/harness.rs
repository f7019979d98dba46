//! Starting the binary, and talking to it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use restraint::BoxError;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_restraint");
/// For what should come at once. It is long, because the machine may be busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;
type Lines = Arc<Mutex<Vec<String>>>;

pub(crate) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

/// A listener before a dependency named `app`, whose table ends with `keys`.
pub(crate) fn one(upstream: SocketAddr, keys: &str) -> String {
    several(&[upstream], keys)
}

pub(crate) fn several(upstreams: &[SocketAddr], keys: &str) -> String {
    let urls: Vec<_> = upstreams.iter().map(|it| format!("http://{it}")).collect();
    format!(
        "admin = '127.0.0.1:0'\nadmin_token = 'sesame'\n\
         [[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'app'\n\
         [dependency.app]\nupstreams = {urls:?}\n{keys}\n"
    )
}

pub(crate) async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let found = timeout(PATIENCE, async {
        loop {
            match look().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    });
    found.await.unwrap_or_else(|_| panic!("never saw {what}"))
}

pub(crate) struct Proxy {
    pub(crate) child: Child,
    pub(crate) listeners: Vec<SocketAddr>,
    pub(crate) stdout: Lines,
    pub(crate) stderr: Lines,
    file: PathBuf,
    _folder: TempDir,
}

impl Proxy {
    pub(crate) async fn start(settings: &str) -> Self {
        Self::start_with(settings, &["--workers", "2", "--config", "proxy.toml"]).await
    }

    pub(crate) async fn start_with(settings: &str, args: &[&str]) -> Self {
        Self::start_by(Command::new(BINARY), settings, args).await
    }

    /// `command` is the binary, or something that becomes it.
    pub(crate) async fn start_by(mut command: Command, settings: &str, args: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("proxy.toml");
        std::fs::write(&file, settings).unwrap();
        command.arg("proxy").args(args).current_dir(&folder);
        command.env_remove("RESTRAINT_ADMIN_TOKEN");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut proxy = Self {
            stdout: collect(child.stdout.take().unwrap()),
            stderr: collect(child.stderr.take().unwrap()),
            listeners: Vec::new(),
            child,
            file,
            _folder: folder,
        };
        for index in 0..settings.matches("[[listener]]").count().max(1) {
            proxy.listeners.push(proxy.listener(index).await);
        }
        proxy
    }

    /// What follows `text` in the `nth` line of standard error that has it.
    pub(crate) async fn logged(&self, text: &str, nth: usize) -> String {
        eventually(text, async || {
            let lines = self.stderr.lock().unwrap();
            let mut found = lines.iter().filter_map(|line| line.split_once(text));
            found.nth(nth).map(|(_, rest)| rest.to_owned())
        })
        .await
    }

    pub(crate) async fn listener(&self, nth: usize) -> SocketAddr {
        let rest = self.logged("proxy listening on ", nth).await;
        // The event may be in JSON.
        rest.trim_end_matches("\"}").parse().unwrap()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.listeners[0]
    }

    pub(crate) async fn admin(&self) -> SocketAddr {
        self.logged("admin listening on ", 0).await.parse().unwrap()
    }

    /// The state of the first dependency.
    pub(crate) async fn state(&self) -> Value {
        get(self.admin().await, "/state").await.json()["dependencies"][0].take()
    }

    /// Waits until the first dependency has this many calls `in_flight` or `queued`.
    pub(crate) async fn until_admission(&self, key: &str, count: u32) {
        let has_count = async || (self.state().await["admission"][key] == count).then_some(());
        eventually(key, has_count).await;
    }

    pub(crate) fn signal(&self, name: &str) {
        kill(name, self.child.id().unwrap().into());
    }

    /// Returns the rest of the line in which the proxy says how it went.
    pub(crate) async fn reload(&self, settings: &str) -> String {
        let done = {
            let lines = self.stderr.lock().unwrap();
            lines.iter().filter(|line| line.contains(" reload")).count()
        };
        std::fs::write(&self.file, settings).unwrap();
        self.signal("HUP");
        self.logged(" reload", done).await
    }
}

/// A negative id is that of a process group.
pub(crate) fn kill(signal: &str, id: i64) {
    let line = format!("kill -s {signal} -- {id}");
    let status = std::process::Command::new("sh")
        .args(["-c", &line])
        .status();
    assert!(status.unwrap().success());
}

fn collect(stream: impl AsyncRead + Unpin + Send + 'static) -> Lines {
    let lines = Lines::default();
    let kept = Arc::clone(&lines);
    tokio::spawn(async move {
        let mut stream = BufReader::new(stream).lines();
        while let Ok(Some(line)) = stream.next_line().await {
            println!("{line}");
            kept.lock().unwrap().push(line);
        }
    });
    lines
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// With any trailers.
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

/// The first line of a header, or nothing.
pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |it| it.to_str().unwrap())
}

impl Reply {
    pub(crate) async fn read(response: Response<Incoming>) -> Self {
        let (mut head, body) = response.into_parts();
        let body = body.collect().await.unwrap();
        (head.headers).extend(body.trailers().cloned().unwrap_or_default());
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body: String::from_utf8_lossy(&body.to_bytes()).into(),
        }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        header(&self.headers, name)
    }

    pub(crate) fn report(&self) -> &str {
        self.header("restraint-report")
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub(crate) fn client(is_http2: bool) -> Client<HttpConnector, Body> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut builder = Client::builder(TokioExecutor::new());
    (builder.http2_only(is_http2).retry_canceled_requests(false)).build(connector)
}

/// `line` is a method and a path.
pub(crate) fn request(
    to: SocketAddr,
    line: &str,
    headers: &[(&str, &str)],
    body: Body,
) -> Request<Body> {
    let (method, path) = line.split_once(' ').unwrap();
    let mut request = Request::builder()
        .method(method)
        .uri(format!("http://{to}{path}"));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    request.body(body).unwrap()
}

pub(crate) async fn send(
    to: SocketAddr,
    line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Reply {
    let request = request(to, line, headers, full(body.to_owned()));
    Reply::read(client(false).request(request).await.unwrap()).await
}

pub(crate) async fn get(to: SocketAddr, path: &str) -> Reply {
    send(to, &format!("GET {path}"), &[], "").await
}

/// Opens a connection and writes to it.
pub(crate) async fn open(to: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(to).await.unwrap();
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream
}

/// All that comes until the other side closes.
pub(crate) async fn rest(mut stream: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    let closed = timeout(PATIENCE, stream.read_to_end(&mut bytes)).await;
    assert!(closed.is_ok(), "the connection stayed open");
    String::from_utf8_lossy(&bytes).into()
}

/// Reads to the end of a message's headers, and no further.
pub(crate) async fn head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(b"\r\n\r\n") {
        match timeout(PATIENCE, stream.read_u8()).await.unwrap() {
            Ok(byte) => bytes.push(byte),
            Err(_) => break,
        }
    }
    String::from_utf8_lossy(&bytes).into()
}
