use std::net::SocketAddr;
use std::time::Duration;

use restraint::BoxError;
use tokio::net::TcpStream;
use tokio::process::Child;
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
