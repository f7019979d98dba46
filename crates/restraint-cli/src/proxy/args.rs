//! The flags of `restraint proxy`.

use std::path::PathBuf;

use restraint::{BoxError, Policy};

use crate::settings::{self, AccessLog, Address, EventLog, Loops, Settings, UpstreamUrl};

#[derive(Clone, Debug, clap::Args)]
#[command(
    override_usage = "restraint proxy --listen <ADDR> --upstream <URL> [OPTIONS]\n       \
                      restraint proxy --config <FILE> [OPTIONS]",
    after_help = "SIGHUP reloads the file. SIGTERM and SIGINT finish the requests in flight, then exit."
)]
pub(crate) struct Args {
    /// The address to listen on, such as 127.0.0.1:8080
    #[arg(
        long,
        value_name = "ADDR",
        requires = "upstream",
        required_unless_present = "config"
    )]
    listen: Option<Address>,
    /// Where to send requests, such as http://127.0.0.1:9000. Repeat it to balance over several
    #[arg(long, value_name = "URL", requires = "listen")]
    upstream: Vec<UpstreamUrl>,
    /// Start from the settings for a kind of upstream
    #[arg(
        long,
        value_name = "NAME",
        ignore_case = true,
        conflicts_with = "config"
    )]
    profile: Option<Profile>,
    /// Stop agents that are stuck, by the conversations in their requests to a model
    #[arg(long, conflicts_with = "config")]
    loops: bool,
    /// A TOML file of listeners and dependencies
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["listen", "upstream"],
        value_hint = clap::ValueHint::FilePath
    )]
    config: Option<PathBuf>,
    /// Threads that serve requests [default: one for each core, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// The address of the admin page, health check and metrics
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
    /// Write a line for each request to standard output [default: off]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    access_log: Option<AccessLog>,
    /// The form of the events on standard error [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    event_log: Option<EventLog>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Profile {
    /// OpenAI's, Anthropic's or Gemini's API
    Llm,
}

impl Args {
    /// The file's settings or the defaults, with the flags laid over them.
    pub(super) fn settings(&self) -> Result<Settings, BoxError> {
        let mut settings = match (&self.config, self.listen.clone()) {
            (Some(file), _) => settings::load(file)?,
            (None, Some(listen)) => Settings::simple(listen, self.upstream.clone())?,
            (None, None) => return Err("pass --config, or --listen and --upstream".into()),
        };
        if let Some(Profile::Llm) = self.profile {
            settings.dependencies[0].policy = Policy::llm();
            settings.listeners[0].routes[0].policy = Policy::llm();
        }
        if self.loops {
            settings.dependencies[0].loops = Some(Loops::with_defaults());
        }
        if let Some(admin) = self.admin.clone() {
            settings.set_admin(admin)?;
        }
        let general = &mut settings.general;
        general.workers = self.workers.or(general.workers);
        general.access_log = self.access_log.unwrap_or(general.access_log);
        general.event_log = self.event_log.unwrap_or(general.event_log);
        Ok(settings)
    }
}
