//! The file of `restraint simulate`.
#![no_main]

#[allow(dead_code, unused_imports, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/settings/mod.rs"]
mod settings;

use std::path::Path;
use std::time::Duration;

use libfuzzer_sys::Corpus;
use restraint_sim::system::{Front, Service, System};
use restraint_sim::{report, run};

libfuzzer_sys::fuzz_target!(|text: &str| -> Corpus {
    // That key would read a file that the input chose, and an escape could spell it.
    if text.contains("proxy") || text.contains('\\') {
        return Corpus::Reject;
    }
    match settings::system::parse(Path::new("system.toml"), text) {
        Ok(file) if is_quick(&file.system) => {
            let system = &file.system;
            let both = run::compare(system, |_| {}).expect("what was accepted runs");
            assert_eq!(both.plain.requests, both.restraint.requests);
            for succeeded in both.each(|outcome| outcome.succeeded) {
                assert!((0.0..=1.0).contains(&succeeded));
            }
            file.expect.misses(system, &both.restraint);
            report::json(system, &both);
            report::summary(system, &both);
            assert!(!report::page("<script>", system, &both).contains("<script"));
        }
        Ok(_) => {}
        Err(problem) => assert!(!problem.to_string().is_empty()),
    }
    Corpus::Keep
});

/// Whether it makes a few thousand calls at most, even if every attempt is made.
fn is_quick(system: &System) -> bool {
    let calls_made = |service: &Service| {
        assert!(matches!(service.front, Front::Library(..)));
        let attempts = (service.calls())
            .map(|(call, link)| f64::from(call.count) * f64::from(link.policy.attempts));
        1.0 + attempts.sum::<f64>()
    };
    let for_each_request: f64 = system.services.iter().map(calls_made).product();
    let rate: f64 = system.loads.iter().map(|load| load.rate).sum();
    let requests = (rate * system.duration.as_secs_f64()).max(1.0);
    let is_brief = |time: Duration| time <= Duration::from_secs(60);
    let mut patiences = system.loads.iter().filter_map(|load| load.patience);
    is_brief(system.duration)
        && patiences.all(is_brief)
        && requests * for_each_request <= 5000.0
        && (system.services.iter()).all(|service| service.replicas <= 8)
}
