//! What the server layers around this one have already done for a request.

use std::num::NonZeroU64;

use crate::context::Served;
use crate::engine::{Covered, Engine};
use crate::{Context, Priority};

/// The layers that a request has passed, as one with this `engine` sees them.
#[derive(Clone, Copy)]
pub(super) struct OuterLayers<'a> {
    /// The context that they gave the request.
    pub(super) context: Option<&'a Context>,
    pub(super) engine: &'a Engine,
}

impl OuterLayers<'_> {
    /// What this layer need not take, count or tell of again.
    #[inline]
    pub(super) fn covered(self) -> Covered {
        let mut covered = Covered::default();
        if let Some(context) = self.context {
            for (outer, _) in context.servers() {
                let outer = self.engine.covered_by(outer);
                covered.permit |= outer.permit;
                covered.count |= outer.count;
                covered.give_up |= outer.give_up;
            }
        }
        covered
    }

    /// Whether one has this `request_context` too.
    #[inline]
    pub(super) fn ran_hook(self, id: NonZeroU64) -> bool {
        self.any_relative(|_, served| served.hook == Some(id))
    }

    /// Whether one was asked for this priority too. Its hook may have overruled it, and that stands.
    #[inline]
    pub(super) fn weighed_priority(self, priority: Priority) -> bool {
        self.any_relative(|_, served| served.priority == Some(priority))
    }

    /// The same for the caller's tenant.
    #[inline]
    pub(super) fn weighed_tenant(self) -> bool {
        self.any_relative(|outer, _| outer.policy.trusted)
    }

    /// Whether this layer only inherited the route deadline, and was given a deadline of its own.
    #[inline]
    pub(super) fn is_overruled(self, route_deadline: NonZeroU64) -> bool {
        self.any_relative(|_, served| served.route_deadline == Some(route_deadline))
            && !self.any_relative(|outer, _| outer.policy.deadline == self.engine.policy.deadline)
    }

    /// Asks of the layers that `to_builder` ties to this one.
    #[inline]
    fn any_relative(self, test: impl Fn(&Engine, &Served) -> bool) -> bool {
        self.context.is_some_and(|context| {
            let mut servers = context.servers();
            servers
                .any(|(outer, served)| self.engine.covered_by(outer).count && test(outer, served))
        })
    }
}

/// Whether any layer that made `context` has a `shape_refusal`.
pub(super) fn shapes_refusals(context: &Context) -> bool {
    let mut servers = context.servers::<Engine>();
    servers.any(|(_, served)| served.shapes_refusals)
}
