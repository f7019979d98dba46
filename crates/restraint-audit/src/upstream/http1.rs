//! As much of HTTP/1.1 as the upstream needs.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::exchange::{BODY, Exchange, field};
use super::{Stream, send};
use crate::fault::Act;
use crate::ledger::Ledger;

/// Serves requests until a fault ends the connection, and returns how.
pub(super) async fn serve(stream: &mut Stream, ledger: &Ledger) -> io::Result<Act> {
    loop {
        line(stream).await?;
        let fields = fields(stream).await?;
        let exchange = Exchange::begin(&fields, ledger)?;
        if !exchange.fate.eager {
            skip_body(stream, &fields).await?;
        }
        let head = exchange.handle(ledger);
        let lines = head
            .fields
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"));
        let head = format!(
            "HTTP/1.1 {} \r\n{}\r\n",
            head.status,
            lines.collect::<String>()
        );
        send(
            stream,
            &exchange.cut(head.as_bytes(), BODY.split_at(2).into()),
        )
        .await?;
        match exchange.act() {
            Some(act) if !exchange.is_refused() => return Ok(act),
            _ if exchange.fate.eager => skip_body(stream, &fields).await?,
            _ => {}
        }
    }
}

async fn line(stream: &mut Stream) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let whole = line.strip_suffix("\r\n").map(str::to_owned);
    whole.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// Reads up to and including an empty line.
async fn fields(stream: &mut Stream) -> io::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    while let Some((name, value)) = line(stream).await?.split_once(':') {
        fields.push((name.to_owned(), value.to_owned()));
    }
    Ok(fields)
}

async fn skip_body(stream: &mut Stream, head: &[(String, String)]) -> io::Result<()> {
    if field(head, "transfer-encoding").is_empty() {
        let length = field(head, "content-length").parse().unwrap_or(0);
        return stream.read_exact(&mut vec![0; length]).await.map(drop);
    }
    loop {
        match usize::from_str_radix(&line(stream).await?, 16).map_err(io::Error::other)? {
            0 => return fields(stream).await.map(drop),
            length => stream.read_exact(&mut vec![0; length + 2]).await?,
        };
    }
}
