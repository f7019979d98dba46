use http::StatusCode;

/// Why a request to the admin socket is refused.
pub(super) struct AdminError {
    pub(super) status: StatusCode,
    pub(super) detail: String,
}

impl AdminError {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            status,
            detail: detail.into(),
        }
    }
}
