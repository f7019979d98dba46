//! Finds the writes that are applied twice, and the hop whose retry did it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use super::message::Id;
use super::world::lock;
use crate::system::Hop;

/// The writes of one user's request, as one of its calls sees them.
pub(super) struct Writes {
    /// For each write, the call that first applied it, until it is applied again.
    applied: Arc<Mutex<HashMap<Id, Option<Arc<Lineage>>>>>,
    lineage: Arc<Lineage>,
}

/// A call and the calls above it. All of a call's attempts share it.
struct Lineage {
    hop: Hop,
    above: Option<Arc<Lineage>>,
}

impl Writes {
    /// For a user's request.
    pub(super) fn new(hop: Hop) -> Self {
        Self {
            applied: Arc::default(),
            lineage: Arc::new(Lineage { hop, above: None }),
        }
    }

    /// For a call that is made on behalf of this one.
    pub(super) fn below(&self, hop: Hop) -> Self {
        let above = Some(Arc::clone(&self.lineage));
        Self {
            applied: Arc::clone(&self.applied),
            lineage: Arc::new(Lineage { hop, above }),
        }
    }

    /// Applies this call's write. If that makes twice, returns the hop that was retried, which is
    /// that of the lowest call that led to both.
    pub(super) fn apply(&self, id: Id) -> Option<Hop> {
        let first = match lock(&self.applied).entry(id) {
            Entry::Occupied(mut known) => known.get_mut().take()?,
            Entry::Vacant(unknown) => {
                unknown.insert(Some(Arc::clone(&self.lineage)));
                return None;
            }
        };
        let (mut first, mut second) = (&first, &self.lineage);
        while !Arc::ptr_eq(first, second) {
            (first, second) = (first.above.as_ref()?, second.above.as_ref()?);
        }
        Some(first.hop)
    }
}
