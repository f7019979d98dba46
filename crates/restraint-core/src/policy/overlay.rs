use std::fmt;
use std::sync::Arc;

use super::Policy;
#[cfg(feature = "serde")]
pub(super) use written::Written;

/// Changes to some of a [`Policy`]'s settings, which leave the others as they are.
///
/// With the `serde` feature it is read from the same text as a policy, and changes only the keys
/// that are written there, after those of any `profile`.
/// The default changes nothing, and a whole policy converts into one that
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
mod written {
    use std::fmt;
    use std::sync::LazyLock;

    use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};

    use super::{Overlay, Policy};
    use crate::policy::profile::start_from_llm;
    use crate::policy::table::{Edit, Key, Table};

    static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| [&["profile"], Policy::KEYS].concat());

    /// A whole policy in a file, which is an overlay on the defaults.
    #[derive(serde::Deserialize)]
    #[serde(transparent)]
    pub(crate) struct Written(Overlay);

    impl From<Written> for Policy {
        fn from(Written(overlay): Written) -> Self {
            overlay.over(Self::default())
        }
    }

    impl<'de> Deserialize<'de> for Overlay {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_map(OverlayVisitor)
        }
    }

    struct OverlayVisitor;

    impl<'de> Visitor<'de> for OverlayVisitor {
        type Value = Overlay;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table of settings")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Overlay, A::Error> {
            let mut edits = Vec::new();
            while let Some(key) = map.next_key_seed(Key(&KEYS))? {
                match key {
                    // Wherever it is written, the other keys are laid over it.
                    "profile" => edits.insert(0, map.next_value::<Profile>()?.0),
                    _ => edits.push(Policy::read_key(key, &mut map)?),
                }
            }
            Ok(Overlay::new(move |policy| {
                edits.iter().for_each(|edit| edit(policy))
            }))
        }
    }

    struct Profile(Edit<Policy>);

    impl<'de> Deserialize<'de> for Profile {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            crate::find_word(&String::deserialize(from)?, &["llm"]).map_err(D::Error::custom)?;
            Ok(Self(Box::new(start_from_llm)))
        }
    }
}
