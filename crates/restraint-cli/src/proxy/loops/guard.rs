//! Whether one request to a model may go on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue, Response};
use restraint::policy::Mode;
use restraint_core::llm::{Api, Usage};
use restraint_core::loops::transcript::{Conversation, Judgement};
use restraint_core::loops::{Budget, Rule};

use super::accounts::{Account, Accounts};
use super::bill::{Bill, Payer};
use super::intake::Intake;
use super::record::{Counts, Record, Unjudged};
use super::stop::{self, Stop};
use super::vault::Vault;
use crate::settings::{self, General, Loops};
use crate::terminal::plain;

/// The request header that names a run. It is for the proxy, and is not sent on.
const RUN: &str = "restraint-run";
const MAX_RUN_NAME: usize = 256;
/// Judging a larger body would keep a worker from other requests for a millisecond or more.
const MAX_JUDGED_IN_PLACE: usize = 256 << 10;

/// The guard of one dependency.
pub(crate) struct LoopGuard {
    dependency: String,
    settings: Arc<Loops>,
    accounts: Arc<Accounts>,
    vault: Option<Arc<Vault>>,
    record: Arc<Record>,
}

/// What goes with a request that may go on.
#[derive(Default)]
pub(crate) struct Pass {
    pub(crate) warning: Option<HeaderValue>,
    /// Present if the request belongs to a run.
    pub(crate) bill: Option<Bill>,
}

/// What a request's body says.
#[derive(Default)]
struct Reading {
    judgement: Judgement,
    unjudged: Option<Unjudged>,
    model: Option<String>,
    /// An estimate, made only for a request that belongs to a run.
    input_tokens: u64,
}

impl LoopGuard {
    /// The dependency's guard, if it has one. It keeps the runs and the counts of `old`.
    pub(crate) fn new(
        dependency: &settings::Dependency,
        general: &General,
        old: Option<&Self>,
    ) -> Option<Arc<Self>> {
        let settings = Arc::new(dependency.loops.clone()?);
        let vault = general.runs.as_ref().map(|place| {
            let kept = old.and_then(|old| old.vault.clone());
            kept.filter(|kept| kept.place == *place)
                .unwrap_or_else(|| open_vault(place))
        });
        Some(Arc::new(Self {
            dependency: dependency.name.clone(),
            settings,
            accounts: old.map(|old| Arc::clone(&old.accounts)).unwrap_or_default(),
            vault,
            record: old.map_or_else(|| Arc::new(Record::new()), |old| Arc::clone(&old.record)),
        }))
    }

    pub(crate) fn counts(&self) -> Counts {
        self.record.counts()
    }

    /// Takes the name of the run out of any request to the dependency.
    pub(crate) fn take_run(headers: &mut HeaderMap) -> Option<String> {
        let name = headers.remove(RUN)?;
        let name = String::from_utf8_lossy(name.as_bytes());
        Some(name.trim().to_owned()).filter(|name| !name.is_empty())
    }

    pub(crate) fn body_limit(&self) -> usize {
        self.settings.keys.body_limit
    }

    /// Lets a request to generate go on, or else gives the response that stops it. A route that only
    /// observes gets a warning in place of a stop.
    pub(crate) async fn judge(
        &self,
        api: Api,
        mode: Mode,
        mut run: Option<String>,
        path: &str,
        headers: &mut HeaderMap,
        body: Intake,
    ) -> Result<Pass, Box<Response<Bytes>>> {
        if run.take_if(|name| name.len() > MAX_RUN_NAME).is_some() && mode != Mode::Observe {
            let why = format!("The Restraint-Run header is longer than {MAX_RUN_NAME} bytes.");
            return Err(Box::new(stop::error(api, "invalid_run", &why)));
        }
        let Reading {
            judgement,
            unjudged,
            model,
            input_tokens,
        } = self.examine(body, run.is_some()).await;
        self.record.count(|counts| match unjudged {
            Some(why) => *counts.unjudged.entry(why.as_str()).or_default() += 1,
            None => counts.judged += 1,
        });

        let (mut bill, mut account, mut overspent) = (None, None, None);
        if let Some(name) = &run {
            let payer = self.payer(name);
            let run = Arc::clone(&payer.run);
            let model = Api::model_in(path).map(str::to_owned).or(model);
            let settings = Arc::clone(&self.settings);
            let (opened, before) =
                Bill::open(payer, settings, model.unwrap_or_default(), input_tokens).await;
            (bill, account) = (Some(opened), before);
            overspent = account.and_then(|account| self.overspent(&account));
            run.is_overspent.store(overspent.is_some(), Relaxed);
        }
        let turns = judgement.turns;
        let out_of_turns = self.settings.keys.turns.filter(|&limit| turns >= limit);
        let overspent =
            overspent.or(out_of_turns.map(|limit| (Budget::Turns, format!("{limit} turns"))));
        let (rule, step, explanation) = match (judgement.stop, overspent) {
            (Some(found), _) => (
                found.rule(),
                Some(found.step()),
                found.explanation().to_owned(),
            ),
            (None, Some((budget, limit))) => (
                Rule::Budget(budget),
                None,
                format!("The budget of {limit} is used up."),
            ),
            (None, None) => {
                let warning = judgement.warning.map(|it| (it.rule(), Some(it.step())));
                return Ok(self.pass(mode, headers, warning, bill));
            }
        };
        if mode == Mode::Observe {
            return Ok(self.pass(mode, headers, Some((rule, step)), bill));
        }
        let stop = Stop {
            run,
            rule,
            step,
            explanation,
            turns,
            account,
        };
        if self.record.add_stop(&stop) {
            let (dependency, run) = (&self.dependency, stop.run.as_ref().map(plain));
            tracing::warn!(dependency, run, %rule, step, turns, "the loop guard stopped a run");
        }
        Err(Box::new(stop.to_response(api)))
    }

