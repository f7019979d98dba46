//! Programs to copy from. Run one with `cargo run --example NAME`.
