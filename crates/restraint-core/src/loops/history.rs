//! The window as compact text.

use super::{
    finding::name_steps,
    window::{Entry, Status, Window, steps_of},
};

struct Line {
    text: String,
    steps: usize,
    failed: bool,
}

pub(super) fn render(window: &Window, max_bytes: usize) -> String {
    let mut lines: Vec<Line> = fold(window)
        .iter()
        .filter_map(|group| line(group))
        .collect();
    let mut left_out = 0;
    loop {
        let note = match left_out {
            0 => String::new(),
            steps => format!("({steps} more left out)\n"),
        };
        if note.len() + lines.iter().map(|line| line.text.len()).sum::<usize>() <= max_bytes {
            return lines.iter().fold(note, |text, line| text + &line.text);
        }
        // The newest line outlasts even the errors: it says where the run stands.
        let Some((_, older)) = lines.split_last() else {
            return String::new();
        };
        let least_useful = older.iter().position(|line| !line.failed).unwrap_or(0);
        left_out += lines.remove(least_useful).steps;
    }
}

/// Groups steps that are alike, in the order of each group's latest step.
fn fold(window: &Window) -> Vec<Vec<&Entry>> {
    let mut groups: Vec<Vec<&Entry>> = Vec::new();
    for entry in &window.0 {
        let alike = |other: &&Entry| match entry.status {
            Status::Failed => entry.has_result_of(other),
            _ => entry.repeats(other),
        };
        let known = groups
            .iter()
            .position(|group| group.first().is_some_and(alike));
        let mut group = known.map(|at| groups.remove(at)).unwrap_or_default();
        group.push(entry);
        groups.push(group);
    }
    groups
}

fn line(group: &[&Entry]) -> Option<Line> {
    let latest = group.last()?;
    let steps = name_steps(&steps_of(group.iter().copied()));
    let text = match group.len() {
        1 => format!("{steps}: {latest}\n"),
        times if group.iter().all(|entry| entry.repeats(latest)) => {
            format!("{steps}: {latest} ({times} times)\n")
        }
        times => format!("{steps}: {latest} ({times} times, with different actions)\n"),
    };
    Some(Line {
        text,
        steps: group.len(),
        failed: latest.status == Status::Failed,
    })
}
