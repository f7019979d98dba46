use std::process::Stdio;

use redis::{AsyncConnectionConfig, RedisResult, Value};
use restraint::{CallExt, Class, Dependency, Effect};
use restraint_tests::{closed_port, ms, secs};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::cutter::{Cut, once_at, relay};

/// A server that lasts as long as the child is kept, and its address.
async fn start() -> (Child, String) {
    let address = closed_port().0.replace("http://", "");
    let port = address.rsplit(':').next().unwrap();
    let child = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", port, "--save", ""])
        .current_dir(std::env::temp_dir())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("redis-server is installed");
    let listening = async {
        while TcpStream::connect(&address).await.is_err() {
            tokio::time::sleep(ms(10)).await;
        }
    };
    tokio::time::timeout(secs(30), listening).await.unwrap();
    (child, address)
}

/// One command by itself, or several as a pipeline.
async fn send(address: &str, commands: &[&str]) -> RedisResult<Value> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let client = redis::Client::open(format!("redis://{address}"))?;
    let connecting = client.get_multiplexed_async_connection_with_config(&patient);
    let (mut connection, mut pipeline) = (connecting.await?, redis::pipe());
    for command in commands {
        let mut words = redis::Cmd::new();
        words.arg(command.split(' ').collect::<Vec<_>>());
        if commands.len() == 1 {
            return words.query_async(&mut connection).await;
        }
        pipeline.add_command(words);
    }
    pipeline.query_async(&mut connection).await
}

fn cache() -> Dependency {
    let builder = Dependency::builder("cache").classify_any_error(restraint::redis::classify);
    builder.build().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_command_whose_reply_is_lost_is_repeated_only_if_it_is_repeatable() {
    let (_server, address) = start().await;
    let cache = cache();
    let cutting = relay(&address, once_at("INCR", Cut::After)).await;
    let write = cache.run(|_| send(&cutting, &["INCR n"])).await;
    assert_eq!(write.unwrap_err().report().class(), Some(Class::Ambiguous));

    let cutting = relay(&address, once_at("GET", Cut::After)).await;
    let read = cache.run(|_| send(&cutting, &["GET n"])).repeatable();
    let (value, report) = read.reported().await;
    assert_eq!(
        (value.unwrap(), report.attempts()),
        (Value::BulkString("1".into()), 2)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_command_that_is_turned_away_is_retried_but_not_a_pipeline_that_holds_one() {
    let (_server, address) = start().await;
    let cache = cache();
    let outcome = async |commands: &[&str]| {
        let failed = cache.run(|_| send(&address, commands)).await;
        let report = failed.unwrap_err().report();
        (report.class().unwrap(), report.effect(), report.attempts())
    };
    send(&address, &["SET word a"]).await.unwrap();
    assert_eq!(
        outcome(&["INCR word"]).await,
        (Class::Rejected, Effect::Unknown, 1)
    );

    // A replica whose master is gone answers MASTERDOWN.
    let (master, _closed) = closed_port();
    let follow = format!(
        "REPLICAOF {}",
        master.replace("http://", "").replace(':', " ")
    );
    let pipeline = ["CONFIG SET replica-serve-stale-data no", &follow, "GET n"];
    assert_eq!(
        outcome(&pipeline).await,
        (Class::Ambiguous, Effect::Unknown, 1)
    );
    assert_eq!(
        outcome(&["GET n"]).await,
        (Class::Transient, Effect::None, 3)
    );
}
