use restraint::loops::{
    Budget, Cost, Custody, Exit, Finding, Fingerprint, FingerprintError, Fingerprinter, GuardState,
    Hysteresis, InvalidSetting, Level, LoopError, LoopPolicy, LoopPolicyBuilder, Money, Outcome,
    Pattern, Proposal, Reason, Rule, Spent, Superseded, Threshold,
};

use super::*;

const CENT: Money = Money::from_cents(1u64);

#[test]
fn types_keep_their_traits_and_readers() {
    implement!(Budget, Rule, Level, Pattern, Money, Fingerprint => Copy + Eq + Hash);
    implement!(Pattern, Money, Fingerprint => Ord);
    implement!(Cost, Spent, Threshold => Copy + Eq);
    implement!(Cost, Spent, Money, Custody, Fingerprinter => Default);
    implement!(Cost, Spent, Money, Custody, Finding, Exit, GuardState => Eq + Stored);
    implement!(Level, Hysteresis<u8>, Reason, Rule, Fingerprint => Eq + Stored);
    implement!(Spent, Money, Finding, Exit, Rule, Fingerprint => Display);
    implement!(LoopError, InvalidSetting, Superseded, FingerprintError => Eq + Error);
    implement!(FingerprintError => serde::ser::Error);
    implement!(Money, Rule => FromStr<Err = InvalidSetting>);
    implement!(Fingerprint => FromStr<Err = FingerprintError>);
    implement!(LoopPolicy, LoopPolicyBuilder, Proposal<u8>, Outcome<u8> => Sized);

    let _: fn(&Finding) -> (Rule, &str) = |it| (it.rule(), it.explanation());
    let _: fn(&Finding) -> (u64, &[u64]) = |it| (it.step(), it.steps());
    let _: fn(&Exit) -> (&Finding, Option<Budget>, Spent) =
        |it| (it.finding(), it.budget(), it.spent());
    let _: fn(&Spent) -> (u64, Duration, u64, Money) =
        |it| (it.turns(), it.time(), it.tokens(), it.money());
    let _: fn(&GuardState) -> (Spent, Option<&Exit>, String) =
        |it| (it.spent(), it.exit(), it.history(100usize));
    let _: fn(Finding) -> LoopError = LoopError::Refused;
    let _: fn(Box<Exit>) -> LoopError = LoopError::Stopped;
    let _: fn(FingerprintError) -> LoopError = LoopError::Unreadable;
    let _: [fn(u64) -> Reason; 2] = [Reason::Evidence, Reason::SmallerItem];
}

#[test]
fn rules_keep_their_variants_and_read_their_own_names() {
    let budgets = [Budget::Turns, Budget::Time, Budget::Tokens, Budget::Money];
    assert!(Budget::ALL.starts_with(&budgets));
    let rules = [
        Rule::RepeatedState,
        Rule::RepeatedStep,
        Rule::Cycle,
        Rule::NothingNew,
        Rule::NoNewResult,
        Rule::GoalsNotShrinking,
        Rule::RankNotFalling,
        Rule::RepeatedFailure,
        Rule::Unjustified,
        Rule::TooManyInFlight,
        Rule::PollExpired,
    ];
    for rule in rules.into_iter().chain(budgets.map(Rule::Budget)) {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
}

#[test]
fn a_policy_and_a_step_take_every_setting() {
    let patterns = [
        Pattern::Timestamp,
        Pattern::Uuid,
        Pattern::Hex,
        Pattern::Duration,
        Pattern::ProcessId,
        Pattern::Number,
    ];
    let lenient = (patterns.into_iter()).fold(Fingerprinter::new(), Fingerprinter::ignore_pattern);
    let lenient: Result<_, InvalidSetting> = lenient.ignore_field("id").ignore_regex("x+");
    let lenient = lenient.unwrap();
    let print: Result<Fingerprint, FingerprintError> = lenient.fingerprint("a x");
    assert_eq!(print, lenient.fingerprint("a xx"));

    let builder = LoopPolicy::builder()
        .unlimited(Budget::ALL)
        .turns(9u64)
        .time(SECOND)
        .tokens(9u64)
        .money(CENT)
        .threshold(Rule::Cycle, const { Threshold::new(2u32, 3u32) })
        .threshold(Rule::RepeatedStep, const { Threshold::warn_only(3u32) })
        .threshold(Rule::NothingNew, Threshold::OFF)
        .refuse_after_failures(2u32)
        .stop_after_refusals(None)
        .require_reasons(true)
        .actions(lenient)
        .states(Fingerprinter::without_noise())
        .results(Fingerprinter::new());
    let _: LoopPolicy = builder.clone().build().unwrap();
    assert_eq!(builder.window(0usize).build().unwrap_err().key(), "window");

    let _: Proposal<&str, u8> = Proposal::new("test")
        .state(1)
        .label("a test")
        .estimate(const { Cost::from_tokens(1u64) })
        .poll(SECOND)
        .narration()
        .because(Reason::Hypothesis(String::new()));
    let _: [Outcome<u8>; 2] = [Outcome::success(1), Outcome::failure(1)].map(|outcome| {
        let outcome = outcome.label("one").cost(const { Cost::from_money(CENT) });
        outcome.open_goals(["a"]).rank(1u64).phase("fix")
    });
}

#[test]
fn money_is_counted_in_constants() {
    const PRICE: Money = Money::from_micros(10_000u64).per_million(2_000_000u64);
    const COST: Cost = Cost::new(7u64, PRICE.saturating_add(Money::ZERO).saturating_sub(CENT));
    assert_eq!(const { (COST.tokens(), COST.money()) }, (7u64, CENT));
}

#[test]
fn controllers_keep_their_helpers() {
    let mut custody = Custody::new();
    assert_eq!(custody.claim("new", 2u64), Ok(()));
    let lost: Superseded = custody.claim("old", 1).unwrap_err();
    assert_eq!((lost.owner(), lost.generation()), ("new", 2u64));
    assert_eq!((custody.owner(), custody.generation()), (Some("new"), 2u64));

    let band: Result<_, InvalidSetting> = Hysteresis::new(1.0, 2.0);
    let mut band = band.unwrap().confirmations(1u32).starting_at(Level::High);
    assert_eq!(band.level(), Level::High);
    // A program may match `Level` with no other arm.
    let (Level::Low | Level::High) = band.observe(0.5);
    assert_eq!(band.level(), Level::Low);
}
