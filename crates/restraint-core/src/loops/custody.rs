use std::{error::Error, fmt};

use serde::{Deserialize, Serialize};

/// Says which of several reconcilers may write to a resource, so that the others yield.
///
/// Store it with the resource, and write both in one atomic update. Each reconciler claims with
/// the generation of the intent that it acts on. The newest intent wins, and among equals the
/// first to claim, so the owner changes at most once for each generation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Custody {
    owner: Option<String>,
    generation: u64,
}

impl Custody {
    /// A resource that nobody owns yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes or keeps the resource for `owner`.
    ///
    /// # Errors
    ///
    /// The claim is older than the one that stands, or as old and somebody else's. Do not write.
    pub fn claim(&mut self, owner: &str, generation: u64) -> Result<(), Superseded> {
        if let Some(holder) = &self.owner
            && (generation < self.generation || generation == self.generation && holder != owner)
        {
            return Err(Superseded {
                owner: holder.clone(),
                generation: self.generation,
            });
        }
        *self = Self {
            owner: Some(owner.to_owned()),
            generation,
        };
        Ok(())
    }

    /// Who holds the resource.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    /// The generation of the claim that stands, or 0.
    pub fn generation(&self) -> u64 {
        self.generation
    }
}

/// A claim lost to the one that stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Superseded {
    owner: String,
    generation: u64,
}

impl Superseded {
    /// Who holds the resource.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The generation that a claim must exceed.
    pub fn generation(&self) -> u64 {
        self.generation
    }
}

impl fmt::Display for Superseded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "owned by {:?} at generation {}",
            self.owner, self.generation
        )
    }
}

impl Error for Superseded {}
