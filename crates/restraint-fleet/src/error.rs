use std::fmt;

use restraint::policy::InvalidPolicy;

/// Why a [`FleetBudget`](crate::FleetBudget) could not be made. It never shows the URL, which may
/// hold a password.
#[derive(Debug)]
pub struct SetupError(pub(crate) Cause);

#[derive(Debug)]
pub(crate) enum Cause {
    Policy(InvalidPolicy),
    NoUrl,
    BadUrl,
    UnverifiedTls,
    NoRuntime,
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.0 {
            Cause::Policy(invalid) => return invalid.fmt(f),
            Cause::NoUrl => "budget.fleet is not set",
            Cause::BadUrl => {
                "budget.fleet must be a URL like \"redis://host:6379\" or \
                 \"rediss://user:password@host\", with any / ? or # in the password percent-encoded"
            }
            Cause::UnverifiedTls => {
                "budget.fleet can't skip the check of the server's certificate; \
                 to trust a private authority, set SSL_CERT_FILE"
            }
            Cause::NoRuntime => "a fleet budget must be made inside a tokio runtime",
        })
    }
}

impl std::error::Error for SetupError {}
