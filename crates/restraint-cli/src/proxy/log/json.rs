use serde_json::Value;

/// An object on one line, with its members in the order given. The keys must need no escapes.
pub(super) fn json_line(fields: &[(&'static str, Value)]) -> String {
    let members: Vec<String> = fields
        .iter()
        .map(|(key, value)| format!("\"{key}\":{value}"))
        .collect();
    format!("{{{}}}\n", members.join(","))
}
