//! One replica's application: it does its own work, then makes its calls, and then answers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, join_all};
use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use restraint::Context;
use restraint::http::{CALL, CallHeader};
use tokio::sync::oneshot;

use super::message::{Body, Endpoint, Id, Reply, Request, Ticket, is_success, response};
use super::world::{UnderWay, World, lock};
use crate::model::{Failure, Machine, Trouble, Worker};
use crate::system::{Call, Front, Hop, Service, Step};

pub(super) struct Process {
    pub(super) world: Arc<World>,
    service: usize,
    /// One for each of the service's links.
    clients: Vec<Endpoint>,
    state: Mutex<State>,
}

struct State {
    machine: Machine,
    /// Requests that wait for a worker. Those of a service that makes no calls are booked ahead.
    queue: VecDeque<Job>,
    /// Requests at the head of the queue that nobody waits for. They are only counted, so that a
    /// backlog takes no memory.
    forgotten: BTreeMap<Forgotten, u64>,
    /// The id of the last of those to be served.
    last_forgotten: Id,
}

/// What a request that nobody waits for still hands down to its calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Forgotten {
    PastDeadline,
    /// A caller above owns the retries.
    Owned,
    Unowned,
}

struct Job {
    request: Request,
    arrival: Duration,
    caller: oneshot::Sender<Response<Body>>,
    /// Its ticket stands for the first attempt, but every further one takes memory too.
    _retry: Option<UnderWay>,
}

/// When a step or a call ended, and the answer that its failure leads to.
type Ending = (Duration, Result<(), Response<Body>>);

impl Process {
    /// The `number`th replica of a service.
    pub(super) fn start(
        world: &Arc<World>,
        service: usize,
        number: u32,
        clients: Vec<Endpoint>,
        seed: Id,
    ) -> Arc<Self> {
        let model = &world.system.services[service];
        let struck = model.faults.iter().filter(|(_, count)| number < *count);
        let faults: Vec<_> = struck.map(|(fault, _)| fault.clone()).collect();
        let state = State {
            machine: Machine::new(model.latency, model.workers, faults.clone(), seed.0),
            queue: VecDeque::new(),
            forgotten: BTreeMap::new(),
            last_forgotten: seed,
        };
        let process = Arc::new(Self {
            world: Arc::clone(world),
            service,
            clients,
            state: Mutex::new(state),
        });
        for fault in faults {
            if matches!(fault.trouble, Trouble::Workers(_)) {
                let process = Arc::clone(&process);
                tokio::spawn(async move {
                    process.world.clock.reach(fault.during.end).await;
                    process.dispatch(&mut lock(&process.state));
                });
            }
        }
        process
    }

    pub(super) fn endpoint(self: &Arc<Self>) -> Endpoint {
        let process = Arc::clone(self);
        Endpoint::new(move |request| process.accept(request))
    }

    pub(super) fn loses_reply(&self) -> bool {
        let now = self.world.clock.now();
        lock(&self.state).machine.loses_reply(now)
    }

    fn model(&self) -> &Service {
        &self.world.system.services[self.service]
    }

    fn accept(self: &Arc<Self>, request: Request) -> impl Future<Output = Reply> + use<> {
        let clock = self.world.clock;
        let arrival = request.ticket.time(clock.now());
        let state = &mut *lock(&self.state);
        let (end, outcome) = match state.machine.screen(arrival) {
            Err(refusal) => (arrival, Err(refusal)),
            Ok(()) if self.clients.is_empty() => {
                self.apply(&request.ticket);
                state.machine.book(arrival, 1.0)
            }
            Ok(()) => {
                self.apply(&request.ticket);
                let (caller, answer) = oneshot::channel();
                let is_retry = request.ticket.arrivals.load(Relaxed) > 1;
                state.queue.push_back(Job {
                    request,
                    arrival,
                    caller,
                    _retry: is_retry.then(|| self.world.begin()),
                });
                self.dispatch(state);
                return Either::Left(async { Ok(answer.await?) });
            }
        };
        let ticket = request.ticket;
        Either::Right(async move {
            clock.reach(end).await;
            ticket.note_answer(end);
            Ok(answer(outcome))
        })
    }

    /// A write counts once it is accepted, since all such work is done in the end.
    fn apply(&self, ticket: &Ticket) {
        if let Some(writes) = &ticket.writes
            && ticket.is_write
            && !ticket.has_key
            && let Some(retried) = writes.apply(ticket.id)
        {
            self.world.tally().duplicate(self.service, retried);
        }
    }

