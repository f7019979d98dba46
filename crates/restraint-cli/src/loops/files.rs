//! The files that a path stands for.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 3] = ["json", "jsonl", "ndjson"];

/// The file itself, or the JSON files in and beneath a folder, by name. Hidden ones are left out.
pub(super) fn at(path: &Path) -> Vec<Result<PathBuf, String>> {
    if !path.is_dir() {
        return vec![Ok(path.to_owned())];
    }
    let is_hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry));
    let mut files: Vec<_> = entries
        .filter(|entry| entry.as_ref().map_or(true, |entry| is_json(entry.path())))
        .map(|entry| entry.map(DirEntry::into_path))
        .map(|entry| entry.map_err(|error| format!("can't list a folder: {error}")))
        .collect();
    if files.is_empty() {
        let problem = format!("can't find a .json or .jsonl file in {}", path.display());
        files.push(Err(problem));
    }
    files
}

fn is_json(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
        && path.is_file()
}