    fn pass(
        &self,
        mode: Mode,
        headers: &mut HeaderMap,
        warning: Option<(Rule, Option<u64>)>,
        mut bill: Option<Bill>,
    ) -> Pass {
        if let Some((rule, _)) = warning {
            let rule = rule.to_string();
            self.record
                .count(|counts| *counts.warnings.entry(rule).or_default() += 1);
        }
        if let Some(bill) = &mut bill {
            bill.mark_sent();
            // The reply's usage has to be read, but a route that observes changes no request.
            if mode != Mode::Observe {
                headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            }
        }
        Pass {
            warning: warning.map(|(rule, step)| stop::verdict("warn", rule, step)),
            bill,
        }
    }

    async fn examine(&self, Intake(body): Intake, estimates: bool) -> Reading {
        let body = match body {
            Ok(body) => body,
            Err(why) => return Reading::unjudged(why),
        };
        if body.len() <= MAX_JUDGED_IN_PLACE {
            return Reading::of(&body, &self.settings, estimates);
        }
        let settings = Arc::clone(&self.settings);
        let reading = tokio::task::spawn_blocking(move || Reading::of(&body, &settings, estimates));
        reading
            .await
            .unwrap_or_else(|_| Reading::unjudged(Unjudged::Unreadable))
    }

    fn payer(&self, name: &str) -> Payer {
        let max_runs = self.settings.keys.max_runs as usize;
        let (run, forgotten) = self.accounts.run(&self.dependency, name, max_runs);
        self.record
            .count(|counts| counts.forgotten_runs += forgotten as u64);
        Payer {
            run,
            vault: self.vault.clone(),
            record: Arc::clone(&self.record),
        }
    }

    /// A budget with nothing left, and its limit in words. Any further call would go over it.
    fn overspent(&self, account: &Account) -> Option<(Budget, String)> {
        let keys = &self.settings.keys;
        if let Some(limit) = keys.time.filter(|&limit| account.age() >= limit) {
            return Some((Budget::Time, humantime::format_duration(limit).to_string()));
        }
        if let Some(limit) = keys.tokens.filter(|&limit| account.tokens >= limit) {
            return Some((Budget::Tokens, format!("{limit} tokens")));
        }
        let limit = keys.money.filter(|limit| account.money >= limit.0)?;
        Some((Budget::Money, format!("{} in money", limit.0)))
    }
}

/// Begins to open it now, so that a wrong place is told of before any run needs it.
fn open_vault(place: &str) -> Arc<Vault> {
    let vault = Arc::new(Vault::new(place.to_owned()));
    let opening = Arc::clone(&vault);
    tokio::spawn(async move {
        if let Err(error) = opening.open().await {
            tracing::error!(%error, "can't open the store in `runs`, so a restart would refund runs' budgets");
        }
    });
    vault
}

impl Reading {
    fn unjudged(why: Unjudged) -> Self {
        Self {
            unjudged: Some(why),
            ..Self::default()
        }
    }

    fn of(body: &[u8], settings: &Loops, estimates: bool) -> Self {
        let mut reading = match Conversation::parse(body) {
            None => Self::unjudged(Unjudged::Unreadable),
            Some(conversation) => Self {
                judgement: conversation.judge(&settings.policy, &settings.keys.poll),
                unjudged: conversation.is_partial().then_some(Unjudged::Partial),
                model: conversation.model().map(str::to_owned),
                input_tokens: 0,
            },
        };
        if estimates {
            reading.input_tokens = Usage::estimate(body);
        }
        reading
    }
}
