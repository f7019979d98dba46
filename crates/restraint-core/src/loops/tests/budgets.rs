use super::*;

fn money(text: &str) -> Money {
    text.parse().unwrap()
}

#[test]
fn each_budget_must_be_set_or_declared_unlimited() {
    for &left_out in Budget::ALL {
        let others: Vec<_> = Budget::ALL
            .iter()
            .copied()
            .filter(|&b| b != left_out)
            .collect();
        let error = LoopPolicy::builder()
            .unlimited(&others)
            .build()
            .unwrap_err();
        assert_eq!(error.key(), left_out.name());
    }
}

#[test]
fn the_exit_names_the_budget_that_fired_and_what_was_spent_of_each() {
    let policies = [
        (Budget::Turns, unlimited().turns(3)),
        (Budget::Time, unlimited().time(minutes(4))),
        (Budget::Tokens, unlimited().tokens(300)),
        (Budget::Money, unlimited().money(money("0.3"))),
    ];
    for (budget, policy) in policies {
        let mut run = Run::with(policy);
        let steps = (0..5).map(|n| {
            run.now += minutes(1);
            let proposal = Proposal::new(n).estimate(Cost::new(100, money("0.1")));
            run.step(proposal, Outcome::failure(n))
        });
        assert_eq!(marks(steps), "...SS", "{budget:?}");
        assert_eq!(run.exit().budget(), Some(budget));
        let spent = run.exit().spent();
        assert_eq!((spent.turns(), spent.time()), (4, minutes(4)));
        assert_eq!((spent.tokens(), spent.money()), (400, money("0.4")));
    }
}

#[test]
fn a_cost_in_money_spends_no_tokens() {
    let mut run = Run::with(unlimited().tokens(1).money(money("0.25")));
    let steps = (0..3).map(|n| {
        let outcome = Outcome::success(n).cost(Cost::from_money(money("0.1")));
        run.step(Proposal::new(n), outcome)
    });
    assert_eq!(marks(steps), "..S");
    assert_eq!(run.exit().budget(), Some(Budget::Money));
    let spent = run.exit().spent();
    assert_eq!((spent.tokens(), spent.money()), (0, money("0.3")));
}

#[test]
fn estimates_are_held_until_they_are_settled_once() {
    let mut run = Run::with(unlimited().tokens(1000));
    let [first, second] = [1, 2].map(|n| {
        run.propose(Proposal::new(n).estimate(Cost::from_tokens(500)))
            .unwrap()
    });
    assert_eq!(run.guard.state().spent().tokens(), 1000);
    for _ in 0..2 {
        run.record(second, Outcome::success(2).cost(Cost::from_tokens(100)))
            .unwrap();
        assert_eq!(run.guard.state().spent().tokens(), 600);
    }
    assert_eq!(
        mark(&run.record(first, Outcome::success(1).cost(Cost::from_tokens(901)))),
        'S'
    );
    assert_eq!(run.exit().spent().tokens(), 1001);
}

#[test]
fn a_result_that_arrives_after_the_stop_is_still_settled() {
    let mut run = Run::with(unlimited().turns(1));
    let step = run.propose(Proposal::new(1)).unwrap();
    assert!(run.propose(Proposal::new(2)).is_err());
    assert_eq!(
        mark(&run.record(step, Outcome::success(1).cost(Cost::from_tokens(9)))),
        'S'
    );
    assert_eq!(run.exit().spent().tokens(), 9);
}

#[test]
fn refused_and_unreadable_steps_are_charged() {
    let mut run = Run::new();
    let cost = Cost::from_tokens(10);
    let mut fail = |_| run.step(Proposal::new("a").estimate(cost), Outcome::failure("no"));
    assert_eq!(marks((0..4).map(&mut fail)), "..wr");
    let error = run
        .propose(Proposal::new(Unserializable).estimate(cost))
        .unwrap_err();
    assert_eq!(error.to_string(), "no fingerprint: a lock is poisoned");
    let answer = run.step(
        Proposal::new("b"),
        Outcome::success(Unserializable).cost(cost),
    );
    assert_eq!(mark(&answer), '?');
    let spent = run.guard.state().spent();
    assert_eq!((spent.turns(), spent.tokens()), (6, 60));
}

#[test]
fn a_clock_that_steps_back_gives_no_time_back() {
    let mut run = Run::with(unlimited().time(minutes(10)));
    run.guard.check(minutes(9)).unwrap();
    run.guard.check(minutes(1)).unwrap();
    assert_eq!(run.guard.time_left(), Some(minutes(1)));
}

#[test]
fn huge_costs_saturate() {
    let mut run = Run::new();
    let most = Cost::new(u64::MAX, money("300000000000000000000000000"));
    run.now = Duration::MAX;
    for n in 0..3 {
        run.step(Proposal::new(n).estimate(most), Outcome::success(n))
            .unwrap();
    }
    run.restart();
    assert_eq!(run.guard.state().spent().tokens(), u64::MAX);
}

#[test]
fn steps_in_flight_are_bounded() {
    let mut run = Run::new();
    for n in 0..MAX_IN_FLIGHT {
        run.propose(Proposal::new(n)).unwrap();
    }
    assert_eq!(mark(&run.ok("one more", "")), 'r');
    run.record(1, Outcome::success("")).unwrap();
    assert_eq!(run.ok("one more", "done"), Ok(None));
}

#[test]
fn money_is_exact() {
    assert_eq!(
        money("0.1").saturating_add(money("0.2")),
        Money::from_cents(30)
    );
    assert_eq!(money("0.0375").per_million(3).to_string(), "0.0000001125");
    assert_eq!(
        money("0.000000000001").per_million(1),
        money("0.000000000001")
    );
    assert_eq!(Money::from_micros(12_500_000).to_string(), "12.50");
    assert_eq!(money("007.1000000000000000"), money("7.1"));
    for bad in [
        "",
        ".",
        "1.",
        "-1",
        "+1",
        "1e3",
        "1,5",
        "$1",
        "0.0000000000001",
        &"9".repeat(40),
    ] {
        assert_eq!(bad.parse::<Money>().unwrap_err().key(), "money", "{bad}");
    }
}
