//! Where a service finds the engine for a call, which is how stacked layers avoid most clones.
//!
//! A call owns a clone of the service inside its layer. If that service is a layer too, its call
//! would clone all the rest again, and so on inwards. So a layer that is cloned for a call is told
//! so. It then holds the engine that its own call will need, and if it will be called only once, it
//! gives that call its engine and its inner service instead of cloning them.

use std::cell::Cell;
use std::sync::Arc;

use crate::engine::{Engine, Live};

pub(super) enum Source {
    /// A service that the user holds. Each call finds the settings that are in force.
    Live(Arc<Live>),
    /// A clone that belongs to one call of the layer directly around it, which may retry.
    Kept(Arc<Engine>),
    /// The same, for a layer that calls its service once.
    SingleUse(Arc<Engine>),
}

thread_local! {
    /// While a service is cloned for a call, whether that call may resend. `clone` takes no
    /// argument, so this stands in for one.
    static MAY_RESEND: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Clones a layer's service for a call of the `outer` layer. Its `clone` must begin by cloning its [`Source`].
#[inline(always)]
pub(super) fn clone_for_call<S: Clone>(service: &S, outer: &Engine) -> S {
    MAY_RESEND.set(Some(outer.may_resend()));
    let clone = service.clone();
    MAY_RESEND.set(None);
    clone
}

impl Source {
    #[inline(always)]
    pub(super) fn engine(&self) -> Arc<Engine> {
        match self {
            Self::Live(live) => live.current(),
            Self::Kept(engine) | Self::SingleUse(engine) => Arc::clone(engine),
        }
    }

    #[inline(always)]
    pub(super) fn into_engine(self) -> Arc<Engine> {
        match self {
            Self::Live(live) => live.current(),
            Self::Kept(engine) | Self::SingleUse(engine) => engine,
        }
    }
}

impl Clone for Source {
    #[inline(always)]
    fn clone(&self) -> Self {
        match (MAY_RESEND.take(), self) {
            (None, Self::Live(live)) => Self::Live(Arc::clone(live)),
            (None | Some(true), _) => Self::Kept(self.engine()),
            (Some(false), _) => Self::SingleUse(self.engine()),
        }
    }
}
