//! A TOML file whose tables are taken apart and put together without losing their lines.
//!
//! serde's `flatten` would forget where each key stood and let misspelt ones through.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

const MAX_FILE_SIZE: u64 = 4 << 20;

pub(super) type Table<'a> = Spanned<DeTable<'a>>;

/// Why a file can't be used. It never quotes the line, which may hold a password.
#[derive(Debug)]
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

/// Reads UTF-8, or UTF-16 with a byte order mark, with any kind of line ending.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path)?;
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let decoder = decoder.strip_bom(true).build(file);
    let mut bytes = Vec::new();
    if decoder.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    // A comment in an older encoding is no reason to refuse the file.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) struct Document<'a> {
    file: String,
    text: &'a str,
    pub(super) root: Table<'a>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(file: String, text: &'a str) -> Result<Self, Problem> {
        let mut document = Self {
            file,
            text,
            root: Spanned::new(0..0, DeTable::new()),
        };
        match DeTable::parse(text) {
            Ok(root) => document.root = root,
            Err(error) => {
                let span = error.span().unwrap_or_default();
                let message = document.explain_syntax(error.message(), span.start);
                return Err(document.problem(span, message));
            }
        }
        Ok(document)
    }

    fn explain_syntax(&self, message: &str, at: usize) -> String {
        let (before, after) = self.text.split_at_checked(at).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default().to_owned()
            + after.lines().next().unwrap_or_default();
        if line.starts_with("```") {
            return "this is a Markdown fence; remove it".to_owned();
        }
        if line.contains('\u{a0}') {
            return "this has a no-break space; type a plain one".to_owned();
        }
        let Some((key, value)) = line.split_once('=') else {
            return message.to_owned();
        };
        let (key, value) = (key.trim(), value.split('#').next().unwrap_or("").trim());
        let is_quantity = value.starts_with(|c: char| c.is_ascii_digit())
            && value.ends_with(char::is_alphabetic)
            && !key.contains("token");
        match value.to_lowercase().as_str() {
            word @ ("true" | "false") if word != value => format!("`{key}`: write {word}"),
            _ if is_quantity => format!("`{key}` needs quotes; write {key} = {value:?}"),
            _ if value.contains(['“', '”', '‘', '’']) => {
                format!("`{key}` has curly quotes; write straight ones")
            }
            _ => format!("`{key}`: {message}"),
        }
    }

    pub(super) fn problem(&self, span: Range<usize>, message: impl Into<String>) -> Problem {
        let before = self.text.as_bytes().get(..span.start).unwrap_or_default();
        Problem {
            file: self.file.clone(),
            line: (span != (0..0)).then(|| before.split(|byte| *byte == b'\n').count()),
            message: message.into(),
        }
    }

    /// A problem with the value at a dotted path, or with the nearest table that is there.
    pub(super) fn problem_at(&self, table: &Table<'_>, path: &str, message: String) -> Problem {
        let (mut span, mut inside) = (table.span(), Some(table.get_ref()));
        for key in path.split('.') {
            let Some(value) = inside.and_then(|table| table.get(key)) else {
                break;
            };
            (span, inside) = (value.span(), value.get_ref().as_table());
        }
        self.problem(span, message)
    }

    /// `siblings` are the keys that were taken out of the table, which a typo may also have meant.
    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        table: Table<'_>,
        siblings: &[&str],
    ) -> Result<T, Problem> {
        let (whole, entries) = (table.span(), table.get_ref().clone());
        T::deserialize(Deserializer::from(table)).map_err(|error| {
            let span = error.span().unwrap_or(whole);
            let path = path_to(&entries, &span);
            let message = match error.message().strip_prefix("unknown field `") {
                Some(rest) if path.contains('.') => unknown_key(rest, &[]),
                Some(rest) => unknown_key(rest, siblings),
                None if path.is_empty() => error.message().replace("field", "key"),
                None => format!("`{path}`: {}", plain(error.message())),
            };
            self.problem(span, message)
        })
    }

    pub(super) fn table(
        &self,
        value: Spanned<DeValue<'a>>,
        advice: &str,
    ) -> Result<Table<'a>, Problem> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(table) => Ok(Spanned::new(span, table)),
            _ => Err(self.problem(span, advice)),
        }
    }

    /// Takes out an array of tables. A lone table counts as an array of one.
    pub(super) fn take_tables(
        &self,
        from: &mut Table<'a>,
        key: &str,
        advice: &str,
    ) -> Result<Vec<Table<'a>>, Problem> {
        let values = match from.get_mut().remove(key) {
            None => Vec::new(),
            Some(value) => match value.get_ref().as_array() {
                Some(array) => array.iter().cloned().collect(),
                None => vec![value],
            },
        };
        let tables = values.into_iter().map(|value| self.table(value, advice));
        tables.collect()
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
            (None, _) => drop(over.insert(key.clone(), below.clone())),
        }
    }
}

/// The dotted path of the innermost key that stands at `span`, or whose value does.
fn path_to(table: &DeTable<'_>, span: &Range<usize>) -> String {
    let found = table.iter().find_map(|(key, value)| {
        let (name, holds) = (key.get_ref(), |around: Range<usize>| {
            around.contains(&span.start)
        });
        let inner = value.get_ref().as_table().map(|inner| path_to(inner, span));
        match inner.filter(|path| !path.is_empty() && !holds(key.span())) {
            Some(path) => Some(format!("{name}.{path}")),
            None => (holds(key.span()) || holds(value.span())).then(|| name.to_string()),
        }
    });
    found.unwrap_or_default()
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`", given from `a` on.
fn unknown_key(rest: &str, siblings: &[&str]) -> String {
    let (key, expected) = rest.split_once("`, ").unwrap_or((rest, ""));
    let mut known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    known.extend(siblings);
    let shown = key.escape_debug();
    match nearest(key, known.iter().copied()) {
        Some(meant) => format!("unknown key `{shown}`; did you mean `{meant}`?"),
        None => format!(
            "unknown key `{shown}`; the keys here are {}",
            known.join(", ")
        ),
    }
}

/// The word that was most likely meant.
pub(super) fn nearest<'w>(typed: &str, words: impl Iterator<Item = &'w str>) -> Option<&'w str> {
    let typed = typed.to_lowercase().replace('-', "_");
    let usual = match typed.as_str() {
        "retries" | "max_retries" => "attempts",
        "timeout" => "deadline",
        "url" | "urls" => "upstreams",
        "address" | "bind" | "port" => "listen",
        "dependencies" => "dependency",
        _ => "",
    };
    let score = |word: &str| match strsim::normalized_damerau_levenshtein(&typed, word) {
        _ if word == usual => 1.0,
        score if typed.contains(word) || word.contains(&typed) => score.max(0.6),
        score => score,
    };
    let scored = words.map(|word| (score(word), word));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best.0 >= 0.6).then_some(best.1)
}

/// serde's words for types, in a user's.
fn plain(message: &str) -> String {
    message
        .replace("expected u32", "expected a whole number, 0 or more")
        .replace("expected u16", "expected a whole number up to 65535")
        .replace("expected f64", "expected a number")
        .replace("expected a boolean", "expected true or false")
        .replace("expected a sequence", "expected a list in square brackets")
        .replace("expected struct ", "expected a table of ")
        .replace("missing field", "missing key")
}
