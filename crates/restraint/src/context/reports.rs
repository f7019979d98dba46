use crate::{Class, Effect, Report, Stop};

/// The reports of the calls made inside one attempt or handler, folded into a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub(crate) struct InnerReports {
    attempts: u32,
    stop: Option<Stop>,
    class: Option<Class>,
    effect: Effect,
    is_final: bool,
}

impl InnerReports {
    pub(crate) const NOTHING: Self = Self {
        attempts: 0,
        stop: None,
        class: None,
        effect: Effect::None,
        is_final: false,
    };

    #[inline]
    pub(crate) fn is_nothing(self) -> bool {
        self.attempts == 0 && self.stop.is_none()
    }

    #[inline]
    pub(crate) fn has_failure(self) -> bool {
        self.stop.is_some()
    }

    #[inline]
    pub(crate) fn attempts(self) -> u32 {
        self.attempts
    }

    /// Failures hide successes, the most attempts count, and a final failure names the reason.
    #[inline(always)]
    pub(crate) fn merge(&mut self, other: Self) {
        if self.is_nothing() {
            *self = other;
        } else if self.stop.is_none() && other.stop.is_none() {
            self.attempts = self.attempts.max(other.attempts);
            self.effect = self.effect.max(other.effect);
        } else {
            *self = self.merged_with_failure(other);
        }
    }

    #[cold]
    fn merged_with_failure(self, other: Self) -> Self {
        let weight = |reports: &Self| (reports.stop.is_some(), reports.is_final, reports.attempts);
        let (lesser, greater) = if weight(&other) > weight(&self) {
            (self, other)
        } else {
            (other, self)
        };
        let counts = lesser.stop.is_some() == greater.stop.is_some();
        Self {
            attempts: if counts {
                greater.attempts.max(lesser.attempts)
            } else {
                greater.attempts
            },
            effect: greater.effect.max(lesser.effect),
            ..greater
        }
    }

    #[inline]
    pub(crate) fn report(self) -> Report {
        match self.stop.zip(self.class) {
            Some((stop, class)) => {
                Report::failure(self.attempts, stop, class, self.effect).with_final(self.is_final)
            }
            None => Report::success(self.attempts).with_effect(self.effect),
        }
    }
}

impl From<Report> for InnerReports {
    #[inline]
    fn from(report: Report) -> Self {
        Self {
            attempts: report.attempts(),
            stop: report.stop(),
            class: report.class(),
            effect: report.effect(),
            is_final: report.is_final(),
        }
    }
}
