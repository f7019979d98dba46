//! A TOML file whose tables are taken apart and put together without losing their lines.
//!
//! serde's `flatten` would forget where each key stood and let misspelt ones through.

use std::fmt;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::advice::{self, Keys};
use super::variables;

/// The span of a problem that is on no line in particular.
pub(super) const WHOLE_FILE: Range<usize> = 0..0;
/// Strings that are warned of. Finding each one's line takes a pass over the file.
const MAX_UNEXPANDED: usize = 100;

pub(super) type Table<'a> = Spanned<DeTable<'a>>;

/// Why a file can't be used. It never quotes the line, which may hold a password.
#[derive(Debug, serde::Serialize)]
pub(crate) struct Problem {
    pub(super) file: String,
    pub(super) line: Option<usize>,
    pub(super) message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Problem {}

pub(super) struct Document<'a> {
    file: String,
    text: &'a str,
    pub(super) root: Table<'a>,
    /// Each string that had a variable, as it became and as it was written.
    expansions: Vec<(String, String)>,
    /// The key and line of each string that seems to name a variable without braces.
    pub(super) unexpanded: Vec<String>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(file: String, text: &'a str) -> Result<Self, Problem> {
        let mut document = Self {
            file,
            text,
            root: Spanned::new(WHOLE_FILE, DeTable::new()),
            expansions: Vec::new(),
            unexpanded: Vec::new(),
        };
        match DeTable::parse(text) {
            Ok(mut root) => {
                for (key, value) in root.get_mut().iter_mut() {
                    document.expand_variables(key.get_ref(), value)?;
                }
                document.root = root;
            }
            Err(error) => {
                let span = error.span().unwrap_or_default();
                let message =
                    advice::for_syntax_error(error.message(), document.line_at(span.start));
                return Err(document.problem(span, message));
            }
        }
        Ok(document)
    }

    fn expand_variables(
        &mut self,
        key: &str,
        value: &mut Spanned<DeValue<'a>>,
    ) -> Result<(), Problem> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) => {
                if self.unexpanded.len() < MAX_UNEXPANDED && variables::has_unbraced(text) {
                    let (key, line) = (key.escape_debug(), self.line_number(span.start));
                    self.unexpanded.push(format!("`{key}` on line {line}"));
                }
                let expanded =
                    variables::expand(text, |name| std::env::var(name)).map_err(|why| {
                        self.problem(span, format!("`{}`: {why}", key.escape_debug()))
                    })?;
                if expanded != *text {
                    let written = std::mem::replace(text, expanded.clone().into());
                    self.expansions.push((expanded, written.into_owned()));
                }
                Ok(())
            }
            DeValue::Array(items) => {
                (items.iter_mut()).try_for_each(|item| self.expand_variables(key, item))
            }
            DeValue::Table(table) => (table.iter_mut())
                .try_for_each(|(key, value)| self.expand_variables(key.get_ref(), value)),
            _ => Ok(()),
        }
    }

    fn line_at(&self, offset: usize) -> &str {
        let (before, _) = self.text.split_at_checked(offset).unwrap_or_default();
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        self.text[start..].lines().next().unwrap_or_default()
    }

    fn line_number(&self, offset: usize) -> usize {
        let before = self.text.as_bytes().get(..offset).unwrap_or_default();
        before.split(|byte| *byte == b'\n').count()
    }

    pub(super) fn problem(&self, span: Range<usize>, message: impl Into<String>) -> Problem {
        Problem {
            file: self.file.clone(),
            line: (span != WHOLE_FILE).then(|| self.line_number(span.start)),
            message: self.without_values(message.into()),
        }
    }

    /// Quotes a string as it was written, since a variable's value may be a password.
    fn without_values(&self, mut message: String) -> String {
        for (expanded, written) in &self.expansions {
            for quoted in [expanded, expanded.trim()] {
                message = message.replace(&format!("{quoted:?}"), &format!("{written:?}"));
            }
        }
        message
    }

    /// A problem with the value at a dotted path, or with the nearest table that is there.
    pub(super) fn problem_at(&self, table: &Table<'_>, path: &str, message: String) -> Problem {
        let mut span = table.span();
        let mut inside = Some(table.get_ref());
        for key in path.split('.') {
            let Some(value) = inside.and_then(|table| table.get(key)) else {
                break;
            };
            span = value.span();
            inside = value.get_ref().as_table();
        }
        self.problem(span, message)
    }

    /// `siblings` are the keys that were taken out of the table, which a typo may also have meant.
    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        table: Table<'_>,
        siblings: &[&str],
    ) -> Result<T, Problem> {
        let keys = Keys {
            siblings,
            ..Keys::default()
        };
        self.decode_with(table, &keys)
    }

    pub(super) fn decode_with<T: DeserializeOwned>(
        &self,
        table: Table<'_>,
        keys: &Keys<'_>,
    ) -> Result<T, Problem> {
        let table_span = table.span();
        serde_path_to_error::deserialize(Deserializer::from(table)).map_err(|error| {
            let mut path = Vec::new();
            for segment in error.path() {
                if let Segment::Map { key } = segment {
                    path.push(key.as_str());
                }
            }
            let mut message = advice::for_decode_error(error.inner().message(), &path, keys);
            if self.is_variable_for_scalar(&message) {
                message = format!("{message}; {}", advice::VARIABLES_ARE_TEXT);
            }
            self.problem(error.inner().span().unwrap_or(table_span), message)
        })
    }

    fn is_variable_for_scalar(&self, message: &str) -> bool {
        let quotes = |value: &str| message.contains(&format!("invalid type: string {value:?}"));
        (message.contains("number") || message.contains("true or false"))
            && self.expansions.iter().any(|(value, _)| quotes(value))
    }

    pub(super) fn table(
        &self,
        value: Spanned<DeValue<'a>>,
        remedy: &str,
    ) -> Result<Table<'a>, Problem> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(table) => Ok(Spanned::new(span, table)),
            _ => Err(self.problem(span, remedy)),
        }
    }

    /// Takes out an array of tables. A lone table counts as an array of one.
    pub(super) fn take_tables(
        &self,
        from: &mut Table<'a>,
        key: &str,
        remedy: &str,
    ) -> Result<Vec<Table<'a>>, Problem> {
        let values = match from.get_mut().remove(key) {
            None => Vec::new(),
            Some(value) => match value.get_ref().as_array() {
                Some(array) => array.iter().cloned().collect(),
                None => vec![value],
            },
        };
        values
            .into_iter()
            .map(|value| self.table(value, remedy))
            .collect()
    }
}

/// Moves these keys into a table of their own.
pub(super) fn split_off<'a>(from: &mut Table<'a>, keys: &[&str]) -> Table<'a> {
    let (taken, left) = std::mem::take(from.get_mut())
        .into_iter()
        .partition(|(key, _)| keys.contains(&key.get_ref().as_ref()));
    *from.get_mut() = left;
    Spanned::new(from.span(), taken)
}

/// Lays `base` under `over`, key by key at every depth.
pub(super) fn inherit<'a>(over: &mut DeTable<'a>, base: &DeTable<'a>) {
    for (key, below) in base {
        match (over.get_mut(key).map(Spanned::get_mut), below.get_ref()) {
            (Some(DeValue::Table(over)), DeValue::Table(base)) => inherit(over, base),
            (Some(_), _) => {}
            (None, _) => {
                over.insert(key.clone(), below.clone());
            }
        }
    }
}
