//! A step file, as `restraint loops` reads it. Each verdict must be one line, and valid JSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| loops::replay(file));

#[allow(dead_code, reason = "the command uses more of it")]
#[path = "../../crates/restraint-cli/src/terminal.rs"]
mod terminal;

#[allow(dead_code, reason = "the command uses more of these modules")]
#[path = "../../crates/restraint-cli/src/loops"]
mod loops {
    mod args;
    mod lines;
    mod run;
    mod runs;
    mod step;

    use std::sync::LazyLock;

    use clap::Parser;
    use restraint_core::loops::LoopPolicy;

    use self::{args::Args, lines::Lines, run::Run, runs::Runs, step::Step};

    const COMMAND: &str = "loops - --state-key state --failed-key failed --poll wait --window 16";

    static SETTINGS: LazyLock<(Args, LoopPolicy)> = LazyLock::new(|| {
        let args = Command::parse_from(COMMAND.split(' ')).args;
        let policy = args.policy().expect("the options are valid");
        (args, policy)
    });

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    pub(crate) fn replay(file: &[u8]) {
        let (args, policy) = &*SETTINGS;
        let (mut lines, mut runs) = (Lines::new(file), Runs::new(args, policy));
        while let Some((number, line)) = lines.next() {
            let _ = line.and_then(|line| {
                runs.replay(&Step::parse(&step::quote_non_finite(line), args)?, number)
            });
        }
        for run in runs.close_all() {
            let (mut json, mut text) = (Vec::new(), Vec::new());
            run.write_json(&mut json).expect("a Vec takes anything");
            run.write_text(&mut text).expect("a Vec takes anything");
            serde_json::from_slice::<serde::de::IgnoredAny>(&json).expect("it is JSON");
            let text = String::from_utf8(text).expect("it is text");
            assert!(!text.trim_end().contains(char::is_control), "{text:?}");
        }
    }
}
