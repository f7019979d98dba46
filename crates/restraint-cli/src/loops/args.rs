use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use restraint_core::loops::{
    InvalidSetting, LoopPolicy, Pattern, Rule, Threshold, transcript::Tuning,
};

const REFUSE_AFTER: u32 = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The exit status is 0 whatever the verdicts, 1 if a line or the file could not be read, and 2 for a \
bad option.")]
pub(crate) struct Args {
    /// A file, a folder of .json and .jsonl files, or `-` for stdin
    ///
    /// A file holds OpenAI, Anthropic or Gemini messages, a coding agent's log, or one step a line:
    /// {"run": "r1", "action": ..., "result": ...}.
    file: PathBuf,

    /// Print one JSON object for each run: its verdict, and the step and rule behind it
    #[arg(long)]
    pub(super) json: bool,

    /// The memory for unfinished runs. Past it, the run that was seen longest ago is reported
    #[arg(long, value_name = "MIB", default_value_t = 128)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) memory: u32,

    /// Set a detector's counts, as in cycle=2,3 or cycle=2 (warn only) or cycle=off
    ///
    /// The defaults are repeated-step=3,5 repeated-state=3,5 cycle=2,3 nothing-new=4,6 and
    /// no-new-result=5.
    #[arg(long, value_name = "RULE=WARN[,STOP]", value_parser = threshold, help_heading = TUNING)]
    threshold: Vec<(Rule, Threshold)>,

    /// How many steps of a run are remembered
    #[arg(long, value_name = "STEPS", default_value_t = 64, help_heading = TUNING)]
    pub(super) window: usize,

    /// Stop a run that takes more steps than this
    #[arg(long, value_name = "STEPS", help_heading = TUNING)]
    turns: Option<u64>,

    /// Refuse an action that has failed this often with no progress since [default: 3]
    #[arg(long, value_name = "FAILURES", requires = "failed_key", help_heading = TUNING)]
    refuse_after: Option<u32>,

    /// Ignore a field of actions, states and results, at any depth
    #[arg(long, value_name = "NAME", help_heading = SAMENESS)]
    ignore_field: Vec<String>,

    /// Ignore a kind of text in their strings
    #[arg(long, value_name = "KIND", help_heading = SAMENESS)]
    #[arg(value_parser = PossibleValuesParser::new(Pattern::ALL.iter().map(|it| it.as_str()))
        .try_map(|name| name.parse::<Pattern>()))]
    ignore_pattern: Vec<Pattern>,

    /// Ignore what a regular expression matches in their strings
    #[arg(long, value_name = "REGEX", help_heading = SAMENESS)]
    ignore_regex: Vec<String>,

    /// Count timestamps, durations, and process and request ids in results as differences
    #[arg(long, help_heading = SAMENESS)]
    keep_noise: bool,

    /// Treat an action whose JSON contains this text as a declared poll
    #[arg(long, value_name = "TEXT", help_heading = MEANING)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) poll: Vec<String>,

    /// Read the state in which a step was taken from this key
    #[arg(long, value_name = "KEY", help_heading = MEANING)]
    pub(super) state_key: Option<String>,

    /// A step failed if it has this key with a value other than false, null, 0 or ""
    #[arg(long, value_name = "KEY", help_heading = MEANING)]
    pub(super) failed_key: Option<String>,
}

const TUNING: &str = "Thresholds";
const SAMENESS: &str = "What counts as the same";
const MEANING: &str = "What a step means";

impl Args {
    /// `None` is stdin.
    pub(super) fn path(&self) -> Option<&Path> {
        Some(self.file.as_path()).filter(|path| path.as_os_str() != "-")
    }

    pub(super) fn policy(&self) -> Result<LoopPolicy, InvalidSetting> {
        let tuning = Tuning {
            window: self.window,
            thresholds: &self.threshold,
            fields: &self.ignore_field,
            patterns: &self.ignore_pattern,
            regexes: &self.ignore_regex,
            keep_noise: self.keep_noise,
        };
        let mut policy = tuning.builder()?;
        if let Some(turns) = self.turns {
            policy = policy.turns(turns);
        }
        if self.failed_key.is_some() {
            policy = policy.refuse_after_failures(self.refuse_after.unwrap_or(REFUSE_AFTER));
        }
        policy.build()
    }
}

fn threshold(text: &str) -> Result<(Rule, Threshold), String> {
    let (rule, counts) = text.split_once('=').ok_or("write it like cycle=2,3")?;
    let rule = rule
        .trim()
        .parse()
        .map_err(|error: InvalidSetting| error.to_string())?;
    let count = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| format!("{text:?} is not a count"))
    };
    let threshold = match counts.split_once(',') {
        Some((warn, stop)) => Threshold::new(count(warn)?, count(stop)?),
        None if counts.trim() == "off" => Threshold::OFF,
        None => Threshold::warn_only(count(counts)?),
    };
    Ok((rule, threshold))
}
