//! CI runs these tests a second time, compiled with the fast path switched off.

use futures_util::FutureExt;
use tracing::subscriber::NoSubscriber;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_success_allocates_only_when_the_fast_path_is_off() {
    // Otherwise the subscriber of a test on another thread could have this call traced.
    let _untraced = tracing::subscriber::set_default(NoSubscriber::default());
    let stock = Dependency::builder("stock").build().unwrap();
    let call = || {
        let result = stock.run(|_| ready(Ok::<_, Fault>(()))).now_or_never();
        result.unwrap().unwrap();
    };
    call();
    let allocations = allocation_counter::measure(call).count_total;
    let is_off = option_env!("RESTRAINT_TEST_NO_FAST_PATH").is_some();
    assert_eq!(allocations > 0, is_off);
}
