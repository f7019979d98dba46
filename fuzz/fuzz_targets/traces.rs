//! Traces for `restraint simulate --from-traces`.
#![no_main]

#[allow(dead_code, unused_imports, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/settings/mod.rs"]
mod settings;

use std::path::Path;

use restraint_sim::traces::Traces;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut traces = Traces::default();
    let read = traces.add(text);
    if let Ok(file) = read.and_then(|()| traces.into_system_file())
        && let Err(problem) = settings::system::parse(Path::new("system.toml"), &file)
    {
        panic!("{problem}\n{file}");
    }
});
