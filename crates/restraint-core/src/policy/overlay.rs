use std::fmt;
use std::sync::Arc;

use super::Policy;

/// Changes to some of a [`Policy`]'s settings, which leave the others as they are.
///
/// With the `serde` feature it is read from the same text as a policy, and changes only the keys
/// that are written there. The default changes nothing, and a whole policy converts into one that
/// changes everything.
#[derive(Clone)]
pub struct Overlay(Arc<dyn Fn(&mut Policy) + Send + Sync>);

impl Overlay {
    /// The changes that `change` makes. It may be called again later, and must not itself build or
    /// reload anything.
    pub fn new(change: impl Fn(&mut Policy) + Send + Sync + 'static) -> Self {
        Self(Arc::new(change))
    }

    /// `policy` with these changes.
    #[must_use]
    pub fn over(&self, mut policy: Policy) -> Policy {
        self.0(&mut policy);
        policy
    }
}

impl Default for Overlay {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl From<Policy> for Overlay {
    fn from(whole: Policy) -> Self {
        Self::new(move |policy| policy.clone_from(&whole))
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlay").finish_non_exhaustive()
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Overlay {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        super::table::Edits::deserialize(from).map(|edits| Self(edits.into_edit().into()))
    }
}
