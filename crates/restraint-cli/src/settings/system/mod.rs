//! From the file of `restraint simulate` to a [`System`], or to the first thing that is wrong with it.

mod events;
mod proxy;
mod reader;
mod service;

use std::path::Path;
use std::time::Duration;

use reader::Reader;
use restraint::policy::format;
use restraint_sim::report::Expect;
use restraint_sim::system::{MAX_ENTRIES, MAX_SERVICES, System};
use serde::Deserialize;

use super::document::{Document, Problem, Table, WHOLE_FILE};
use super::sources::read_document;

const DEFAULT_DURATION: Duration = Duration::from_mins(1);
const LEAST_DURATION: Duration = Duration::from_millis(1);

pub(crate) struct SystemFile {
    pub(crate) system: System,
    pub(crate) expect: Expect,
    /// What is written and has no effect on the run.
    pub(crate) warnings: Vec<Problem>,
}

/// The keys at the top of the file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct General {
    #[serde(with = "format::optional_duration")]
    duration: Option<Duration>,
    seed: Option<u64>,
    expect: Expect,
}

/// Reads and checks a system file, and the proxies' files that it names.
pub(crate) fn load(path: &Path) -> Result<SystemFile, Problem> {
    let text = read_document(path);
    let is_json = match &text {
        Ok(text) => text
            .trim_start_matches(|c: char| c == '[' || c.is_whitespace())
            .starts_with('{'),
        // Traces are often too large to be read as a system.
        Err(_) => {
            path.is_file()
                && path
                    .extension()
                    .is_some_and(|it| it == "json" || it == "jsonl")
        }
    };
    if is_json {
        return Err(Problem {
            file: path.display().to_string(),
            line: None,
            message:
                "is JSON, and a system is TOML; to make a system from traces, use --from-traces"
                    .to_owned(),
        });
    }
    parse(path, &text?)
}

pub(crate) fn parse(path: &Path, text: &str) -> Result<SystemFile, Problem> {
    let document = Document::parse(path.display().to_string(), text)?;
    let mut root = document.root.clone();
    let mut reader = Reader::new(document, path.parent().unwrap_or(path));
    let services = reader.take_services(&mut root)?;
    let loads = reader.take_entries(&mut root, "load")?;
    let faults = reader.take_entries(&mut root, "fault")?;
    let general = reader.general(&root)?;
    for (key, tables) in [("[service.NAME]", &services), ("[[load]]", &loads)] {
        if tables.is_empty() {
            let message = format!("has no {key}; a system needs at least one");
            return Err(reader.document.problem(WHOLE_FILE, message));
        }
    }

    let mut system = System {
        duration: general.duration.unwrap_or(DEFAULT_DURATION),
        seed: general.seed.unwrap_or(1),
        services: Vec::new(),
        loads: Vec::new(),
    };
    let mut warnings = Vec::new();
    for (index, table) in services.iter().enumerate() {
        let service = reader.service(index, table.clone(), &mut warnings)?;
        system.services.push(service);
    }
    for table in &loads {
        system.loads.push(reader.load(table, system.duration)?);
    }
    let mut struck = Vec::new();
    for table in &faults {
        struck.push((table, reader.add_fault(table, &mut system)?));
    }
    if let Err(circle) = system.order() {
        let names = circle.iter().chain(circle.first());
        let names: Vec<_> = names.map(|service| &*reader.names[*service]).collect();
        let why = format!(
            "they go round in a circle, {}; give the part that is called back a name of its own",
            names.join(" → ")
        );
        return Err(reader.invalid(&services[circle[circle.len() - 1]], "calls", why));
    }
    let size = system.check_size();
    size.map_err(|why| reader.document.problem(WHOLE_FILE, why))?;
    let reached = system.reached();
    for (table, service) in struck.into_iter().filter(|(_, it)| !reached[*it]) {
        let name = &reader.names[service];
        let why = format!(
            "no request reaches {name}, so this fault does nothing; add {name} to some `calls`, or give it a [[load]]"
        );
        warnings.push(reader.invalid(table, "service", why));
    }
    Ok(SystemFile {
        system,
        expect: general.expect,
        warnings,
    })
}

impl<'a> Reader<'a> {
    /// Also learns their names.
    fn take_services(&mut self, root: &mut Table<'a>) -> Result<Vec<Table<'a>>, Problem> {
        let advice = "write each service as a table with its name, like [service.shop]";
        let mut tables = Vec::new();
        for (name, table) in self.take_named(root, "service", advice)? {
            let problem = |why: String| Err(self.document.problem(table.span(), why));
            if tables.len() == MAX_SERVICES {
                return problem(format!("a system may have at most {MAX_SERVICES} services"));
            }
            if name.trim().is_empty() || name.contains(restraint_core::disturbs_a_line) {
                return problem(format!("{name:?} can't be the name of a service"));
            }
            self.names.push(name);
            tables.push(table);
        }
        Ok(tables)
    }

    fn take_entries(&self, root: &mut Table<'a>, key: &str) -> Result<Vec<Table<'a>>, Problem> {
        let advice = format!("write each {key} as a [[{key}]] table");
        let tables = self.document.take_tables(root, key, &advice)?;
        match tables.get(MAX_ENTRIES) {
            Some(table) => {
                let why = format!("a system may have at most {MAX_ENTRIES} [[{key}]] tables");
                Err(self.document.problem(table.span(), why))
            }
            None => Ok(tables),
        }
    }

    fn general(&self, root: &Table<'a>) -> Result<General, Problem> {
        let siblings = ["service", "load", "fault"];
        let general: General = self.document.decode(root.clone(), &siblings)?;
        self.check_time(root, "duration", general.duration, LEAST_DURATION)?;
        self.check_share(root, "expect.succeeded", general.expect.succeeded)?;
        let is_factor = general.expect.amplification.is_none_or(|most| most >= 0.0);
        let why = "must be a number, 0 or more";
        self.ensure(is_factor, root, "expect.amplification", why)?;
        Ok(general)
    }
}
