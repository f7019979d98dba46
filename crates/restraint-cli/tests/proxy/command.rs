//! Flags, exit codes and `restraint check`.

use std::process::Command;

use crate::harness::BINARY;

const SETTINGS: &str = r#"
admin_token = "hunter2"

[[listener]]
listen = "127.0.0.1:8080"
dependency = "stock"

[[listener.route]]
path = "/reports"
deadline = "20s"
backoff = { cap = "60ms" }

[dependency.stock]
upstreams = ["http://127.0.0.1:9000"]
deadline = "1.5s"
attempt_timeout = "400ms"
budget = { fleet = "redis://user:hunter2@127.0.0.1:1" }
"#;

/// The exit code, and all that was printed.
fn run(args: &[&str], file: impl AsRef<[u8]>) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("proxy.toml"), file).unwrap();
    let output = Command::new(BINARY)
        .args(args)
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code().unwrap(), text.unwrap())
}

fn check(file: impl AsRef<[u8]>) -> (i32, String) {
    run(&["check", "proxy.toml"], file)
}

#[test]
fn check_prints_the_settings_in_force_and_the_worst_case() {
    let (code, text) = check(SETTINGS);
    assert_eq!(code, 0, "{text}");
    for part in [
        "attempts = 3",
        r#"replay_limit = "64KiB""#,
        "3 attempts, and 1.5s to the end of the body",
        "it ends within 1.35s",
        "3 attempts, and 20s to the end of the body",
        "it ends within 1.31s",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert!(!text.contains("hunter2"));
    assert_eq!(check(&text), (0, text.clone()));
}

#[test]
fn files_load_the_same_however_they_were_saved() {
    let expected = check(SETTINGS);
    let utf16 = format!("\u{feff}{SETTINGS}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(check(utf16), expected);
    assert_eq!(
        check([b"# caf\xe9", SETTINGS.as_bytes()].concat()),
        expected
    );
    for variant in [
        format!("\u{feff}{}", SETTINGS.replace('\n', "\r\n")),
        SETTINGS
            .replace("1.5s", "1500 MS")
            .replace("400ms", "0.4 s"),
        SETTINGS
            .replace("\"stock\"", "\"Stock\"")
            .replace("http://", "HTTP://"),
        format!(
            "{SETTINGS}ownership = \"Nearest\"\nprotocol = \"AUTO\"\nreplay_limit = \"64 kib\""
        ),
    ] {
        assert_eq!(check(variant), expected);
    }
}

#[test]
fn exit_codes_tell_usage_from_failure() {
    for (args, code, part) in [
        ("--version", 0, env!("CARGO_PKG_VERSION")),
        ("proxy --help", 0, "--upstream"),
        ("completions bash", 0, "--config"),
        ("proxy", 2, "--listen"),
        ("proxy --listen 127.0.0.1:0", 2, "--upstream"),
        (
            "proxy --listen 8080 --upstream http://a",
            2,
            "127.0.0.1:8080",
        ),
        ("proxy --listen 127.0.0.1:0 --upstream a:1", 2, "http://a:1"),
        (
            "proxy --listen 127.0.0.1:0 --upstream http://127.0.0.1:1 --upstream HTTP://127.0.0.1:1",
            1,
            "--upstream: http://127.0.0.1:1 is listed twice",
        ),
        (
            "proxy --listen 127.0.0.1:8080 --upstream http://127.0.0.1:1 --admin 127.0.0.1:8080",
            1,
            "--admin: 127.0.0.1:8080 is used twice",
        ),
        ("proxy --config proxy.toml --workers 0", 2, "--workers"),
        ("proxy --config proxy.toml", 1, "line 1"),
        ("check proxy.toml", 1, "line 1"),
        ("check missing.toml", 1, "missing.toml: can't be read"),
    ] {
        let (found, text) = run(&args.split(' ').collect::<Vec<_>>(), "nonsense");
        assert!(
            found == code && text.contains(part),
            "{args}: {found} {text}"
        );
    }
}
