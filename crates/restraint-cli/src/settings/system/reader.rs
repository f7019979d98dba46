//! The checks that every part of a system file needs.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use restraint_sim::system::MAX_DURATION;

use crate::settings::advice::closest_word;
use crate::settings::document::{Document, Problem, Table};

pub(super) struct Reader<'a> {
    pub(super) document: Document<'a>,
    /// What relative paths start from.
    pub(super) folder: &'a Path,
    /// Of the services.
    pub(super) names: Vec<String>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(document: Document<'a>, folder: &'a Path) -> Self {
        Self {
            document,
            folder,
            names: Vec::new(),
        }
    }

    pub(super) fn invalid(&self, table: &Table<'_>, key: &str, why: impl Display) -> Problem {
        let message = format!("`{key}`: {why}");
        self.document.problem_at(table, key, message)
    }

    pub(super) fn ensure(
        &self,
        holds: bool,
        table: &Table<'_>,
        key: &str,
        why: &str,
    ) -> Result<(), Problem> {
        if holds {
            Ok(())
        } else {
            Err(self.invalid(table, key, why))
        }
    }

    pub(super) fn check_time(
        &self,
        table: &Table<'_>,
        key: &str,
        time: Option<Duration>,
        least: Duration,
    ) -> Result<(), Problem> {
        match time {
            Some(time) if time < least => {
                Err(self.invalid(table, key, format!("must be at least {least:?}")))
            }
            Some(time) if time > MAX_DURATION => {
                let most = MAX_DURATION.as_secs() / 3600;
                Err(self.invalid(table, key, format!("must be at most {most}h")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_share(
        &self,
        table: &Table<'_>,
        key: &str,
        share: Option<f64>,
    ) -> Result<(), Problem> {
        let holds = share.is_none_or(|share| (0.0..=1.0).contains(&share));
        self.ensure(holds, table, key, "must be from 0 to 1, so 0.5 for half")
    }

    /// Takes out a table of tables, each with its name.
    pub(super) fn take_named(
        &self,
        from: &mut Table<'a>,
        key: &str,
        advice: &str,
    ) -> Result<Vec<(String, Table<'a>)>, Problem> {
        let mut named = Vec::new();
        if let Some(tables) = from.get_mut().remove(key) {
            for (name, table) in self.document.table(tables, advice)?.into_inner() {
                let table = self.document.table(table, advice)?;
                named.push((name.into_inner().into_owned(), table));
            }
        }
        // Taking a key out of a table can reorder the rest.
        named.sort_by_key(|(_, table)| table.span().start);
        Ok(named)
    }

    /// The service of this name, or else what is wrong with the name.
    pub(super) fn find(&self, name: &str) -> Result<usize, String> {
        let names = || self.names.iter().map(String::as_str);
        position(names(), name).ok_or_else(|| {
            let advice = match closest_word(name, names()) {
                Some(meant) => format!("did you mean {meant:?}?"),
                None => format!("add a [service.{}] table", name.escape_debug()),
            };
            format!("no service is named {name:?}; {advice}")
        })
    }
}

/// Where a name is, exactly or else in any letter case.
pub(super) fn position<'n>(
    mut names: impl Iterator<Item = &'n str> + Clone,
    name: &str,
) -> Option<usize> {
    let exact = names.clone().position(|known| known == name);
    exact.or_else(|| names.position(|known| known.to_lowercase() == name.trim().to_lowercase()))
}
