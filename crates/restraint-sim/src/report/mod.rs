//! A comparison as text, as JSON and as a page, and whether it meets what was expected.

mod chart;
mod expect;
mod findings;
mod graph;
mod json;
mod losses;
mod page;
mod table;
mod text;
mod timeouts;
mod ways;
mod writes;

pub use expect::Expect;
pub use json::json;
pub use page::page;
pub use table::summary;
