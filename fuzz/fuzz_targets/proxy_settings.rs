//! The proxy's settings file.
#![no_main]

#[allow(dead_code, unused_imports, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/settings/mod.rs"]
mod settings;

use std::net::SocketAddr;

use http::Method;
use libfuzzer_sys::Corpus;
use toml::de::{DeTable, DeValue};

libfuzzer_sys::fuzz_target!(|text: &str| -> Corpus {
    // The loader rewrites these, and would then see another document than the one checked here.
    if text.contains(['\r', '\u{feff}'])
        || DeTable::parse(text).is_ok_and(|root| table_reaches_out(root.get_ref()))
    {
        return Corpus::Reject;
    }
    let file = std::env::temp_dir().join(format!("restraint-fuzz-{}.toml", std::process::id()));
    std::fs::write(&file, text).expect("the temporary folder is writable");
    let loaded = settings::load(&file);
    std::fs::remove_file(&file).expect("it was just written");
    match loaded {
        Ok(settings) => settings.listeners.iter().for_each(|listener| {
            listener.retry_allowance();
            for route in &listener.routes {
                assert!(route.dependency < settings.dependencies.len());
                (route.matcher).matches(&Method::GET, "shop.example:80", "/orders/1");
            }
        }),
        Err(problem) => assert!(!problem.to_string().is_empty()),
    }
    Corpus::Keep
});

/// Whether loading might resolve a name, or read a file that the input chose.
fn table_reaches_out(table: &DeTable<'_>) -> bool {
    table.iter().any(|(key, value)| {
        matches!(key.get_ref().as_ref(), "tls" | "admin_token_file") || reaches_out(value.get_ref())
    })
}

fn reaches_out(value: &DeValue<'_>) -> bool {
    match value {
        DeValue::Table(table) => table_reaches_out(table),
        DeValue::Array(items) => items.iter().any(|item| reaches_out(item.get_ref())),
        DeValue::String(text) => {
            // Only text that ends in a port, and is no literal address, goes to the resolver.
            let port = text.trim().rsplit_once(':').map(|(_, port)| port);
            port.is_some_and(|port| port.parse::<u16>().is_ok())
                && text.trim().parse::<SocketAddr>().is_err()
        }
        _ => false,
    }
}
