//! A gRPC service config (gRFC A6) as one dependency for each entry, all sharing one state.

mod json;

use std::collections::HashMap;
use std::time::Duration;

use json::Field;
pub use json::InvalidServiceConfig;

use super::status::Codes;
use crate::policy::{Backoff, BudgetPolicy, Hedge};
use crate::{Dependency, Policy};

/// A6 reads any greater `maxAttempts` as this.
const MAX_ATTEMPTS: u32 = 5;

#[derive(Clone, Debug)]
pub(super) struct Method {
    pub(super) dependency: Dependency,
    /// The only codes that are retried, if the entry has a policy.
    pub(super) retryable: Option<Codes>,
}

/// The entries by name: `/service/method`, `/service`, or the empty string for all the rest.
#[derive(Clone, Debug, Default)]
pub(super) struct MethodConfigs(HashMap<String, Method>);

impl MethodConfigs {
    /// The most exact entry applies, alone.
    pub(super) fn find(&self, path: &str) -> Option<&Method> {
        let service = path.rsplit_once('/').map_or("", |(service, _)| service);
        [path, service, ""]
            .into_iter()
            .find_map(|name| self.0.get(name))
    }
}

pub(super) fn load(
    json: &str,
    dependency: &Dependency,
) -> Result<MethodConfigs, InvalidServiceConfig> {
    let document = json::parse(json)?;
    let root = Field::root(&document);
    let mut policy = dependency.live_policy();
    if let Some(throttling) = root.optional("retryThrottling")? {
        policy.budget = Some(budget(&throttling, policy.budget.unwrap_or_default())?);
    }
    let base = with_policy(dependency, policy, &root)?;

    let mut methods = HashMap::new();
    for entry in root.list("methodConfig")? {
        let method = method(&entry, &base)?;
        for name in entry.list("name")? {
            if methods.insert(path(&name)?, method.clone()).is_some() {
                return Err(name.invalid("repeats an earlier name"));
            }
        }
    }
    methods.entry(String::new()).or_insert(Method {
        dependency: base,
        retryable: None,
    });
    Ok(MethodConfigs(methods))
}

fn with_policy(
    dependency: &Dependency,
    policy: Policy,
    from: &Field<'_>,
) -> Result<Dependency, InvalidServiceConfig> {
    let built = dependency.to_builder().policy(policy).build();
    built.map_err(|error| from.invalid(format!("can't be applied: {error}")))
}

fn path(name: &Field<'_>) -> Result<String, InvalidServiceConfig> {
    let part = |key| name.optional(key)?.map_or(Ok(""), |part| part.text());
    match (part("service")?, part("method")?) {
        ("", "") => Ok(String::new()),
        ("", _) => Err(name.invalid("has a method but no service")),
        (service, "") => Ok(format!("/{service}")),
        (service, method) => Ok(format!("/{service}/{method}")),
    }
}

fn method(entry: &Field<'_>, base: &Dependency) -> Result<Method, InvalidServiceConfig> {
    let mut policy = base.policy().clone();
    if let Some(timeout) = entry.optional("timeout")? {
        let timeout = Some(timeout.duration()?).filter(|timeout| !timeout.is_zero());
        policy.deadline = [policy.deadline, timeout].into_iter().flatten().min();
    }
    let retryable = match (
        entry.optional("retryPolicy")?,
        entry.optional("hedgingPolicy")?,
    ) {
        (Some(_), Some(_)) => {
            return Err(entry.invalid("has both a `retryPolicy` and a `hedgingPolicy`"));
        }
        (Some(retries), None) => Some(retry(&retries, &mut policy)?),
        (None, Some(hedging)) => Some(hedge(&hedging, &mut policy)?),
        (None, None) => None,
    };
    policy.repeatable |= retryable.is_some();
    Ok(Method {
        dependency: with_policy(base, policy, entry)?,
        retryable,
    })
}

fn retry(retries: &Field<'_>, policy: &mut Policy) -> Result<Codes, InvalidServiceConfig> {
    policy.attempts = attempts(retries)?;
    policy.hedge = None;
    // A6 draws each delay from 0.8 to 1.2 times its backoff: the top third of a higher ceiling.
    let ceiling = |key| Ok(retries.required(key)?.positive_duration()? * 6 / 5);
    policy.backoff = Backoff::default()
        .base(ceiling("initialBackoff")?)
        .cap(ceiling("maxBackoff")?)
        .jitter(1.0 / 3.0)
        .multiplier(retries.required("backoffMultiplier")?.positive_number()?);
    let listed = retries.required("retryableStatusCodes")?;
    let codes = listed.codes()?;
    if codes == Codes::default() {
        return Err(listed.invalid("must list at least one code"));
    }
    Ok(codes)
}

fn hedge(hedging: &Field<'_>, policy: &mut Policy) -> Result<Codes, InvalidServiceConfig> {
    policy.attempts = attempts(hedging)?;
    let delay = hedging
        .optional("hedgingDelay")?
        .map(|delay| delay.duration())
        .transpose()?;
    policy.hedge = Some(Hedge::After(delay.unwrap_or_default()));
    // A failure that is not fatal starts the next copy at once.
    policy.backoff = Backoff::default().base(Duration::ZERO);
    hedging
        .optional("nonFatalStatusCodes")?
        .map_or(Ok(Codes::default()), |codes| codes.codes())
}

fn attempts(policy: &Field<'_>) -> Result<u32, InvalidServiceConfig> {
    let field = policy.required("maxAttempts")?;
    let attempts = field
        .number()
        .filter(|attempts| *attempts >= 2.0 && attempts.fract() == 0.0);
    attempts
        .map(|attempts| MAX_ATTEMPTS.min(attempts as u32))
        .ok_or_else(|| field.invalid("must be a whole number of at least 2"))
}

/// A6 retries only while more than half of its tokens remain, so the rest are never spent.
fn budget(
    throttling: &Field<'_>,
    budget: BudgetPolicy,
) -> Result<BudgetPolicy, InvalidServiceConfig> {
    let field = throttling.required("maxTokens")?;
    let tokens = field
        .number()
        .filter(|tokens| *tokens > 0.0 && *tokens <= 1000.0);
    let tokens =
        tokens.ok_or_else(|| field.invalid("must be a number above 0 and at most 1000"))?;
    let ratio = throttling
        .required("tokenRatio")?
        .positive_number()?
        .min(tokens);
    // Only three decimals count. Rounding comes first, or 1.001 would lose its last.
    let thousandths = ((ratio * 1e6).round() / 1e3).floor();
    Ok(budget
        .burst(((tokens / 2.0).ceil() as u32).saturating_sub(1))
        .ratio(thousandths / 1e3))
}
