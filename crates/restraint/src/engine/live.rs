//! A layer's engine across reloads.
//!
//! An [`Engine`]'s settings never change, so a call keeps those that it began with. A reload makes
//! the next engine, which takes over the state of the last, and new calls find it here.
//!
//! Layers that `to_builder` made from one another are a *family*. A reload of one reaches those
//! made from it, in each setting that they did not change.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, Weak};

use super::{Config, Engine, Predecessors, Stages};
use crate::policy::{InvalidPolicy, Overlay, Policy};
use crate::striped::Striped;
use crate::sync::lock;

/// What all clones of a layer, and all its services and clients, hold.
pub struct Live {
    built: Arc<Engine>,
    /// Each thread's clone of `built`, since every call writes to its engine's reference count.
    clones: Striped<OnceLock<Arc<Engine>>>,
    /// Spares each call the lock, until there is something behind it.
    is_reloaded: AtomicBool,
    reloaded: RwLock<Arc<Engine>>,
    overlay: Mutex<Overlay>,
    /// Those that it was made from, the nearest first, each with the policy that it had then.
    ancestors: Vec<(Weak<Self>, Policy)>,
    /// The eldest first. Its lock also makes reloads take turns.
    family: Arc<Mutex<Vec<Weak<Self>>>>,
}

/// The layer that a builder started from, and its engine at that time.
#[derive(Clone)]
pub(crate) struct Parent {
    live: Arc<Live>,
    pub(crate) engine: Arc<Engine>,
}

impl Parent {
    pub(crate) fn new(live: &Arc<Live>) -> Self {
        Self {
            live: Arc::clone(live),
            engine: live.latest(),
        }
    }

    /// The ancestors of a layer that is made from this one.
    fn line(&self) -> Vec<(Weak<Live>, Policy)> {
        let mut line = vec![(Arc::downgrade(&self.live), self.engine.policy.clone())];
        let elders = self.live.ancestors.iter();
        let elders = elders.filter_map(|(elder, _)| elder.upgrade());
        line.extend(elders.map(|elder| (Arc::downgrade(&elder), elder.current().policy.clone())));
        line
    }
}

impl Live {
    pub(crate) fn new<K: Stages>(
        config: Config,
        parent: Option<&Parent>,
        replaced: Option<&Engine>,
    ) -> Result<Arc<Self>, InvalidPolicy> {
        let predecessors = Predecessors {
            parent: parent.map(|parent| &*parent.engine),
            own: replaced,
        };
        let built = Arc::new(Engine::new::<K>(config, predecessors)?);
        let live = Arc::new(Self {
            reloaded: RwLock::new(Arc::clone(&built)),
            built,
            clones: Striped::default(),
            is_reloaded: AtomicBool::new(false),
            overlay: Mutex::default(),
            ancestors: parent.map(Parent::line).unwrap_or_default(),
            family: parent.map_or_else(Arc::default, |parent| Arc::clone(&parent.live.family)),
        });
        let mut family = lock(&live.family);
        if family.len() == family.capacity() {
            family.retain(|member| member.strong_count() > 0);
        }
        family.push(Arc::downgrade(&live));
        drop(family);
        if parent.is_some_and(|parent| !Arc::ptr_eq(&parent.engine, &parent.live.latest())) {
            // The parent was reloaded while the builder was in use.
            live.reload::<K>(Overlay::default())?;
        }
        Ok(live)
    }

    /// The engine for a call that starts now.
    #[inline(always)]
    pub(crate) fn current(&self) -> Arc<Engine> {
        if self.is_reloaded.load(Acquire) {
            self.latest()
        } else {
            let clone = || Arc::new(Engine::clone(&self.built));
            Arc::clone(self.clones.local().get_or_init(clone))
        }
    }

    #[cold]
    #[inline(never)]
    fn latest(&self) -> Arc<Engine> {
        Arc::clone(&self.reloaded.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// The first engine, for what no reload changes.
    pub(crate) fn built(&self) -> &Engine {
        &self.built
    }

    /// Lays `overlay` over the policy that was built, in place of any earlier one. After an error
    /// nothing has changed.
    pub(crate) fn reload<K: Stages>(
        self: &Arc<Self>,
        overlay: Overlay,
    ) -> Result<(), InvalidPolicy> {
        let family = lock(&self.family);
        let mut changes = vec![(Arc::clone(self), self.policy_with(&overlay, &[])?)];
        for member in family.iter().filter_map(Weak::upgrade) {
            if member.descends_from(self) {
                let policy = member.policy_with(&lock(&member.overlay), &changes)?;
                changes.push((member, policy));
            }
        }
        for (member, policy) in changes {
            member.advance::<K>(policy)?;
        }
        *lock(&self.overlay) = overlay;
        Ok(())
    }

    fn descends_from(&self, elder: &Self) -> bool {
        let mut ancestors = self.ancestors.iter();
        ancestors.any(|(ancestor, _)| std::ptr::eq(ancestor.as_ptr(), elder))
    }

    /// The nearest ancestor that is still there, and the policy that it had.
    fn parent(&self) -> Option<(Arc<Self>, &Policy)> {
        let mut ancestors = self.ancestors.iter();
        ancestors.find_map(|(ancestor, policy)| Some((ancestor.upgrade()?, policy)))
    }

    /// Its checked policy under `overlay`, once its elders have made their `changes`.
    fn policy_with(
        &self,
        overlay: &Overlay,
        changes: &[(Arc<Self>, Policy)],
    ) -> Result<Policy, InvalidPolicy> {
        let mut policy = self.built.policy.clone();
        if let Some((parent, before)) = self.parent() {
            policy = match changes.iter().find(|(it, _)| Arc::ptr_eq(it, &parent)) {
                Some((_, after)) => policy.following(before, after),
                None => policy.following(before, &parent.current().policy),
            };
        }
        let policy = overlay.over(policy);
        self.built.check_reload(&policy)?;
        Ok(policy)
    }

    fn advance<K: Stages>(&self, policy: Policy) -> Result<(), InvalidPolicy> {
        let (own, parent) = (self.current(), self.parent().map(|(it, _)| it.current()));
        let config = Config {
            policy,
            ..own.config()
        };
        let predecessors = Predecessors {
            parent: parent.as_deref(),
            own: Some(&own),
        };
        let next = Arc::new(Engine::new::<K>(config, predecessors)?);
        *self
            .reloaded
            .write()
            .unwrap_or_else(PoisonError::into_inner) = next;
        self.is_reloaded.store(true, Release);
        Ok(())
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.built.fmt(f)
    }
}
