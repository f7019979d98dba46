//! Events, which go to standard error, and the access log, which goes to standard output.

mod access;
mod event;
mod json;
mod output;

pub(crate) use access::AccessEntry;
pub(crate) use event::set_format;
pub(crate) use output::{dropped_lines, flush, start};
