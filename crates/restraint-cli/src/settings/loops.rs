//! The settings of a dependency's loop guard.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use restraint::policy::format;
use restraint_core::llm::Usage;
use restraint_core::loops::transcript::Tuning;
use restraint_core::loops::{Cost, LoopPolicy, Money, Pattern, Rule, Threshold};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The most that the bodies which are held to be read may take together.
pub(crate) const MAX_BODIES: usize = 256 << 20;
/// The largest body that is read, unless `body_limit` says otherwise.
pub(crate) const BODY_LIMIT: usize = 32 << 20;

/// The keys as they were written, and the detectors' policy that they make.
#[derive(Clone, Debug)]
pub(crate) struct Loops {
    pub(crate) keys: LoopKeys,
    pub(crate) policy: LoopPolicy,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LoopKeys {
    pub(crate) turns: Option<u64>,
    #[serde(with = "format::optional_duration")]
    pub(crate) time: Option<Duration>,
    pub(crate) tokens: Option<u64>,
    pub(crate) money: Option<Amount>,
    /// By model.
    prices: BTreeMap<String, Prices>,
    pub(crate) poll: Vec<String>,
    window: usize,
    thresholds: BTreeMap<String, Switched>,
    ignore_fields: Vec<String>,
    ignore_patterns: Vec<Pattern>,
    ignore_regexes: Vec<String>,
    keep_noise: bool,
    #[serde(with = "format::bytes")]
    pub(crate) body_limit: usize,
    pub(crate) max_runs: u32,
}

/// Money, written as a number or as text.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Amount(pub(crate) Money);

/// For a million tokens.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Prices {
    input: Amount,
    output: Amount,
    cache_read: Option<Amount>,
    cache_write: Option<Amount>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
struct Switched(#[serde(with = "format::switch")] Option<Counts>);

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Counts {
    warn: Option<u32>,
    stop: Option<u32>,
}

/// The key of a dependency's table that holds all this.
#[derive(Deserialize, Serialize)]
pub(crate) struct LoopsKey {
    #[serde(default, with = "format::switch")]
    pub(crate) loops: Option<LoopKeys>,
}

impl Loops {
    /// Checks the keys, or names the one that is wrong.
    pub(crate) fn new(keys: LoopKeys) -> Result<Self, (String, String)> {
        let invalid = |key: &str, why: &dyn fmt::Display| (format!("loops.{key}"), why.to_string());
        let zeros = [
            ("turns", keys.turns == Some(0)),
            ("time", keys.time == Some(Duration::ZERO)),
            ("tokens", keys.tokens == Some(0)),
            ("money", keys.money.is_some_and(|it| it.0 == Money::ZERO)),
        ];
        if let Some((key, _)) = zeros.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(invalid(
                key,
                &"must be above zero; for no limit, leave it out",
            ));
        }
        if keys.money.is_some() && keys.prices.is_empty() {
            let why = "needs what a million tokens cost, as in \
                       prices = { \"my-model\" = { input = 3, output = 15 } }";
            return Err(invalid("money", &why));
        }
        if keys.poll.iter().any(String::is_empty) {
            return Err(invalid("poll", &"empty text would make every call a poll"));
        }
        if !(1..=MAX_BODIES).contains(&keys.body_limit) {
            return Err(invalid("body_limit", &"must be from 1B to 256MiB"));
        }
        if keys.max_runs == 0 {
            return Err(invalid("max_runs", &"must be at least 1"));
        }
        let thresholds: Result<Vec<_>, _> = keys.thresholds.iter().map(threshold).collect();
        let tuning = Tuning {
            window: keys.window,
            thresholds: &thresholds.map_err(|why| invalid("thresholds", &why))?,
            fields: &keys.ignore_fields,
            patterns: &keys.ignore_patterns,
            regexes: &keys.ignore_regexes,
            keep_noise: keys.keep_noise,
        };
        let builder = tuning
            .builder()
            .map_err(|why| invalid("ignore_regexes", &why))?;
        let policy = builder.build().map_err(|why| match why.key() {
            "window" => invalid("window", &why.to_string().trim_start_matches("window: ")),
            _ => invalid("thresholds", &why),
        })?;
        Ok(Self { keys, policy })
    }

    /// The detectors as they come, and no budgets.
    pub(crate) fn with_defaults() -> Self {
        Self::new(LoopKeys::default()).expect("the defaults are valid")
    }

    /// A model that has no prices is charged the highest, so that it is no way round the budget.
    pub(crate) fn cost(&self, model: &str, usage: Usage) -> Cost {
        let prices = &self.keys.prices;
        let money = match prices.get(model) {
            Some(prices) => Some(prices.of(usage)),
            None => prices.values().map(|prices| prices.of(usage)).max(),
        };
        Cost::new(usage.total(), money.unwrap_or_default())
    }
}

fn threshold((rule, counts): (&String, &Switched)) -> Result<(Rule, Threshold), String> {
    let name = rule.trim().to_lowercase().replace('_', "-");
    let rule = name.parse::<Rule>().map_err(|why| why.to_string())?;
    let threshold = match counts.0.map(|counts| (counts.warn, counts.stop)) {
        None => Threshold::OFF,
        Some((warn, Some(stop))) => Threshold::new(warn.unwrap_or(stop), stop),
        Some((Some(warn), None)) => Threshold::warn_only(warn),
        Some((None, None)) => return Err(format!("{rule} needs `warn`, `stop` or both")),
    };
    Ok((rule, threshold))
}

impl Prices {
    fn of(&self, usage: Usage) -> Money {
        let parts = [
            (self.input, usage.input),
            (self.cache_read.unwrap_or(self.input), usage.cache_read),
            (self.cache_write.unwrap_or(self.input), usage.cache_write),
            (self.output, usage.output),
        ];
        let costs = parts.map(|(price, tokens)| price.0.per_million(tokens));
        costs.into_iter().fold(Money::ZERO, Money::saturating_add)
    }
}

impl Default for LoopKeys {
    fn default() -> Self {
        Self {
            turns: None,
            time: None,
            tokens: None,
            money: None,
            prices: BTreeMap::new(),
            poll: Vec::new(),
            window: 64,
            thresholds: BTreeMap::new(),
            ignore_fields: Vec::new(),
            ignore_patterns: Vec::new(),
            ignore_regexes: Vec::new(),
            keep_noise: false,
            body_limit: BODY_LIMIT,
            max_runs: 10_000,
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AmountVisitor)
    }
}

struct AmountVisitor;

impl Visitor<'_> for AmountVisitor {
    type Value = Amount;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an amount such as 5 or 0.25")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Amount, E> {
        let money = text.trim().parse::<Money>();
        let explain = |why: String| E::custom(why.trim_start_matches("money: "));
        money.map(Amount).map_err(|why| explain(why.to_string()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Amount, E> {
        self.visit_str(&number.to_string())
    }

    /// A float prints as the shortest decimal that reads back as it, which is what was written.
    fn visit_f64<E: Error>(self, number: f64) -> Result<Amount, E> {
        self.visit_str(&number.to_string())
    }
}
