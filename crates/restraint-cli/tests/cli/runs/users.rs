//! A user who may read a store, but does not own it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

use super::*;

const NOBODY: u32 = 65_534;

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Only root can become another user. Anyone else gives up the right to write for a while.
fn as_guest(store: &Path, line: &str) -> Output {
    let place = tempfile::tempdir().unwrap();
    let binary = place.path().join("restraint");
    // A child makes the copy, since a file that this process had open to write could be busy.
    let mut copy = Command::new("cp");
    copy.arg(env!("CARGO_BIN_EXE_restraint")).arg(&binary);
    assert!(copy.status().unwrap().success());
    set_mode(place.path(), 0o755);
    let mut command = Command::new(binary);
    command.args(line.split(' ')).arg("--store").arg(store);
    if fs::metadata(store).unwrap().uid() == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    set_mode(store, 0o444);
    let output = command.output().unwrap();
    set_mode(store, 0o644);
    output
}

#[tokio::test]
async fn a_guest_reads_an_open_or_closed_store_and_leaves_no_file() {
    let desk = Desk::new().await;
    let (store, folder) = (desk.path(), desk.directory.path().to_owned());
    let files = || fs::read_dir(&folder).unwrap().count();
    let assert_lists = || {
        let output = as_guest(&store, "runs list");
        let lines = String::from_utf8_lossy(&output.stdout).lines().count();
        assert_eq!(lines, 5, "{output:?}");
    };
    set_mode(&folder, 0o777);
    assert_lists();

    drop(desk.job);
    // The store's thread may be the last to let go of it.
    for _ in (0..3000).take_while(|_| files() > 1) {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    assert_lists();
    assert_fails(as_guest(&store, "runs cancel open"), 1, "not write to it");
    assert_eq!(files(), 1);

    set_mode(&folder, 0o555);
    assert_lists();
    set_mode(&folder, 0o755);
}
