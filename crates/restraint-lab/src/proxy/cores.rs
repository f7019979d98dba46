//! Which cores the proxy and the load run on. `taskset` does the pinning.

use std::ffi::OsStr;

use restraint::BoxError;
use tokio::process::Command;

use crate::child::output;

/// Each is a list as `taskset` takes it.
#[derive(Clone)]
pub(super) struct Cores {
    proxy: String,
    load: String,
}

impl Cores {
    /// Both may use every core that this process may.
    pub(super) fn shared() -> Result<Self, BoxError> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mut lines = status.lines();
        let allowed = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let allowed = allowed.ok_or("can't tell which cores there are")?.trim();
        Ok(Self {
            proxy: allowed.to_owned(),
            load: allowed.to_owned(),
        })
    }

    /// The first core for the load, and the last for the proxy.
    pub(super) fn apart(&self) -> Result<Self, BoxError> {
        let mut cores = self.proxy.split([',', '-']).map(str::to_owned);
        let (load, proxy) = (cores.next().zip(cores.next_back())).ok_or("it takes two cores")?;
        Ok(Self { proxy, load })
    }

    /// Moves this thread to the load's cores. The programs that it starts then run there too.
    pub(super) async fn move_load(&self) -> Result<(), BoxError> {
        let process = std::process::id().to_string();
        output(Command::new("taskset").args(["-pc", &self.load, &process])).await?;
        Ok(())
    }

    /// A command that runs on the proxy's cores.
    pub(super) fn proxy_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command.args(["-c", &self.proxy]).arg(program);
        command
    }
}
