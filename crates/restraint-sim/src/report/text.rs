//! How figures and names are written.

use std::fmt;
use std::time::Duration;

use crate::model::Fault;
use crate::system::{Front, Hop, Service, System};

/// Text that is escaped for HTML when it is shown.
pub(super) struct Html<'a>(pub(super) &'a str);

impl fmt::Display for Html<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", c as u32),
            _ => write!(f, "{c}"),
        })
    }
}

/// Never rounded to all or nothing unless it is that.
pub(super) fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".to_owned(),
        1.0 => "100%".to_owned(),
        _ => format!("{:.1}%", (share * 100.0).clamp(0.1, 99.9)),
    }
}

pub(super) fn times(factor: f64) -> String {
    match factor {
        ..10.0 => format!("{factor:.2}×"),
        ..100.0 => format!("{factor:.1}×"),
        _ => format!("{}×", count(factor.round() as u64)),
    }
}

/// With commas between thousands.
pub(super) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// To three digits, or to a whole number if that has more.
pub(super) fn number(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => return count(value.round() as u64),
    };
    let text = format!("{value:.decimals$}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub(super) fn millis(millis: f64) -> String {
    match millis {
        ..1000.0 => format!("{} ms", number(millis)),
        _ => format!("{} s", number(millis / 1000.0)),
    }
}

pub(super) fn time(time: Duration) -> String {
    match time {
        Duration::ZERO => "0 s".to_owned(),
        _ => millis(time.as_secs_f64() * 1000.0),
    }
}

/// As in "a, b and c".
pub(super) fn list(items: &[String], conjunction: &str) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => {
            format!("{} {conjunction} {last}", most.join(", "))
        }
        _ => items.concat(),
    }
}

pub(super) fn hop(system: &System, hop: Hop) -> String {
    let callee = &system.services[hop.to];
    let proxy_retries = matches!(&callee.front, Front::Proxy(policy, _) if policy.attempts > 1);
    match hop.from.map(|caller| &system.services[caller].name) {
        Some(caller) if proxy_retries => format!("{caller} → the proxy → {}", callee.name),
        Some(caller) => format!("{caller} → {}", callee.name),
        None => format!("the proxy → {}", callee.name),
    }
}

/// The causes that are worth a word, each with its share of the whole, and the largest first.
pub(super) fn main_causes<T>(causes: impl IntoIterator<Item = (T, f64)>) -> Vec<(T, f64)> {
    const LEAST_SHARE: f64 = 0.05;
    const MOST_CAUSES: usize = 4;
    let mut causes: Vec<_> = causes.into_iter().filter(|(_, it)| *it > 0.0).collect();
    let total: f64 = causes.iter().map(|(_, size)| size).sum();
    causes.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let shares = causes
        .into_iter()
        .map(|(cause, size)| (cause, size / total));
    let main = (0..MOST_CAUSES).zip(shares);
    let main = main.filter(|(rank, (_, share))| *rank == 0 || *share >= LEAST_SHARE);
    main.map(|(_, cause)| cause).collect()
}

/// Every fault, as the end of a sentence would have it.
pub(super) fn faults(system: &System) -> Vec<String> {
    let describe = |service: &Service, (fault, replicas): &(Fault, u32)| {
        let mut text = format!("{} {}", service.name, fault.trouble);
        if fault.ratio < 1.0 {
            text += &format!(" for {}% of calls", number(fault.ratio * 100.0));
        }
        if *replicas < service.replicas {
            text += &format!(" on {replicas} of {} replicas", service.replicas);
        }
        let (from, until) = (fault.during.start, fault.during.end);
        match (from.is_zero(), until < system.duration) {
            (true, false) => text + " throughout",
            (false, false) => format!("{text} from {} on", time(from)),
            (_, true) => format!("{text} from {} to {}", time(from), time(until)),
        }
    };
    let mut all = Vec::new();
    for service in &system.services {
        all.extend(service.faults.iter().map(|fault| describe(service, fault)));
    }
    all
}
