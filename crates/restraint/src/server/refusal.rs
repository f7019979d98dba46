//! What the hook that shapes a refusal is told.

use std::marker::PhantomData;

use crate::Report;

/// Why a server answers with a response of restraint's own, as
/// [`shape_refusal`](crate::Builder::shape_refusal) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ServerRefusal<'a> {
    /// Why the request failed, and whether its effect may have happened.
    pub report: Report,
    /// Leaves room for fields that borrow.
    borrowed: PhantomData<&'a ()>,
}

impl ServerRefusal<'_> {
    pub(super) fn new(report: Report) -> Self {
        Self {
            report,
            borrowed: PhantomData,
        }
    }
}
