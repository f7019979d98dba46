//! Which request paths lie beneath a configured one.

use percent_encoding::percent_decode;

/// Each hop on the way may decode a path once more.
const MAX_DECODINGS: usize = 3;

/// Whether `path` is `root` or lies beneath it. `root` has no slash at its end, so an empty one
/// covers every path.
///
/// A path that [climbs] may end anywhere, so no other root covers it.
pub fn covers(root: &str, path: &str) -> bool {
    if root.is_empty() {
        return true;
    }
    path.strip_prefix(root)
        .is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && !climbs(rest)))
}

/// Whether some server would read a segment of `path` as `..`.
///
/// Servers differ: nginx decodes `%2f` before it resolves a path, Tomcat drops `;parameters`, IIS
/// takes `\` for `/`, and URL parsers skip tabs. Any of these readings counts.
pub fn climbs(path: &str) -> bool {
    if !path.contains("..") && !path.contains('%') {
        return false;
    }
    let mut decoded = path.as_bytes().to_vec();
    for _ in 0..MAX_DECODINGS {
        decoded = percent_decode(&decoded).collect();
    }
    decoded
        .split(|byte| matches!(byte, b'/' | b'\\'))
        .any(is_parent_segment)
}

fn is_parent_segment(segment: &[u8]) -> bool {
    segment
        .iter()
        .take_while(|byte| !matches!(byte, b';' | b'?' | b'#' | b'\0'))
        .filter(|byte| !byte.is_ascii_whitespace())
        .eq(b"..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_parent_segment_is_covered() {
        for rest in [
            "../pay",
            "..",
            "%2e%2E/pay",
            ".%2e/pay",
            "..%2fpay",
            "..%5Cpay",
            "..\\pay",
            "..;/pay",
            "..;a=b/pay",
            "..%3b/pay",
            "%252e%252e%252fpay",
            ".%09./pay",
            "..%20/pay",
            "..%00/pay",
            "a%2f..%2f..%2fpay",
        ] {
            assert!(!covers("/search", &format!("/search/{rest}")), "{rest}");
        }
    }

    #[test]
    fn ordinary_paths_are_covered() {
        for rest in [
            "", "/", "/./a", "/a..b", "/...", "/..a", "/a%2fb", "/a;..", "/100%",
        ] {
            assert!(covers("/search", &format!("/search{rest}")), "{rest}");
        }
        assert!(!covers("/search", "/searching"));
        assert!(covers("", "/a/../b"));
    }
}
