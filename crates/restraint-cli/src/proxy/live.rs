//! Ties the calls that an application makes to the request that it is serving.
//!
//! An inbound attempt is enrolled under its nonce, and a trusted application is told an id for it,
//! in `Restraint-Call` and in `baggage`. When either comes back through an outbound listener, the
//! attempt's context becomes the call's parent: the deadline and ownership go down, and the report
//! comes up, whatever the application then answers.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use http::{HeaderMap, HeaderName, HeaderValue, Request};
use restraint::Context;
use restraint::http::{CALL, CallHeader};

use super::plan::Listener;
use super::{headers, lock};
use crate::settings::Direction;

const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
const BAGGAGE_KEY: &str = "restraint-id";
/// Attempts that are remembered after they were given up, since their application works on.
const ABANDONED: usize = 4096;

/// Starts every id, to tell this process's from those of other proxies.
static MINT: LazyLock<String> = LazyLock::new(|| format!("r{:08x}", rand::random::<u32>()));
static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Registry {
    /// The attempts in flight and those abandoned, each with its context if it was given an id.
    attempts: HashMap<u64, Option<Context>>,
    abandoned: VecDeque<u64>,
}

/// On a request, has each of its attempts enrolled.
#[derive(Clone, Copy)]
pub(super) struct Enrol {
    pub(super) with_id: bool,
}

/// An attempt's place in the registry.
pub(super) struct Enrolment {
    nonce: u64,
    is_answered: AtomicBool,
}

/// Enrols the attempt that is being dispatched.
pub(super) fn enrol<B>(request: &mut Request<B>) -> Option<Arc<Enrolment>> {
    let Enrol { with_id } = *request.extensions().get()?;
    let headers = request.headers_mut();
    let mut call = CallHeader::from_headers(headers);
    let nonce = call.nonce?;
    if with_id {
        let id = format!("{}{nonce:012x}", *MINT);
        let member = format!("{BAGGAGE_KEY}={id}");
        // First, since those who trim baggage cut from the end.
        let mut members = vec![member.as_bytes()];
        members.extend(headers::members(headers, &BAGGAGE));
        let baggage = members.join(&b',');
        set_baggage(headers, baggage);
        call.id = Some(id);
        headers.insert(CALL, call.to_value());
    }
    let context = with_id.then(Context::current);
    lock(&REGISTRY).attempts.insert(nonce, context);
    Some(Arc::new(Enrolment {
        nonce,
        is_answered: false.into(),
    }))
}

impl Enrolment {
    pub(super) fn answered(&self) {
        self.is_answered.store(true, Relaxed);
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        let mut registry = lock(&REGISTRY);
        let forgotten = if *self.is_answered.get_mut() {
            Some(self.nonce)
        } else {
            registry.abandoned.push_back(self.nonce);
            let is_full = registry.abandoned.len() > ABANDONED;
            registry.abandoned.pop_front_if(|_| is_full)
        };
        if let Some(nonce) = forgotten {
            registry.attempts.remove(&nonce);
        }
    }
}

/// Takes any id out of a request, and joins the request to the attempt that it names.
/// Says whether the request is a call that this proxy's application made.
pub(super) fn recognize<B>(
    request: &mut Request<B>,
    listener: &Listener,
    is_from_proxy: bool,
) -> bool {
    let headers = request.headers_mut();
    let from_baggage = take_id_from_baggage(headers);
    if from_baggage.is_none() && !headers.contains_key(CALL) {
        return listener.direction == Direction::Outbound;
    }
    let mut call = CallHeader::from_headers(headers);
    let ours = |id: &String| u64::from_str_radix(id.strip_prefix(&*MINT)?, 16).ok();
    let named = call.id.iter().chain(&from_baggage).find_map(ours);
    let (parent, has_our_nonce) = if listener.has_siblings || named.is_some() {
        let attempts = &lock(&REGISTRY).attempts;
        let parent = named.and_then(|nonce| attempts.get(&nonce)?.clone());
        (
            parent,
            call.nonce.is_some_and(|it| attempts.contains_key(&it)),
        )
    } else {
        (None, false)
    };

    // A header that an application copied has the nonce of the attempt that the application is
    // serving. Echoing it would let the application relay a proof that it had done nothing.
    let is_copied = match listener.direction {
        Direction::Auto => !is_from_proxy && (has_our_nonce || call.id.is_some()),
        Direction::Inbound => false,
        Direction::Outbound => has_our_nonce || call.id.is_some(),
    };
    let has_our_id = named.is_some() && listener.direction != Direction::Inbound;
    let parent = parent.filter(|_| has_our_id && listener.trusted);
    let mut is_changed = false;
    if is_copied || (has_our_id && named == call.nonce) {
        is_changed = call.nonce.take().is_some();
    }
    if let Some(parent) = parent {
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
    (listener.trusted && (has_our_id || is_copied)) || listener.direction == Direction::Outbound
}

fn take_id_from_baggage(headers: &mut HeaderMap) -> Option<String> {
    let value_if_ours = |member: &[u8]| {
        let (key, value) = std::str::from_utf8(member).ok()?.split_once('=')?;
        let value = value.split(';').next()?.trim();
        (key.trim() == BAGGAGE_KEY).then(|| value.to_owned())
    };
    let id = headers::members(headers, &BAGGAGE).find_map(value_if_ours)?;
    let others = headers::members(headers, &BAGGAGE).filter(|it| value_if_ours(it).is_none());
    let baggage = others.collect::<Vec<_>>().join(&b',');
    set_baggage(headers, baggage);
    Some(id)
}

fn set_baggage(headers: &mut HeaderMap, baggage: Vec<u8>) {
    match HeaderValue::try_from(baggage) {
        Ok(baggage) if !baggage.is_empty() => headers.insert(BAGGAGE, baggage),
        _ => headers.remove(BAGGAGE),
    };
}
