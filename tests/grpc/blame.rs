//! An open circuit refuses the methods that failed, and never the health check.

use restraint::policy::BreakerPolicy;
use tonic::Request;

use crate::rpc::*;

const CHECK: &str = "/grpc.health.v1.Health/Check";

#[tokio::test(start_paused = true)]
async fn a_broken_method_is_refused_alone() {
    // A run of failures that the user set a limit for is about every method.
    for (run, others_sent) in [(None, 1), (Some(20), 0)] {
        let down = Echo::down();
        let breaker = BreakerPolicy::default().consecutive_failures(run);
        let stock = stock().attempts(1).breaker(breaker).build().unwrap();
        let stub = Stub::new(stock.grpc(down.clone()));
        let send = async |method| {
            let before = down.calls();
            drop(stub.unary(method, Request::new(String::new())).await);
            down.calls() - before
        };
        for _ in 0..20 {
            assert_eq!(send(GET).await, 1);
        }
        assert_eq!(
            [send(GET).await, send(PUT).await, send(CHECK).await],
            [0, others_sent, 1]
        );
    }
}
