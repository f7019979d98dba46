//! The `restraint` command.

fn main() {}