    /// Gives waiting requests to the workers that are free.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        let clock = self.world.clock;
        loop {
            let arrival = match state.queue.front() {
                _ if !state.forgotten.is_empty() => clock.now(),
                Some(job) => job.arrival,
                None => return,
            };
            let Some(worker) = state.machine.take(arrival, clock.end_of_tick()) else {
                return state.forget_abandoned();
            };
            let worked = state.machine.work(worker.start, 1.0);
            let job = self.recall(state).or_else(|| state.queue.pop_front());
            tokio::spawn(Arc::clone(self).serve(job.expect("one is waiting"), worker, worked));
        }
    }

    /// A stand-in for one of the requests that were only counted.
    fn recall(&self, state: &mut State) -> Option<Job> {
        let mut entry = state.forgotten.first_entry()?;
        let kind = *entry.key();
        *entry.get_mut() -= 1;
        if *entry.get() == 0 {
            entry.remove();
        }
        state.last_forgotten = state.last_forgotten.part(0);
        let hop = Hop {
            from: None,
            to: self.service,
        };
        let ticket = Ticket::new(&self.world, None, state.last_forgotten, hop, Duration::ZERO);
        let mut request = Request::new(Arc::new(ticket));
        match kind {
            Forgotten::PastDeadline => {
                request.context = Some(Context::new().with_timeout(Duration::ZERO));
            }
            Forgotten::Owned => {
                // A call takes the header where it can't take the context.
                let mut header = CallHeader::default();
                header.owned = true;
                request.headers.insert(CALL, header.to_value());
                request.context = Some(Context::new().with_retries_owned());
            }
            Forgotten::Unowned => {}
        }
        Some(Job {
            request,
            arrival: Duration::ZERO,
            caller: oneshot::channel().0,
            _retry: None,
        })
    }

    /// `worked` is when its own work ends.
    async fn serve(self: Arc<Self>, job: Job, worker: Worker, worked: Duration) {
        self.world.clock.reach(worked).await;
        let (end, called) = self.take_steps(&job.request, worked).await;
        let state = &mut *lock(&self.state);
        let response = called.map_or_else(|failed| failed, |()| answer(state.machine.outcome(end)));
        if job.caller.send(response).is_ok() {
            job.request.ticket.note_answer(end);
        }
        state.machine.give_back(worker, end);
        self.dispatch(state);
    }

    async fn take_steps(&self, request: &Request, mut now: Duration) -> Ending {
        let mut first = 0;
        for step in &self.model().steps {
            let calls = step.calls().iter().zip(first..).flat_map(|(call, number)| {
                let ids = request.ticket.id.calls(number, call.count, call.share);
                ids.map(move |id| (*call, id))
            });
            let calls: Vec<_> = calls.collect();
            first += step.calls().len();
            let width = match step {
                Step::InTurn(_) => 1,
                Step::AtOnce(_) => calls.len().max(1),
            };
            for together in calls.chunks(width) {
                let (end, result) = self.call_together(request, together, now).await;
                if result.is_err() {
                    return (end, result);
                }
                now = end;
            }
        }
        (now, Ok(()))
    }

    /// Waits for all of the calls, even when one has failed.
    async fn call_together(&self, parent: &Request, calls: &[(Call, Id)], now: Duration) -> Ending {
        if let [(call, id)] = calls {
            return self.call(parent, call, *id, now).await;
        }
        let mut made = Vec::new();
        for (call, id) in calls {
            made.push(self.call(parent, call, *id, now));
        }
        let merge = |all: Ending, one: Ending| (all.0.max(one.0), all.1.and(one.1));
        join_all(made).await.into_iter().fold((now, Ok(())), merge)
    }

    async fn call(&self, parent: &Request, call: &Call, id: Id, now: Duration) -> Ending {
        if self.world.overflows() {
            return (now, Err(response(StatusCode::BAD_GATEWAY)));
        }
        let link = &self.model().links[call.link];
        let hop = Hop {
            from: Some(self.service),
            to: link.to,
        };
        let may_write = call.is_write || self.world.leads_to_writes[link.to];
        let writes = parent.ticket.writes.as_ref().filter(|_| may_write);
        let ticket = Arc::new(Ticket {
            is_write: call.is_write,
            has_key: call.is_write && link.policy.idempotency_keys,
            writes: writes.map(|writes| writes.below(hop)),
            ..Ticket::new(&self.world, Some(&parent.ticket), id, hop, now)
        });
        let mut request = Request::new(Arc::clone(&ticket));
        let is_tied_by_id = matches!(self.model().front, Front::Proxy(..));
        if !is_tied_by_id || link.listener.is_none_or(|listener| listener.is_trusted) {
            request.context.clone_from(&parent.context);
        }
        if request.context.is_none()
            && let Some(header) = parent.headers.get(CALL)
        {
            request.headers.insert(CALL, header.clone());
        }
        let reply = self.clients[call.link].send(request).await;
        let result = if is_success(&reply) {
            Ok(())
        } else {
            Err(answer_for_failed_call(reply))
        };
        (ticket.time(self.world.clock.now()), result)
    }
}

