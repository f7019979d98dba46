//! What a cluster can do to one exchange.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use restraint::Purpose::Retry;
use restraint::SharedBudget;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::server::{Server, connected, drain, free_port, policy, until};

const KEY: &str = "restraint:budget:{stock}";

async fn node(arguments: &str) -> (Server, u16) {
    let bus = free_port();
    let arguments = format!("--cluster-enabled yes --cluster-port {bus} {arguments}");
    (Server::start(&arguments).await, bus)
}

fn is_ready(node: &Server) -> bool {
    node.cli("CLUSTER INFO").contains("cluster_state:ok")
}

/// While `is_armed`, it hangs up in place of passing on the reply to a credit of 3 tokens.
async fn relay(mut client: TcpStream, port: u16, is_armed: Arc<AtomicBool>) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    let (mut request, mut reply, mut is_doomed) = ([0; 8192], [0; 8192], false);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let request = &request[..read.ok().filter(|n| *n > 0)?];
                let is_credit = String::from_utf8_lossy(request).contains("\n3000000");
                is_doomed |= is_credit && is_armed.swap(false, SeqCst);
                server.write_all(request).await.ok()?;
            }
            read = server.read(&mut reply) => {
                let length = read.ok().filter(|n| *n > 0 && !is_doomed)?;
                client.write_all(&reply[..length]).await.ok()?;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn a_credit_whose_reply_is_lost_counts_once() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let front = listener.local_addr().unwrap().port();
    let announced = format!("--cluster-announce-ip 127.0.0.1 --cluster-announce-port {front}");
    let (node, _) = node(&announced).await;
    node.cli("CLUSTER ADDSLOTSRANGE 0 16383");
    until("the cluster forms", || is_ready(&node)).await;
    let (is_armed, port) = (Arc::new(AtomicBool::new(true)), node.port);
    let trap = Arc::clone(&is_armed);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, port, Arc::clone(&trap)));
        }
    });

    let budget = connected("stock", &policy(format!("redis://127.0.0.1:{front}"))).await;
    assert_eq!(drain(&budget, Retry).await, 10);
    (0..30).for_each(|_| budget.earn());
    let is_credited = || budget.tokens().is_some_and(|tokens| tokens > 0.0);
    until("the budget hears of the credit", is_credited).await;
    assert_eq!((is_armed.load(SeqCst), budget.tokens()), (false, Some(3.0)));
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn a_bucket_that_moves_to_another_node_refuses_no_retry() {
    let ((old, _), (new, bus)) = (node("").await, node("").await);
    let slot = old.cli(&format!("CLUSTER KEYSLOT {KEY}"));
    // The client knows only of nodes that have a slot.
    old.cli("CLUSTER ADDSLOTSRANGE 1 16383");
    new.cli("CLUSTER ADDSLOTS 0");
    old.cli(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", new.port));
    until("the cluster forms", || is_ready(&old) && is_ready(&new)).await;
    let budget = connected("stock", &policy(old.url())).await;

    let [from, to] = [&old, &new].map(|node| node.cli("CLUSTER MYID"));
    new.cli(&format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
    old.cli(&format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
    let moved = old.cli(&format!("MIGRATE 127.0.0.1 {} {KEY} 0 5000", new.port));
    assert_eq!(moved, "OK");
    assert!(budget.take(Retry).await, "while the slot moves");
    for node in [&new, &old] {
        node.cli(&format!("CLUSTER SETSLOT {slot} NODE {to}"));
    }
    assert!(budget.take(Retry).await, "once it has moved");
    assert_eq!(budget.tokens(), Some(8.0));
}
