use http::{HeaderMap, HeaderName, HeaderValue};
use restraint_core::{Blame, Outcome};

use super::fields::{self, Member, Writer};
use crate::{Class, Effect, Report, Stop};

/// The name of the response header in which a server says what happened.
pub const REPORT: HeaderName = HeaderName::from_static("restraint-report");

/// By far the most common report, so it is neither written nor parsed.
const FIRST_TRY: &str = "attempts=1, effect=applied";

/// A report as it was received, when any key may be missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReportHeader {
    attempts: u32,
    stop: Option<Stop>,
    class: Option<Class>,
    effect: Option<Effect>,
    nonce: Option<u64>,
    is_final: bool,
}

impl ReportHeader {
    #[inline]
    pub(crate) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let value = fields::joined(headers, &REPORT)?;
        if *value == *FIRST_TRY.as_bytes() {
            return Some(Self {
                attempts: 1,
                effect: Some(Effect::Applied),
                ..Self::default()
            });
        }
        fields::dictionary(&value, Self::set)
    }

    #[inline]
    fn set(&mut self, key: &[u8], value: Member<'_>) {
        match key {
            b"attempts" => {
                self.attempts = value
                    .number()
                    .map_or(0, |number| number.try_into().unwrap_or(u32::MAX))
            }
            b"stop" => self.stop = value.word(Stop::ALL, Stop::as_str),
            b"class" => self.class = value.word(Class::ALL, Class::as_str),
            b"effect" => self.effect = value.word(Effect::ALL, Effect::as_str),
            b"nonce" => self.nonce = value.number(),
            b"final" => self.is_final = value.is_true(),
            _ => {}
        }
    }

    /// The report as the server gave it, with nothing checked.
    #[cfg(feature = "grpc")]
    pub(crate) fn to_report(self) -> Report {
        let effect = self.effect.unwrap_or(Effect::Unknown);
        let class = self.class.unwrap_or(Class::Unknown);
        match self.stop.or(self.is_final.then_some(Stop::Pushback)) {
            Some(stop) => {
                Report::failure(self.attempts, stop, class, effect).with_final(self.is_final)
            }
            None => Report::success(self.attempts).with_effect(effect),
        }
    }

    /// Adds what the server said to the outcome of the attempt that carried `nonce`.
    ///
    /// Only the echo of that nonce proves no effect: a service without restraint may have written
    /// something and then relayed another's refusal, headers and all.
    pub(crate) fn inform(&self, outcome: &mut Outcome, nonce: Option<u64>) {
        outcome.attempts = outcome.attempts.max(self.attempts);
        let Some(class) = outcome.class else { return };
        outcome.blame = Blame::of_report(self.attempts, self.stop);
        if let Some(settled @ (Class::Rejected | Class::Permanent)) = self.class
            && !matches!(class, Class::Rejected | Class::Permanent)
        {
            *outcome = Outcome {
                class: Some(settled),
                health: Outcome::failure(settled).health,
                ..*outcome
            };
        }
        // The status is restraint's own, made after a handler had run, so what the user knows of
        // the application's statuses does not apply to it.
        let is_our_status = matches!(
            self.stop,
            Some(Stop::Shed | Stop::Breaker | Stop::Deadline | Stop::Cancelled)
        );
        if is_our_status && self.effect > Some(Effect::None) {
            outcome.effect = Effect::Unknown;
        }
        if self.effect == Some(Effect::None) && self.nonce.is_some() && self.nonce == nonce {
            outcome.effect = Effect::None;
        }
        if let Some(stop) = self.stop.or(self.is_final.then_some(Stop::Pushback)) {
            outcome.absorb(
                &Report::failure(self.attempts, stop, class, Effect::Unknown)
                    .with_final(self.is_final),
            );
        }
    }
}

/// Writes the value of [`REPORT`] for the caller whose attempt carried `nonce`.
///
/// The server layer does this for you. It is public for proxies that refuse a request before that.
#[inline]
pub fn to_value(report: Report, nonce: Option<u64>) -> HeaderValue {
    if report == Report::success(1) {
        const { HeaderValue::from_static(FIRST_TRY) }
    } else {
        write(report, nonce)
    }
}

fn write(report: Report, nonce: Option<u64>) -> HeaderValue {
    let mut field = Writer::new();
    field.number("attempts", report.attempts().into());
    if let Some((stop, class)) = report.stop().zip(report.class()) {
        field.word("stop", stop.as_str());
        field.word("class", class.as_str());
    }
    field.word("effect", report.effect().as_str());
    if let Some(nonce) = nonce.filter(|_| report.effect() == Effect::None) {
        field.number("nonce", nonce);
    }
    if report.is_final() {
        field.flag("final");
    }
    field.finish()
}
