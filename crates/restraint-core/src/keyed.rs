use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use crate::Moment;

/// How many keys get state of their own, unless a setting says otherwise.
pub const MAX_KEYS: u32 = 10_000;
/// The longest key, in bytes, that gets state of its own.
pub const MAX_KEY_LEN: usize = 256;

/// State for each tenant, host or operation, with a cap and an expiry.
///
/// A key is forgotten only after it has been idle for so long that fresh state is no gift.
/// Keys that find the table full share one overflow entry, so a flood of new keys can neither
/// push out a live one nor collect a new allowance for each.
#[derive(Debug)]
pub struct Keyed<V> {
    table: RwLock<Table<V>>,
    overflow: Arc<Slot<V>>,
    capacity: usize,
    idle: Duration,
}

#[derive(Debug)]
struct Table<V> {
    slots: HashMap<Box<str>, Arc<Slot<V>>>,
    next_sweep: Moment,
}

/// One key's state.
#[derive(Debug)]
pub struct Slot<V> {
    value: V,
    used: AtomicU64,
}

impl<V> Deref for Slot<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<V> Slot<V> {
    pub(crate) fn new(value: V, now: Moment) -> Arc<Self> {
        Arc::new(Self {
            value,
            used: AtomicU64::new(now.as_nanos()),
        })
    }
}

impl<V> Keyed<V> {
    /// A table for `capacity` keys, each forgotten once it has been unused for `idle`.
    pub fn new(capacity: u32, idle: Duration, overflow: V) -> Self {
        Self {
            table: RwLock::new(Table {
                slots: HashMap::new(),
                next_sweep: Moment::ZERO,
            }),
            overflow: Slot::new(overflow, Moment::ZERO),
            capacity: capacity as usize,
            idle,
        }
    }

    /// The state for `key`, made by `fresh` if the key is new and there is room.
    pub fn get(&self, key: &str, now: Moment, fresh: impl FnOnce() -> V) -> Arc<Slot<V>> {
        {
            let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(slot) = table.slots.get(key) {
                slot.used.store(now.as_nanos(), Relaxed);
                return Arc::clone(slot);
            }
            if key.len() > MAX_KEY_LEN
                || (table.slots.len() >= self.capacity && now < table.next_sweep)
            {
                return Arc::clone(&self.overflow);
            }
        }
        let slot = Slot::new(fresh(), now);
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        if now >= table.next_sweep {
            // A sweep visits every key, so it is done by the clock and not for each newcomer.
            table.next_sweep = now + self.idle / 4;
            let stale = (now - self.idle).as_nanos();
            table
                .slots
                .retain(|_, slot| slot.used.load(Relaxed) >= stale || Arc::strong_count(slot) > 1);
        }
        if table.slots.len() >= self.capacity && !table.slots.contains_key(key) {
            return Arc::clone(&self.overflow);
        }
        Arc::clone(table.slots.entry(key.into()).or_insert(slot))
    }

    /// The entry shared by keys that have none of their own.
    pub fn overflow(&self) -> &V {
        &self.overflow
    }

    /// Every key with state of its own, in no order.
    pub fn entries(&self) -> Vec<(String, Arc<Slot<V>>)> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        table
            .slots
            .iter()
            .map(|(key, slot)| (key.to_string(), Arc::clone(slot)))
            .collect()
    }
}
