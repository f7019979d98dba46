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
const EPOCH_2001: Duration = Duration::from_secs(1_000_000_000);
/// Where OpenAI and Anthropic say what is left of each of their limits, and when it is full again.
const MODEL_LIMITS: [(&str, &str); 6] = [
    (
        "x-ratelimit-remaining-requests",
        "x-ratelimit-reset-requests",
    ),
    ("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
    (
        "anthropic-ratelimit-requests-remaining",
        "anthropic-ratelimit-requests-reset",
    ),
    (
        "anthropic-ratelimit-tokens-remaining",
        "anthropic-ratelimit-tokens-reset",
    ),
    (
        "anthropic-ratelimit-input-tokens-remaining",
        "anthropic-ratelimit-input-tokens-reset",
    ),
    (
        "anthropic-ratelimit-output-tokens-remaining",
        "anthropic-ratelimit-output-tokens-reset",
    ),
];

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
        longest(Hint::RetryAfterMs, &|text| Some(seconds(text)? / 1000))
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
        let resets = || {
            let general = ("x-ratelimit-remaining", Hint::RateLimitReset.as_str());
            let limits = MODEL_LIMITS.into_iter().chain([general]);
            let waits = limits.filter_map(|(remaining, reset)| {
                let text = |name| Some(self.headers.get(name)?.to_str().ok()?.trim());
                seconds(text(remaining)?).filter(Duration::is_zero)?;
                until_reset(text(reset)?, self.server_time())
            });
            waits
                .max()
                .filter(|_| !self.distrust.contains(&Hint::RateLimitReset))
        };
        self.rate_limit_field().or_else(resets)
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

/// A number of seconds, whole or not.
fn seconds(text: &str) -> Option<Duration> {
    if let Some(whole) = digits(text.as_bytes()) {
        return Some(Duration::from_secs(whole));
    }
    let is_decimal = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds: f64 = text.parse().ok().filter(|_| is_decimal)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// A reset is a delay, such as `12` or `6m0s`, or a date: in RFC 3339, or since 1970 in seconds,
/// milliseconds or a smaller unit.
fn until_reset(text: &str, now: SystemTime) -> Option<Duration> {
    let date = match seconds(text) {
        Some(delay) if delay <= EPOCH_2001 => return Some(delay),
        Some(mut date) => {
            while date > EPOCH_2001 * 1000 {
                date /= 1000;
            }
            date
        }
        None => match humantime::parse_rfc3339(text) {
            Ok(date) => since_epoch(date),
            Err(_) => return humantime::parse_duration(text).ok(),
        },
    };
    Some(date.saturating_sub(since_epoch(now)))
}

fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if let Some(wait) = seconds(text) {
        return Some(wait);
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
