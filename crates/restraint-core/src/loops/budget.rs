use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::Money;

/// One of the separate things that a run spends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Budget {
    /// Proposals, refused ones included.
    Turns,
    /// Wall-clock time since the run began.
    Time,
    /// A model's tokens.
    Tokens,
    /// Money, in a currency of the user's choice.
    Money,
}

impl Budget {
    /// Every budget.
    pub const ALL: &'static [Self] = &[Self::Turns, Self::Time, Self::Tokens, Self::Money];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Turns => "turns",
            Self::Time => "time",
            Self::Tokens => "tokens",
            Self::Money => "money",
        }
    }
}

/// What one step costs, estimated or settled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    tokens: u64,
    money: Money,
}

impl Cost {
    /// A cost in tokens and in money.
    pub const fn new(tokens: u64, money: Money) -> Self {
        Self { tokens, money }
    }

    /// A cost in tokens alone.
    pub const fn from_tokens(tokens: u64) -> Self {
        Self::new(tokens, Money::ZERO)
    }

    /// A cost in money alone.
    pub const fn from_money(money: Money) -> Self {
        Self::new(0, money)
    }

    /// Its tokens.
    pub const fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Its money.
    pub const fn money(&self) -> Money {
        self.money
    }
}

/// What a run has spent of each budget. Estimates count until they are settled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    turns: u64,
    time: Duration,
    tokens: u64,
    money: Money,
}

impl Spent {
    /// Proposals made.
    pub fn turns(&self) -> u64 {
        self.turns
    }

    /// Time since the run began.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// Tokens charged.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Money charged.
    pub fn money(&self) -> Money {
        self.money
    }

    /// A clock that steps back gives no time back.
    pub(super) fn advance_to(&mut self, elapsed: Duration) {
        self.time = self.time.max(elapsed);
    }

    pub(super) fn charge_turn(&mut self, estimate: Cost) {
        self.turns = self.turns.saturating_add(1);
        self.settle(Cost::default(), estimate);
    }

    pub(super) fn settle(&mut self, estimate: Cost, actual: Cost) {
        self.tokens = self
            .tokens
            .saturating_sub(estimate.tokens)
            .saturating_add(actual.tokens);
        self.money = self
            .money
            .saturating_sub(estimate.money)
            .saturating_add(actual.money);
    }
}

impl fmt::Display for Spent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            turns,
            time,
            tokens,
            money,
        } = self;
        write!(
            f,
            "turns {turns}, time {time:.1?}, tokens {tokens}, money {money}"
        )
    }
}

/// `None` is unlimited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Limits {
    pub(super) turns: Option<u64>,
    pub(super) time: Option<Duration>,
    pub(super) tokens: Option<u64>,
    pub(super) money: Option<Money>,
}

impl Limits {
    pub(super) fn is_set(&self, budget: Budget) -> bool {
        match budget {
            Budget::Turns => self.turns.is_some(),
            Budget::Time => self.time.is_some(),
            Budget::Tokens => self.tokens.is_some(),
            Budget::Money => self.money.is_some(),
        }
    }

    /// The first budget that is overspent, with its limit in words.
    ///
    /// An amount may be spent to the last unit. Time is over once it is reached, since no step
    /// takes none.
    pub(super) fn overspent(&self, spent: &Spent) -> Option<(Budget, String)> {
        if let Some(limit) = self.turns.filter(|&limit| spent.turns > limit) {
            return Some((Budget::Turns, format!("{limit} turns")));
        }
        if let Some(limit) = self.time.filter(|&limit| spent.time >= limit) {
            return Some((Budget::Time, format!("{limit:?}")));
        }
        if let Some(limit) = self.tokens.filter(|&limit| spent.tokens > limit) {
            return Some((Budget::Tokens, format!("{limit} tokens")));
        }
        let limit = self.money.filter(|&limit| spent.money > limit)?;
        Some((Budget::Money, format!("{limit} in money")))
    }
}
