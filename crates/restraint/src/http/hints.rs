//! What a failed response's headers advise about retrying. A malformed hint is no hint.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::DATE;
use http::{HeaderMap, HeaderName};
use sfv::visitor::{
    BareItemVisitor, EntryVisitor, Ignored, InnerListVisitor, ItemVisitor, ListVisitor,
    ParameterVisitor,
};
use sfv::{BareItemFromInput, KeyRef, Parser};

use super::fields::{digits, joined};
use crate::policy::Hint;

const SECONDS_A_YEAR: u64 = 31_556_952;
/// A reset time above this is a date, and one below it a delay. Vendors send both.
const EPOCH_2001: u64 = 1_000_000_000;

pub(crate) struct Hints<'a> {
    pub(crate) headers: &'a HeaderMap,
    pub(crate) distrust: &'a [Hint],
}

impl Hints<'_> {
    /// The lines of a hint that is believed.
    pub(crate) fn lines(&self, hint: Hint) -> impl Iterator<Item = &str> {
        let lines = self.headers.get_all(hint.as_str()).into_iter();
        lines
            .filter(move |_| !self.distrust.contains(&hint))
            .filter_map(|line| Some(line.to_str().ok()?.trim()))
    }

    /// The wait that the server asked for. Of repeated lines the longest counts.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let longest = |hint, parse: &dyn Fn(&str) -> Option<Duration>| {
            self.lines(hint).filter_map(parse).max()
        };
        longest(Hint::RetryAfterMs, &fractional_millis)
            .or_else(|| {
                longest(Hint::AmzRetryAfter, &|text| {
                    digits(text.as_bytes()).map(Duration::from_millis)
                })
            })
            .or_else(|| {
                longest(Hint::RetryAfter, &|text| {
                    retry_after(text, self.server_time())
                })
            })
    }

    /// The wait until a quota that the server says is used up is renewed.
    pub(crate) fn quota_renewal(&self) -> Option<Duration> {
        self.rate_limit_field().or_else(|| {
            if self.headers.get("x-ratelimit-remaining")? != "0" {
                return None;
            }
            let reset = digits(self.lines(Hint::RateLimitReset).next()?.as_bytes())?;
            let now = if reset > EPOCH_2001 {
                since_epoch(self.server_time())
            } else {
                Duration::ZERO
            };
            Some(Duration::from_secs(reset).saturating_sub(now))
        })
    }

    /// The server's own word on whether to retry.
    pub(crate) fn should_retry(&self) -> Option<bool> {
        let lines = self
            .lines(Hint::ShouldRetry)
            .chain(self.lines(Hint::StripeShouldRetry));
        lines
            .filter_map(|line| line.to_ascii_lowercase().parse().ok())
            .min()
    }

    fn rate_limit_field(&self) -> Option<Duration> {
        self.lines(Hint::RateLimit).next()?;
        let value = joined(
            self.headers,
            &HeaderName::from_static(Hint::RateLimit.as_str()),
        )?;
        Parser::new(&value)
            .parse_list_with_visitor(Quotas::default())
            .ok()?
            .map(Duration::from_secs)
    }

    /// A date is measured against the server's clock where it gives one, since ours may differ.
    fn server_time(&self) -> SystemTime {
        let date = self
            .headers
            .get(DATE)
            .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        date.unwrap_or_else(SystemTime::now)
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn fractional_millis(text: &str) -> Option<Duration> {
    let is_decimal = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    let millis: f64 = text.parse().ok().filter(|_| is_decimal)?;
    Some(Duration::try_from_secs_f64(millis / 1000.0).unwrap_or(Duration::MAX))
}

fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if let Some(seconds) = digits(text.as_bytes()) {
        return Some(Duration::from_secs(seconds));
    }
    let date =
        httpdate::parse_http_date(with_full_year(text, now).as_deref().unwrap_or(text)).ok()?;
    Some(date.duration_since(now).unwrap_or_default())
}

/// Rewrites an RFC 850 date in the usual form. Its two-digit year is the nearest that is no more
/// than 50 years ahead, whereas `httpdate` has a fixed pivot.
fn with_full_year(text: &str, now: SystemTime) -> Option<String> {
    let (weekday, rest) = text.split_once(", ")?;
    let (date, time) = rest.split_once(' ')?;
    let (day_and_month, year) = date.rsplit_once('-').filter(|(_, year)| year.len() == 2)?;
    let latest = 1970 + since_epoch(now).as_secs() / SECONDS_A_YEAR + 50;
    let year = latest - (latest - digits(year.as_bytes())?) % 100;
    Some(format!(
        "{}, {} {year} {time}",
        weekday.get(..3)?,
        day_and_month.replace('-', " ")
    ))
}

/// Finds the longest `t` among the `RateLimit` policies whose `r` is 0.
#[derive(Default)]
struct Quotas {
    longest: Option<u64>,
    remaining: Option<i64>,
    reset: Option<i64>,
}

impl<'de> ListVisitor<'de> for Quotas {
    type Out = Option<u64>;

    fn entry(&mut self) -> impl EntryVisitor<'de> {
        self
    }

    fn finish(self) -> Option<u64> {
        self.longest
    }
}

impl<'de> EntryVisitor<'de> for &mut Quotas {
    fn item(self) -> impl ItemVisitor<'de> {
        move |_: BareItemFromInput<'de>| self
    }

    fn inner_list(self) -> impl InnerListVisitor<'de> {
        Ignored
    }
}

impl<'de> ParameterVisitor<'de> for &mut Quotas {
    type Out = ();

    fn parameter(&mut self, key: &'de KeyRef) -> impl BareItemVisitor<'de> {
        move |value: BareItemFromInput<'de>| match key.as_str() {
            "r" => self.remaining = value.as_integer().map(i64::from),
            "t" => self.reset = value.as_integer().map(i64::from),
            _ => {}
        }
    }

    fn finish(self) {
        if let (Some(0), Some(reset)) = (self.remaining.take(), self.reset.take()) {
            self.longest = self.longest.max(reset.try_into().ok());
        }
    }
}
