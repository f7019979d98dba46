//! Named token buckets, charged in the transaction that records what the token is for.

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
    Unchanged,
    /// What the bucket becomes. Its row is locked until the transaction ends.
    Changed(Bucket),
    /// It has no token to give, and time adds the next after this long.
    Empty(Duration),
}

impl Charge {
    pub(super) fn quote(&self, db: &mut dyn Connection, now: Timestamp) -> Result<Quote> {
        let name = self.bucket.as_str().into();
        let now = Moment::ZERO + now.since(Timestamp::from_millis(0));
        let full = Bucket::new(&self.policy, now).save().0;
        if self.entry == Entry::Earn {
            // Most successes find it full, and must not queue for its lock.
            let sql =
                "SELECT millionths FROM restraint_buckets WHERE name = $1 AND millionths < $2";
            if db.query(sql, &[name, full.into()])?.is_empty() {
                return Ok(Quote::Unchanged);
            }
        }
        let rows = db.query(
            "INSERT INTO restraint_buckets VALUES ($1, $2, $3) \
             ON CONFLICT (name) DO UPDATE SET millionths = restraint_buckets.millionths \
             RETURNING millionths, refilled_at",
            &[name, full.into(), to_millis(now).into()],
        )?;
        let row = rows.into_iter().next().unwrap_or(Row(Vec::new()));
        let unsigned = |column| row.int(column).map(|n| u64::try_from(n).unwrap_or(0));
        let refilled_at = Moment::ZERO + Duration::from_millis(unsigned(1)?);
        let bucket = Bucket::restore(&self.policy, (unsigned(0)?, refilled_at));
        match self.entry {
            Entry::Earn => bucket.earn(),
            Entry::Refund => bucket.refund(),
            Entry::Take(purpose) if bucket.take(purpose, now) => {}
            Entry::Take(_) => {
                let waited = now.since(bucket.save().1);
                return Ok(Quote::Empty(self.policy.refill.saturating_sub(waited)));
            }
        }
        Ok(Quote::Changed(bucket))
    }

    pub(super) fn pay(&self, db: &mut dyn Connection, bucket: &Bucket) -> Result<()> {
        let (millionths, refilled_at) = bucket.save();
        let name = self.bucket.as_str();
        db.execute(
            "UPDATE restraint_buckets SET millionths = $1, refilled_at = $2 WHERE name = $3",
            &[
                millionths.into(),
                to_millis(refilled_at).into(),
                name.into(),
            ],
        )
        .map(drop)
    }
}

fn to_millis(moment: Moment) -> u64 {
    crate::time::millis(moment.since(Moment::ZERO))
}
