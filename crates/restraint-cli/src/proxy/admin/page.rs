//! The admin page. It holds no name from the settings: its script fetches them, and shows them as text.

const HTML: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
/// One module, so the files share their names.
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/charts.js"),
    include_str!("page/controls.js"),
    include_str!("page/dependencies.js"),
    include_str!("page/incidents.js"),
    include_str!("page/loops.js"),
    include_str!("page/runs.js"),
    include_str!("page/main.js"),
);

pub(super) struct Page {
    pub(super) html: String,
    /// Allows only this copy's own style and script.
    pub(super) content_security_policy: String,
}

pub(super) fn render() -> Page {
    let nonce = format!("{:032x}", rand::random::<u128>());
    let end_of_head = format!(
        "<style nonce=\"{nonce}\">{STYLE}</style>\n\
         <script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script>\n</head>"
    );
    Page {
        html: HTML.replace("</head>", &end_of_head),
        content_security_policy: format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
             connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
             frame-ancestors 'none'"
        ),
    }
}