impl State {
    fn forget_abandoned(&mut self) {
        // A write must keep its id, and a deadline that is still to come must be kept too.
        while let Some(job) = self.queue.front()
            && job.caller.is_closed()
            && job.request.ticket.writes.is_none()
        {
            let context = job.request.context.as_ref();
            let is_owned = context.is_some_and(Context::retries_owned)
                || CallHeader::from_headers(&job.request.headers).owned;
            let kind = match context.and_then(Context::remaining) {
                Some(Duration::ZERO) => Forgotten::PastDeadline,
                Some(_) => return,
                None if is_owned => Forgotten::Owned,
                None => Forgotten::Unowned,
            };
            *self.forgotten.entry(kind).or_default() += 1;
            self.queue.pop_front();
        }
    }
}

fn answer(outcome: Result<(), Failure>) -> Response<Body> {
    let Err(failure) = outcome else {
        return Response::default();
    };
    let status = StatusCode::from_u16(failure.status);
    let mut response = response(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR));
    if let Some(wait) = failure.retry_after {
        let seconds = wait.as_secs_f64().ceil() as u64;
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

/// restraint's own errors are passed on as `?` does it, and any other failure is a 502.
fn answer_for_failed_call(reply: Reply) -> Response<Body> {
    match reply.map_err(|error| error.downcast::<restraint::Error>()) {
        Err(Ok(error)) => error.to_response::<Bytes>().map(|_| Body::new()),
        _ => response(StatusCode::BAD_GATEWAY),
    }
}

#[cfg(test)]
mod tests {
    use restraint::Policy;
    use restraint::policy::Backoff;

    use super::super::{MAX_UNDER_WAY, Mode, wiring};
    use super::*;
    use crate::model::{Fault, Latency};
    use crate::system::{Link, System};

    /// The first service makes 100 calls at once. The second refuses them, so they back off.
    fn fan_out() -> System {
        let service = Service {
            name: "any".to_owned(),
            latency: Latency::Steady(Duration::ZERO),
            workers: None,
            replicas: 1,
            front: Front::Bare,
            links: Vec::new(),
            steps: Vec::new(),
            faults: Vec::new(),
        };
        let policy = Policy::default().backoff(Backoff::default().jitter(0.0));
        let caller = Service {
            links: vec![Link {
                to: 1,
                policy,
                listener: None,
            }],
            steps: vec![Step::AtOnce(vec![Call {
                link: 0,
                count: 100,
                share: 1.0,
                is_write: false,
            }])],
            ..service.clone()
        };
        let callee = Service {
            faults: vec![(Fault::new(Trouble::Refuses(Failure::status(503))), 1)],
            ..service
        };
        System {
            duration: Duration::from_secs(1),
            seed: 1,
            services: vec![caller, callee],
            loads: Vec::new(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn calls_in_backoff_count_against_the_bound() {
        for (room, refused) in [(200, 0), (41, 60)] {
            let world = Arc::new(World::new(&fan_out()));
            let services = wiring::connect(&world, Mode::Plain).unwrap();
            let _others: Vec<_> = (room..MAX_UNDER_WAY).map(|_| world.begin()).collect();
            let hop = Hop { from: None, to: 0 };
            let ticket = Ticket::new(&world, None, Id(1), hop, Duration::ZERO);
            tokio::spawn(services[0][0].send(Request::new(Arc::new(ticket))));
            world.clock.reach(Duration::from_millis(10)).await;
            let callee = &world.tally().outcome().services[1];
            assert_eq!(callee.calls, 100 - refused);
        }
    }
}
