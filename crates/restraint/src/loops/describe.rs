use std::fmt::Display;

use serde::Serialize;

use super::{Outcome, Proposal};

/// Tells a [`LoopGuardLayer`](super::LoopGuardLayer) what a service's calls mean.
///
/// Implement it to give estimates and costs, to declare polls, to report a failure that arrives as
/// a response, or to guard types that are not `Serialize`.
pub trait Describe<Request, Response, Error> {
    /// What `request` proposes.
    fn request(&self, request: &Request) -> Proposal<impl Serialize, impl Serialize>;

    /// What came of a call that returned a response.
    fn response(&self, response: &Response) -> Outcome<impl Serialize>;

    /// What came of a call that returned an error.
    fn error(&self, error: &Error) -> Outcome<impl Serialize>;
}

/// Takes the request as the action, a response as a success, and an error's text as a failure.
/// It charges no tokens and no money.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Plain;

impl<Request, Response, Error> Describe<Request, Response, Error> for Plain
where
    Request: Serialize,
    Response: Serialize,
    Error: Display,
{
    fn request(&self, request: &Request) -> Proposal<impl Serialize, impl Serialize> {
        Proposal::new(request)
    }

    fn response(&self, response: &Response) -> Outcome<impl Serialize> {
        Outcome::success(response)
    }

    fn error(&self, error: &Error) -> Outcome<impl Serialize> {
        Outcome::failure(error.to_string())
    }
}
