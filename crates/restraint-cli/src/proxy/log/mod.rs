//! Events, which go to standard error, and the access log, which goes to standard output.

mod access;
mod output;

pub(crate) use access::AccessEntry;
pub(crate) use output::{dropped_lines, flush, start};
