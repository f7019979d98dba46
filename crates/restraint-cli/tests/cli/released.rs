//! A settings file of release 0.1.0 keeps its meaning.

use std::fs;
use std::process::Command;

use toml::{Table, Value};

const SETTINGS: &str = include_str!("released.toml");

/// What `restraint check` says is in force.
fn in_force(settings: &str) -> Table {
    let folder = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for (name, text) in [
        ("proxy.toml", settings),
        ("token", "a-secret"),
        ("cert.pem", &identity.cert.pem()),
        ("key.pem", &identity.signing_key.serialize_pem()),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut check = Command::new(env!("CARGO_BIN_EXE_restraint"));
    let check = check.current_dir(&folder).args(["check", "proxy.toml"]);
    let output = check.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().parse().unwrap()
}

fn assert_keeps(key: &str, now: Option<&Value>, written: &Value) {
    match (now, written) {
        (Some(Value::Table(now)), Value::Table(written)) => {
            for (name, written) in written {
                assert_keeps(&format!("{key}.{name}"), now.get(name), written);
            }
        }
        (Some(Value::Array(now)), Value::Array(written)) if now.len() == written.len() => {
            for (now, written) in now.iter().zip(written) {
                assert_keeps(key, Some(now), written);
            }
        }
        _ => assert_eq!(now, Some(written), "{key}"),
    }
}

#[test]
fn every_key_of_the_release_is_in_force_as_written() {
    let written: Table = SETTINGS.parse().unwrap();
    assert_keeps("", Some(&in_force(SETTINGS).into()), &written.into());
}

#[test]
fn a_token_may_still_be_written_in_the_file() {
    let settings = SETTINGS.replace("admin_token_file", "admin_token");
    assert!(in_force(&settings).contains_key("admin_token"));
}
