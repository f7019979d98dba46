//! Ties the calls that an application makes to the request that it is serving.
//!
//! An inbound attempt is registered under its nonce, and a trusted application is told an id for
//! it, in `Restraint-Call` and in `baggage`. When either comes back through an outbound listener,
//! the attempt's context becomes the call's parent: the deadline and ownership go down, and the
//! report comes up, whatever the application then answers.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use http::{HeaderMap, HeaderName, HeaderValue, Request};
use restraint::Context;
use restraint::http::{CALL, CallHeader};

use super::fields::members;
use crate::proxy::sync::lock;
use crate::settings::Direction;

const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
const BAGGAGE_KEY: &str = "restraint-id";
/// Attempts that are remembered after they were given up, since their application works on.
const MAX_ABANDONED: usize = 4096;

/// Tells this process's ids from those of other proxies.
static ID_PREFIX: LazyLock<String> = LazyLock::new(|| format!("r{:08x}", rand::random::<u32>()));
static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Registry {
    /// The attempts in flight and those abandoned, each with its context if it was given an id.
    attempts: HashMap<u64, Option<Context>>,
    abandoned: VecDeque<u64>,
}

/// Where a listener stands in relation to the application.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) direction: Direction,
    pub(crate) is_trusted: bool,
    /// Whether a request's own calls could come back in through another listener.
    pub(crate) has_siblings: bool,
}

/// A request extension that has each of the request's attempts registered.
#[derive(Clone, Copy)]
pub(crate) struct RegisterAttempts {
    pub(crate) with_id: bool,
}

/// An attempt's place in the registry.
pub(crate) struct Registration {
    nonce: u64,
    is_answered: AtomicBool,
}

/// Registers the attempt that is being dispatched, if its request asks for that.
pub(crate) fn register<B>(request: &mut Request<B>) -> Option<Arc<Registration>> {
    let RegisterAttempts { with_id } = *request.extensions().get()?;
    let headers = request.headers_mut();
    let mut call = CallHeader::from_headers(headers);
    let nonce = call.nonce?;
    if with_id {
        let id = format!("{}{nonce:012x}", *ID_PREFIX);
        add_id_to_baggage(headers, &id);
        call.id = Some(id);
        headers.insert(CALL, call.to_value());
    }
    let context = with_id.then(Context::current);
    lock(&REGISTRY).attempts.insert(nonce, context);
    Some(Arc::new(Registration {
        nonce,
        is_answered: AtomicBool::new(false),
    }))
}

impl Registration {
    pub(crate) fn mark_answered(&self) {
        self.is_answered.store(true, Relaxed);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        if *self.is_answered.get_mut() {
            registry.attempts.remove(&self.nonce);
            return;
        }
        registry.abandoned.push_back(self.nonce);
        if registry.abandoned.len() > MAX_ABANDONED
            && let Some(oldest) = registry.abandoned.pop_front()
        {
            registry.attempts.remove(&oldest);
        }
    }
}

/// Takes any id out of a request, and joins the request to the attempt that it names.
///
/// Returns whether the request is a call that this proxy's application made.
pub(crate) fn link_to_parent<B>(
    request: &mut Request<B>,
    listener: Placement,
    is_from_proxy: bool,
) -> bool {
    let is_outbound_listener = listener.direction == Direction::Outbound;
    let baggage_id = take_id_from_baggage(request.headers_mut());
    if baggage_id.is_none() && !request.headers().contains_key(CALL) {
        return is_outbound_listener;
    }
    let mut call = CallHeader::from_headers(request.headers());
    let parent_nonce = call
        .id
        .iter()
        .chain(&baggage_id)
        .find_map(|id| nonce_in(id));
    let mut parent = None;
    let mut has_our_nonce = false;
    if listener.has_siblings || parent_nonce.is_some() {
        let attempts = &lock(&REGISTRY).attempts;
        parent = parent_nonce.and_then(|nonce| attempts.get(&nonce)?.clone());
        has_our_nonce = call
            .nonce
            .is_some_and(|nonce| attempts.contains_key(&nonce));
    }

    // A header that an application copied has the nonce of the attempt that the application is
    // serving. Echoing it would let the application relay a proof that it had done nothing.
    let is_copied = match listener.direction {
        Direction::Auto => !is_from_proxy && (has_our_nonce || call.id.is_some()),
        Direction::Inbound => false,
        Direction::Outbound => has_our_nonce || call.id.is_some(),
    };
    let has_our_id = parent_nonce.is_some() && listener.direction != Direction::Inbound;
    let mut is_changed = false;
    if is_copied || (has_our_id && parent_nonce == call.nonce) {
        is_changed = call.nonce.take().is_some();
    }
    if has_our_id
        && listener.is_trusted
        && let Some(parent) = parent
    {
        // As a timeout it is ended a little early, so that the application has time to answer.
        if let Some(left) = parent.remaining() {
            call.timeout = Some(call.timeout.map_or(left, |timeout| timeout.min(left)));
            is_changed = true;
        }
        request.extensions_mut().insert(parent);
    }
    if is_changed {
        request.headers_mut().insert(CALL, call.to_value());
    }
    is_outbound_listener || (listener.is_trusted && (has_our_id || is_copied))
}

/// The nonce in an id, if this process made it.
fn nonce_in(id: &str) -> Option<u64> {
    u64::from_str_radix(id.strip_prefix(&*ID_PREFIX)?, 16).ok()
}

fn add_id_to_baggage(headers: &mut HeaderMap, id: &str) {
    let ours = format!("{BAGGAGE_KEY}={id}");
    // First, since those who trim baggage cut from the end.
    let mut all = vec![ours.as_bytes()];
    all.extend(members(headers, &BAGGAGE));
    let baggage = all.join(&b',');
    set_baggage(headers, baggage);
}

fn take_id_from_baggage(headers: &mut HeaderMap) -> Option<String> {
    let id = members(headers, &BAGGAGE).find_map(id_in)?.to_owned();
    let others: Vec<&[u8]> = members(headers, &BAGGAGE)
        .filter(|member| id_in(member).is_none())
        .collect();
    let baggage = others.join(&b',');
    set_baggage(headers, baggage);
    Some(id)
}

/// The value of a member of `baggage`, if its key is ours.
fn id_in(member: &[u8]) -> Option<&str> {
    let (key, value) = std::str::from_utf8(member).ok()?.split_once('=')?;
    if key.trim() != BAGGAGE_KEY {
        return None;
    }
    value.split(';').next().map(str::trim)
}

fn set_baggage(headers: &mut HeaderMap, baggage: Vec<u8>) {
    match HeaderValue::try_from(baggage) {
        Ok(baggage) if !baggage.is_empty() => headers.insert(BAGGAGE, baggage),
        _ => headers.remove(BAGGAGE),
    };
}
