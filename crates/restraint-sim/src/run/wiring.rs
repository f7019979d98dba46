//! Builds every replica of every service, and joins each to those that it calls.

use std::future::pending;
use std::io::{Error, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use restraint::policy::InvalidPolicy;
use restraint::{Context, Policy};
use tokio_util::task::AbortOnDropHandle;

use super::layers::{self, Fleets};
use super::message::{Endpoint, Id, Request};
use super::outcome::Mode;
use super::plain;
use super::process::Process;
use super::world::{World, has_too_many_calls};
use crate::system::{Front, Hop, Listener};

struct Wiring<'a> {
    world: &'a Arc<World>,
    mode: Mode,
    fleets: Fleets,
    /// The replicas of each service that has been built.
    services: Vec<Vec<Endpoint>>,
}

/// The way into each replica of each service.
pub(super) fn connect(world: &Arc<World>, mode: Mode) -> Result<Vec<Vec<Endpoint>>, InvalidPolicy> {
    let system = &world.system;
    let mut wiring = Wiring {
        world,
        mode,
        fleets: Fleets::default(),
        services: vec![Vec::new(); system.services.len()],
    };
    for service in system.callers_first().into_iter().rev() {
        for number in 0..system.services[service].replicas {
            let replica = wiring.replica(service, number)?;
            wiring.services[service].push(replica);
        }
    }
    Ok(wiring.services)
}

impl Wiring<'_> {
    fn replica(&mut self, index: usize, number: u32) -> Result<Endpoint, InvalidPolicy> {
        let world = self.world;
        let service = &world.system.services[index];
        let seed = Id(world.system.seed).part(index).part(number as usize);
        let mut clients = Vec::new();
        for link in &service.links {
            let hop = Hop {
                from: Some(index),
                to: link.to,
            };
            let (replicas, seed) = (self.services[link.to].clone(), seed.part(link.to));
            clients.push(self.client(hop, &link.policy, link.listener, &replicas, seed)?);
        }
        let process = Process::start(world, index, number, clients, seed);
        let application = process.endpoint();
        let inbound = Hop {
            from: None,
            to: index,
        };

        Ok(match (&service.front, self.mode) {
            (Front::Bare, _) => port(process, apart(application)),
            (Front::Library(policy, _), Mode::Plain) => {
                port(process, plain::server(policy, application))
            }
            (Front::Library(policy, allowance), Mode::Restraint) => port(
                process,
                apart(layers::server(
                    world,
                    inbound,
                    policy,
                    *allowance,
                    application,
                )?),
            ),
            (Front::Proxy(policy, listener), mode) => {
                let mut application = port(process, application);
                if mode == Mode::Restraint && policy.trusted {
                    application = with_id(application);
                }
                let seed = seed.part(index);
                apart(self.client(inbound, policy, Some(*listener), &[application], seed)?)
            }
        })
    }

    fn client(
        &mut self,
        hop: Hop,
        policy: &Policy,
        listener: Option<Listener>,
        replicas: &[Endpoint],
        seed: Id,
    ) -> Result<Endpoint, InvalidPolicy> {
        match self.mode {
            Mode::Plain => Ok(plain::client(policy, replicas, seed.0)),
            Mode::Restraint => layers::client(
                self.world,
                hop,
                policy,
                listener,
                replicas,
                &mut self.fleets,
                seed,
            ),
        }
    }
}

/// Where calls reach a process, and are counted, and where its replies can be lost.
fn port(process: Arc<Process>, server: Endpoint) -> Endpoint {
    Endpoint::new(move |request| {
        let (process, server) = (Arc::clone(&process), server.clone());
        async move {
            let world = &process.world;
            if has_too_many_calls(&world.tally()) {
                // Retries with no backoff would keep the clock from moving on to the run's end.
                return pending().await;
            }
            let ticket = &request.ticket;
            let is_retry = ticket.arrivals.fetch_add(1, Relaxed) > 0;
            world.tally().call(ticket.hop, is_retry, world.clock.now());
            if world.overflows() {
                return Err(Error::from(ErrorKind::ConnectionRefused).into());
            }
            let reply = server.send(request).await;
            if process.loses_reply() {
                return Err(Error::from(ErrorKind::ConnectionReset).into());
            }
            reply
        }
    })
}

/// Runs a server on a task of its own, so that its caller's layers learn only what the status and
/// the headers say. A caller that leaves drops it, as closing a connection would.
fn apart(server: Endpoint) -> Endpoint {
    Endpoint::new(move |request| {
        let server = server.clone();
        let task = tokio::spawn(async move { server.send(request).await });
        let task = AbortOnDropHandle::new(task);
        async {
            let mut response = task.await??;
            response.extensions_mut().clear();
            Ok(response)
        }
    })
}

/// Stands in for the id by which a proxy ties an application's calls to the attempt that it serves.
fn with_id(application: Endpoint) -> Endpoint {
    Endpoint::new(move |request| {
        application.send(Request {
            context: Some(Context::current()),
            ..request
        })
    })
}
