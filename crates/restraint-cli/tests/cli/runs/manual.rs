//! The commands of docs/guides/runs.md, run as they are written.

use std::path::Path;

use super::*;

fn manual() -> String {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides/runs.md");
    std::fs::read_to_string(page).unwrap()
}

/// Runs the shell blocks that do, or do not, need `sqlite3`, beside a run `p-17` that is stuck.
async fn run_blocks(with_sqlite3: bool) -> Desk {
    let (desk, manual) = (Desk::new().await, manual());
    desk.job.run("p-17", &"stuck".into()).await.unwrap_err();
    let binaries = Path::new(env!("CARGO_BIN_EXE_restraint")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let blocks = manual.split("```").filter_map(|it| it.strip_prefix("sh\n"));
    for block in blocks.filter(|block| block.contains("sqlite3") == with_sqlite3) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", block]).env("PATH", &path);
        let output = shell.current_dir(&desk.directory).output().unwrap();
        assert!(output.status.success(), "{block}: {output:?}");
    }
    desk
}

#[tokio::test]
async fn the_first_commands_resolve_a_run() {
    let desk = run_blocks(false).await;
    assert_eq!(desk.json("show p-17")["status"], "succeeded");
}

#[tokio::test]
#[ignore = "needs sqlite3; run by .ci/suites/runs"]
async fn the_backup_holds_every_run_of_a_store_that_is_open() {
    let desk = run_blocks(true).await;
    let backup = Store::open_existing(desk.directory.path().join("backup.db")).await;
    let runs = backup.unwrap().list(Default::default()).await.unwrap();
    assert_eq!(runs.len(), 5);
}

#[tokio::test]
async fn each_command_in_the_table_is_carried_out() {
    let manual = manual();
    let (_, table) = manual.split_once("| Command |").unwrap();
    let rows = table.lines().skip(2).take_while(|row| !row.is_empty());
    let commands: Vec<_> = rows.map(|row| row.split('`').nth(1).unwrap()).collect();
    assert!(commands.len() >= 10);
    for command in commands {
        let line = command.replace(['[', ']'], "").replace("ID", "stuck");
        let output = Desk::new()
            .await
            .run(&line.replace("JSON", "7").replace('N', "1"));
        if command.starts_with("set-aside") {
            assert_fails(output, 1, "is not damaged");
        } else {
            assert!(output.status.success(), "{command}: {output:?}");
        }
    }
}
