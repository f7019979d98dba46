use std::net::SocketAddr;
use std::time::Duration;

use restraint::BoxError;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(10);

/// Waits until a server that was just started accepts connections.
pub(crate) async fn until_listening(
    name: &str,
    child: &mut Child,
    address: SocketAddr,
) -> Result<(), BoxError> {
    let listening = async {
        while TcpStream::connect(address).await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        biased;
        status = child.wait() => Err(format!("{name} ended with {}", status?).into()),
        waited = timeout(PATIENCE, listening) => {
            waited.map_err(|_| format!("{name} did not listen within {PATIENCE:?}").into())
        }
    }
}

/// Runs a program to its end, and returns what it printed.
pub(crate) async fn output(command: &mut Command) -> Result<String, BoxError> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await;
    let output = output.map_err(|why| format!("can't start {program}: {why}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} ended with {}: {complaint}", output.status).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
