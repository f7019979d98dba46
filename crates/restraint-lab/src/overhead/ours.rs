use restraint::policy::{BudgetPolicy, TenantPolicy};
use restraint::{
    AdmissionLayer, BoxError, BreakerLayer, BreakerMode, BudgetLayer, Context, DeadlineLayer,
    Dependency, RetryLayer,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceBuilder;

use super::case::{Case, Mode, drive};
use super::{ATTEMPT_TIMEOUT, DEADLINE};

pub(super) fn stacks(mode: Mode) -> Result<[Case; 3], BoxError> {
    let timed = Dependency::builder("bench")
        .deadline(DEADLINE)
        .attempt_timeout(ATTEMPT_TIMEOUT);
    let layers = ServiceBuilder::new()
        .layer(DeadlineLayer::builder().build()?)
        .layer(RetryLayer::builder().build()?)
        .layer(BudgetLayer::builder().build()?)
        .layer(AdmissionLayer::builder().build()?)
        .layer(BreakerLayer::builder().build()?);
    Ok([
        Case::of(
            "restraint",
            mode,
            Dependency::builder("bench").build()?.service(mode),
        ),
        Case::of("restraint+timeouts", mode, timed.build()?.service(mode)),
        Case::of("restraint-layers", mode, layers.service(mode)),
    ])
}

/// Calls that all succeed, or that all fail, in a context.
fn within(
    stack: &str,
    mode: Mode,
    dependency: &Dependency,
    context: Context,
    succeed: bool,
) -> Case {
    let service = dependency.service(mode);
    Case::new(stack, mode, move |count| {
        let calls = context.clone().scope(drive(service.clone(), count));
        async move {
            if succeed {
                calls.await
            } else {
                count - calls.await
            }
        }
    })
}

pub(super) fn features(mode: Mode) -> Result<Vec<Case>, BoxError> {
    let new = || Dependency::builder("bench");
    let tenants = new()
        .budget(BudgetPolicy::default().tenant(TenantPolicy::default()))
        .build()?;
    let cancellable = Context::new().with_cancellation(CancellationToken::new());

    // A dependency finds its recorder when its first call ends.
    let (measured, recorder) = (
        new().build()?,
        metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder(),
    );
    let first_call =
        || futures_util::FutureExt::now_or_never(drive(measured.service(Mode::Ready), 1));
    metrics::with_local_recorder(&recorder, first_call);

    let mut cases = vec![
        within("restraint", mode, &new().build()?, Context::new(), true),
        within("restraint+metrics", mode, &measured, Context::new(), true),
        within(
            "restraint+tenant",
            mode,
            &tenants,
            Context::new().with_tenant("acme"),
            true,
        ),
        within(
            "restraint+cancellation",
            mode,
            &new().build()?,
            cancellable,
            true,
        ),
    ];
    if mode == Mode::Ready {
        let open = new().build()?;
        open.set_breaker_mode(BreakerMode::ForcedOpen);
        let full = |queue| -> Result<Dependency, BoxError> {
            let builder = new().limit(1).queue(queue);
            let full = builder.deadline(std::time::Duration::MAX).build()?;
            for _ in 0..=queue {
                let mut occupant =
                    Box::pin(full.run(|_| std::future::pending::<Result<(), BoxError>>()));
                futures_util::FutureExt::now_or_never(&mut occupant);
                std::mem::forget(occupant);
            }
            Ok(full)
        };
        cases.extend([
            within("refused: open breaker", mode, &open, Context::new(), false),
            within("refused: shed", mode, &full(0)?, Context::new(), false),
            within(
                "refused: full queue",
                mode,
                &full(16)?,
                Context::new(),
                false,
            ),
            within(
                "refused: expired",
                mode,
                &new().build()?,
                Context::new().with_timeout(std::time::Duration::ZERO),
                false,
            ),
        ]);
    }
    Ok(cases)
}
