//! The decisions behind restraint.
