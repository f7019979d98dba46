//! Attempts, backoff and timeouts as ordinary libraries apply them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint::Policy;
use tokio::time::{sleep, timeout};

use super::message::{Endpoint, Reply, Request, response};
use super::world::lock;

struct Client {
    policy: Policy,
    replicas: Vec<Endpoint>,
    /// The replica whose turn it is, and the source of jitter.
    state: Mutex<(usize, SmallRng)>,
}

/// Gives attempts to the replicas in turn, and retries any 5xx, timeout or broken connection.
pub(super) fn client(policy: &Policy, replicas: &[Endpoint], seed: u64) -> Endpoint {
    let mut random = SmallRng::seed_from_u64(seed);
    let client = Arc::new(Client {
        policy: policy.clone(),
        replicas: replicas.to_vec(),
        state: Mutex::new((random.random_range(0..replicas.len()), random)),
    });
    Endpoint::new(move |request| within(client.policy.deadline, Arc::clone(&client).call(request)))
}

/// Answers 504 at its own deadline, and tells the application nothing of it.
pub(super) fn server(policy: &Policy, application: Endpoint) -> Endpoint {
    match policy.deadline {
        None => application,
        deadline => Endpoint::new(move |request| within(deadline, application.send(request))),
    }
}

impl Client {
    async fn call(self: Arc<Self>, request: Request) -> Reply {
        let mut attempt = 1;
        loop {
            let sent = self.next_replica().send(request.clone());
            let reply = within(self.policy.attempt_timeout, sent).await;
            let is_final = matches!(&reply, Ok(response) if !response.status().is_server_error());
            if is_final || attempt == self.policy.attempts {
                return reply;
            }
            let jitter = lock(&self.state).1.random();
            sleep(self.policy.backoff.delay(attempt, jitter)).await;
            attempt += 1;
        }
    }

    fn next_replica(&self) -> &Endpoint {
        let (turn, _) = &mut *lock(&self.state);
        *turn = (*turn + 1) % self.replicas.len();
        &self.replicas[*turn]
    }
}

async fn within(limit: Option<Duration>, reply: impl Future<Output = Reply>) -> Reply {
    let Some(limit) = limit else {
        return reply.await;
    };
    let timed = timeout(limit, reply).await;
    timed.unwrap_or_else(|_| Ok(response(http::StatusCode::GATEWAY_TIMEOUT)))
}
