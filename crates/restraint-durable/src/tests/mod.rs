//! One suite for both databases, on tokio's paused clock.

/// Runs each of these functions against SQLite and against PostgreSQL.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(super::Site::sqlite()).await;
            }
        )+}

        #[cfg(feature = "postgres")]
        mod postgres {$(
            #[tokio::test(start_paused = true)]
            #[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
            async fn $test() {
                super::$test(super::Site::postgres().await).await;
            }
        )+}
    };
}

mod budgets;
mod clocks;
mod crashes;
mod damage;
mod fencing;
mod files;
#[cfg(feature = "loops")]
mod loops;
mod notices;
mod operators;
mod polling;
#[cfg(feature = "postgres")]
mod postgres;
mod reconciling;
#[cfg(feature = "loops")]
mod released;
mod remedies;
mod restarts;
mod serving;
mod stores;
mod support;
mod waits;
