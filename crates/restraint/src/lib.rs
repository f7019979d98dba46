//! Tower middleware that gives a request one deadline and one retry owner.

#[cfg(feature = "loops")]
pub mod loops;
