//! What a process asks of the place where the bucket is kept.

/// Levels are in millionths of a token, as in the core's bucket.
pub(crate) const TOKEN: f64 = restraint_core::budget::TOKEN as f64;

/// Everything that one process has to say, settled in one atomic step.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Request {
    pub(crate) successes: u64,
    pub(crate) reconciliations: usize,
    pub(crate) retries: usize,
    /// Whether this process has seen the bucket. If it is gone now, it was lost, not refilled.
    pub(crate) has_seen_bucket: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply {
    /// Tokens granted for each purpose.
    pub(crate) reconciliations: usize,
    pub(crate) retries: usize,
    /// Millionths of a token that the successes earned and the bucket had no room for.
    pub(crate) spilled: u64,
    /// Millionths of a token left for ordinary retries.
    pub(crate) available: u64,
}

/// Errors are text for the log.
pub(crate) trait Store: Send + 'static {
    /// Gets ready for an exchange, unless it is ready.
    fn connect(&mut self) -> impl Future<Output = Result<(), String>> + Send;

    fn exchange(&mut self, request: Request) -> impl Future<Output = Result<Reply, String>> + Send;
}
