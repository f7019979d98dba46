//! `${NAME}` in the file's strings.
//!
//! They are replaced after the file is parsed, so a value can never break out of its string.

use std::env::VarError;

const OPENING: &str = "${";
const ESCAPED_OPENING: &str = "$${";

/// Replaces each `${NAME}` and `${NAME:-default}`. An error quotes neither the text nor a value,
/// since either may be a password.
pub(super) fn expand(
    text: &str,
    look_up: impl Fn(&str) -> Result<String, VarError>,
) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(OPENING) {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, OPENING]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
        expanded.extend([before, &value_of(reference, &look_up)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

/// Whether it has a shell's `$NAME` or Kubernetes's `$(NAME)`. A password may have a `$` inside a
/// word, and a path one before a small letter, so those don't count.
pub(super) fn has_unbraced(text: &str) -> bool {
    text.match_indices('$').any(|(index, _)| {
        let (before, after) = (&text[..index], text[index + 1..].trim_start_matches('('));
        let name = after.split(|c| !is_in_name(c)).next().unwrap_or_default();
        is_name(name)
            && !before.ends_with(|c| is_in_name(c) || c == '$')
            && (name == name.to_uppercase() || before.ends_with("://"))
    })
}

/// Text that expands to `text`.
pub(crate) fn escape(text: &str) -> String {
    text.replace(OPENING, ESCAPED_OPENING)
}

fn value_of(
    reference: &str,
    look_up: impl Fn(&str) -> Result<String, VarError>,
) -> Result<String, String> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name.trim(), Some(default)),
        None => (reference.trim(), None),
    };
    if !is_name(name) || reference.contains(OPENING) {
        return Err(malformed());
    }
    match (look_up(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(VarError::NotPresent), None) => Err(format!(
            "the variable {name} is not set; set it, or write ${{{name}:-default}}"
        )),
        (Err(VarError::NotUnicode(_)), _) => Err(format!("the variable {name} is not UTF-8")),
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn malformed() -> String {
    "a variable is written ${NAME} or ${NAME:-default}; for a plain ${, write $${".to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand(text, |name| match name {
            "HOST" => Ok("stock".into()),
            "EMPTY" => Ok(String::new()),
            "ODD" => Ok("\"${HOST}".into()),
            _ => Err(VarError::NotPresent),
        })
    }

    #[test]
    fn variables_are_replaced_once_and_everything_else_is_kept() {
        for (text, expected) in [
            ("http://${HOST}:${PORT:-80}/é", "http://stock:80/é"),
            ("${ HOST }${EMPTY}${EMPTY:-a}${UNSET:-}", "stocka"),
            ("${ODD}", "\"${HOST}"),
            ("$${HOST} $HOST $$ $ {} }", "${HOST} $HOST $$ $ {} }"),
        ] {
            assert_eq!(expanded(text).as_deref(), Ok(expected));
        }
        for text in ["${HOST}", "$${", "$$${a", "plain"] {
            assert_eq!(expanded(&escape(text)).as_deref(), Ok(text));
        }
    }

    #[test]
    fn a_mistake_is_named_without_quoting_the_text() {
        for (text, part) in [
            ("hunter2${UNSET}", "UNSET is not set"),
            ("${hunter2", "$${"),
            ("${hunter2!}", "$${"),
            ("${}hunter2", "$${"),
            ("${UNSET:-${hunter2}}", "$${"),
        ] {
            let why = expanded(text).expect_err(text);
            assert!(why.contains(part) && !why.contains("hunter2"), "{why}");
        }
    }
}
