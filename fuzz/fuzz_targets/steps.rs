//! A file of steps or messages, as `restraint loops` reads it. Each verdict must be one line, and
//! valid JSON.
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
    mod record;
    mod recording;
    mod records;
    mod run;
    mod runs;
    mod step;

    use std::io;
    use std::sync::LazyLock;

    use clap::Parser;
    use restraint_core::loops::LoopPolicy;

    use self::{args::Args, recording::Listener, run::Run};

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

    struct Check;

    impl Listener for Check {
        fn verdict(&mut self, run: &Run) -> io::Result<()> {
            let (mut json, mut text) = (Vec::new(), Vec::new());
            run.write_json(&mut json)?;
            run.write_text(&mut text)?;
            serde_json::from_slice::<serde::de::IgnoredAny>(&json).expect("it is JSON");
            let text = String::from_utf8(text).expect("it is text");
            assert!(!text.trim_end().contains(char::is_control), "{text:?}");
            Ok(())
        }

        fn bad_line(&mut self, _: &str, number: u64, _: &str) {
            assert!(number > 0, "lines count from 1");
        }
    }

    pub(crate) fn replay(file: &[u8]) {
        let (args, policy) = &*SETTINGS;
        recording::replay(file, "file", args, policy, &mut Check).expect("a Vec takes anything");
    }
}
