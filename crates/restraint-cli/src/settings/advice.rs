//! Turns the messages of the TOML parser and of serde into ones that say what to write.
//!
//! serde gives the keys that it expected only as part of a message, so its English is read here.

/// How alike a word must be, from 0 to 1, to be suggested.
const MIN_SIMILARITY: f64 = 0.6;

pub(super) const VARIABLES_ARE_TEXT: &str = "a number or a boolean can't come from a variable";

/// What is known of a table's keys besides those that serde expects.
#[derive(Default)]
pub(super) struct Keys<'a> {
    /// Further keys that are allowed at the top of the table.
    pub(super) siblings: &'a [&'a str],
    /// Keys that serde takes but the file does not, and so are never suggested.
    pub(super) withheld: &'a [&'a str],
    /// Says where in the file a key belongs.
    pub(super) place_of: Option<fn(&str) -> Option<String>>,
}

/// Explains a syntax error, given the line that it is on.
pub(super) fn for_syntax_error(message: &str, line: &str) -> String {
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
        _ if value.starts_with("${") => {
            format!(
                "`{key}`: a variable works only inside a string, like \"${{NAME}}\", so \
                 {VARIABLES_ARE_TEXT}"
            )
        }
        _ if is_quantity => format!("`{key}` needs quotes; write {key} = {value:?}"),
        _ if value.contains(['“', '”', '‘', '’']) => {
            format!("`{key}` has curly quotes; write straight ones")
        }
        _ => format!("`{key}`: {message}"),
    }
}

/// Explains why the value at `path` could not be decoded.
pub(super) fn for_decode_error(message: &str, path: &[&str], keys: &Keys<'_>) -> String {
    let Some((key, mut known)) = unknown_key(message) else {
        return match path {
            [] => message.replace("field", "key"),
            _ => format!("`{}`: {}", path.join("."), reword_types(message)),
        };
    };
    // A key is misplaced by standing under the wrong heading, which few inner tables have.
    if let ([] | [_] | ["limits" | "traces", _], Some(place_of)) = (path, keys.place_of)
        && let Some(place) = place_of(key)
    {
        return format!("`{key}` is in the wrong table; move it {place}");
    }
    if path.len() <= 1 {
        known.retain(|key| !keys.withheld.contains(key));
        known.extend(keys.siblings);
    }
    for_unknown_key(key, &known)
}

/// Reads serde's "unknown field `a`, expected one of `b`, `c`" as `a`, and the list.
pub(super) fn unknown_key(message: &str) -> Option<(&str, Vec<&str>)> {
    let rest = message.strip_prefix("unknown field `")?;
    let (key, expected) = rest.split_once("`, ").unwrap_or((rest, ""));
    Some((key, expected.split('`').skip(1).step_by(2).collect()))
}

fn for_unknown_key(key: &str, known: &[&str]) -> String {
    let shown = key.escape_debug();
    match closest_word(key, known.iter().copied()) {
        Some(meant) => format!("unknown key `{shown}`; did you mean `{meant}`?"),
        None => format!(
            "unknown key `{shown}`; the keys here are {}",
            known.join(", ")
        ),
    }
}

/// The word that was most likely meant.
pub(super) fn closest_word<'w>(
    typed: &str,
    words: impl Iterator<Item = &'w str>,
) -> Option<&'w str> {
    let typed = typed.to_lowercase().replace('-', "_");
    let synonym = match typed.as_str() {
        "retries" | "max_retries" => "attempts",
        "timeout" => "deadline",
        "url" | "urls" => "upstreams",
        "address" | "bind" | "port" => "listen",
        "dependencies" => "dependency",
        _ => "",
    };
    let similarity = |word: &str| {
        if word == synonym {
            return 1.0;
        }
        let similarity = strsim::normalized_damerau_levenshtein(&typed, word);
        if typed.contains(word) || word.contains(&typed) {
            return similarity.max(MIN_SIMILARITY);
        }
        similarity
    };
    words
        .filter(|word| similarity(word) >= MIN_SIMILARITY)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

/// serde's words for types, in a user's.
fn reword_types(message: &str) -> String {
    message
        .replace("expected u32", "expected a whole number, 0 or more")
        .replace("expected u64", "expected a whole number, 0 or more")
        .replace("expected u16", "expected a whole number up to 65535")
        .replace("expected f64", "expected a number")
        .replace("expected a boolean", "expected true or false")
        .replace("expected a sequence", "expected a list in square brackets")
        .replace("expected struct ", "expected a table of ")
        .replace("missing field", "missing key")
}
