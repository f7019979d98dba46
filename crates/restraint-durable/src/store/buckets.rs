//! Named token buckets, charged in the transaction that records what the token is for.

use std::collections::{HashMap, hash_map};
use std::time::Duration;

use restraint_core::Moment;
use restraint_core::budget::{Bucket, Purpose};
use restraint_core::policy::BudgetPolicy;

use super::sql::{Connection, Result, Row};
use crate::Timestamp;

#[derive(Clone, Debug)]
pub(crate) struct Charge {
    pub(crate) bucket: String,
    pub(crate) policy: BudgetPolicy,
    pub(crate) entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Take(Purpose),
    Earn,
    Refund,
}

pub(super) enum Quote {
    Levels(Levels),
    /// A bucket has no token to give, and time adds the next after this long.
    Empty(Duration),
}

/// What some buckets become. Their rows are locked until the transaction ends.
pub(super) struct Levels(HashMap<String, Bucket>);

/// Enters the charges in order, so that a token that is refunded can be taken again.
pub(super) fn quote(db: &mut dyn Connection, charges: &[Charge], now: Timestamp) -> Result<Quote> {
    let now = Moment::ZERO + now.since(Timestamp::from_millis(0));
    let mut levels = HashMap::new();
    for charge in charges {
        let bucket = match levels.entry(charge.bucket.clone()) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(_) if charge.changes_nothing(db, now)? => continue,
            hash_map::Entry::Vacant(place) => place.insert(charge.lock(db, now)?),
        };
        match charge.entry {
            Entry::Earn => bucket.earn(),
            Entry::Refund => bucket.refund(),
            Entry::Take(purpose) if bucket.take(purpose, now) => {}
            Entry::Take(_) => {
                let waited = now.since(bucket.save().1);
                return Ok(Quote::Empty(charge.policy.refill.saturating_sub(waited)));
            }
        }
    }
    Ok(Quote::Levels(Levels(levels)))
}

impl Charge {
    fn full(&self, now: Moment) -> u64 {
        Bucket::new(&self.policy, now).save().0
    }

    /// Most successes find the bucket full, and must not queue for its lock.
    fn changes_nothing(&self, db: &mut dyn Connection, now: Moment) -> Result<bool> {
        let sql = "SELECT millionths FROM restraint_buckets WHERE name = $1 AND millionths < $2";
        let params = [self.bucket.as_str().into(), self.full(now).into()];
        Ok(self.entry == Entry::Earn && db.query(sql, &params)?.is_empty())
    }

    fn lock(&self, db: &mut dyn Connection, now: Moment) -> Result<Bucket> {
        let name = self.bucket.as_str();
        let rows = db.query(
            "INSERT INTO restraint_buckets VALUES ($1, $2, $3) \
             ON CONFLICT (name) DO UPDATE SET millionths = restraint_buckets.millionths \
             RETURNING millionths, refilled_at",
            &[name.into(), self.full(now).into(), to_millis(now).into()],
        )?;
        let row = rows.into_iter().next().unwrap_or(Row(Vec::new()));
        let unsigned = |column| row.int(column).map(|n| u64::try_from(n).unwrap_or(0));
        let refilled_at = Moment::ZERO + Duration::from_millis(unsigned(1)?);
        Ok(Bucket::restore(&self.policy, (unsigned(0)?, refilled_at)))
    }
}

impl Levels {
    pub(super) fn save(&self, db: &mut dyn Connection) -> Result<()> {
        let sql = "UPDATE restraint_buckets SET millionths = $1, refilled_at = $2 WHERE name = $3";
        for (name, bucket) in &self.0 {
            let (millionths, refilled_at) = bucket.save();
            let refilled_at = to_millis(refilled_at).into();
            db.execute(sql, &[millionths.into(), refilled_at, name.as_str().into()])?;
        }
        Ok(())
    }
}

fn to_millis(moment: Moment) -> u64 {
    crate::time::millis(moment.since(Moment::ZERO))
}
