use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// What the bank does with one `POST`. Once an account's script has run out, it pays.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    PayAndAnswer(u16),
    PayAndHang,
    PayLate(Duration),
    Answer(u16),
    Throttle(u64),
    /// A 503 with `Retry-After`, which proves nothing.
    Overload(u64),
    Hang,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Account {
    script: VecDeque<Reply>,
    blind: bool,
    requested: Arc<Notify>,
    pub(crate) posts: Vec<(Instant, Reply)>,
    pub(crate) paid: u32,
}

/// A bank that pays as often as it is asked.
#[derive(Clone)]
pub(crate) struct Bank {
    pub(crate) url: String,
    accounts: Arc<Mutex<HashMap<String, Account>>>,
}

impl Bank {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let bank = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            accounts: Arc::default(),
        };
        let routes = Router::new().route("/payouts/{id}", get(look_up).post(pay));
        tokio::spawn(axum::serve(listener, routes.with_state(bank.clone())).into_future());
        bank
    }

    fn with<T>(&self, id: &str, visit: impl FnOnce(&mut Account) -> T) -> T {
        visit(self.accounts.lock().unwrap().entry(id.into()).or_default())
    }

    pub(crate) fn script(&self, id: &str, replies: &[Reply]) {
        self.with(id, |account| account.script.extend(replies));
    }

    pub(crate) fn blind(&self, id: &str) {
        self.with(id, |account| account.blind = true);
    }

    pub(crate) fn account(&self, id: &str) -> Account {
        self.with(id, |account| account.clone())
    }

    pub(crate) async fn next_request(&self, id: &str) {
        self.account(id).requested.notified().await;
    }
}

async fn pay(State(bank): State<Bank>, Path(id): Path<String>) -> Response {
    let reply = bank.with(&id, |account| {
        let reply = account.script.pop_front();
        let reply = reply.unwrap_or(Reply::PayAndAnswer(201));
        account.posts.push((Instant::now(), reply));
        account.paid += u32::from(matches!(reply, Reply::PayAndAnswer(_) | Reply::PayAndHang));
        account.requested.notify_waiters();
        reply
    });
    match reply {
        Reply::PayAndAnswer(status) | Reply::Answer(status) => {
            return StatusCode::from_u16(status).unwrap().into_response();
        }
        Reply::Throttle(seconds) => return come_back(StatusCode::TOO_MANY_REQUESTS, seconds),
        Reply::Overload(seconds) => return come_back(StatusCode::SERVICE_UNAVAILABLE, seconds),
        // It lands even if the caller has gone.
        Reply::PayLate(delay) => drop(tokio::spawn(async move {
            sleep(delay).await;
            bank.with(&id, |account| account.paid += 1);
        })),
        Reply::PayAndHang | Reply::Hang => {}
    }
    std::future::pending().await
}

fn come_back(status: StatusCode, seconds: u64) -> Response {
    (status, [("retry-after", seconds.to_string())]).into_response()
}

async fn look_up(State(bank): State<Bank>, Path(id): Path<String>) -> StatusCode {
    bank.with(&id, |account| {
        account.requested.notify_waiters();
        match account.paid {
            _ if account.blind => StatusCode::INTERNAL_SERVER_ERROR,
            0 => StatusCode::NOT_FOUND,
            _ => StatusCode::OK,
        }
    })
}
