//! As much of HTTP/2 as the upstream needs. Its answers are too small to fill a window.

use std::collections::HashMap;
use std::io;

use tokio::io::AsyncReadExt;

use super::exchange::{BODY, Exchange};
use super::{Stream, send};
use crate::fault::{Act, Code, Fault, Point};
use crate::ledger::Ledger;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

const PREFACE_LENGTH: usize = 24;
const LARGEST_STREAM: u32 = (1 << 31) - 1;

/// Serves streams until a fault ends the connection, and returns how.
pub(super) async fn serve(stream: &mut Stream, ledger: &Ledger) -> io::Result<Act> {
    // Windows of 1 GiB, for each stream and for the connection, never need updates.
    let window = (1u32 << 30).to_be_bytes();
    let settings = frame(SETTINGS, 0, 0, &[&[0, 4][..], &window].concat());
    send(
        stream,
        &[settings, frame(WINDOW_UPDATE, 0, 0, &window)].concat(),
    )
    .await?;
    stream.read_exact(&mut [0; PREFACE_LENGTH]).await?;

    let mut decoder = loona_hpack::Decoder::new();
    let mut awaiting_body = HashMap::new();
    let (mut last_opened, mut last_handled) = (0, 0);
    loop {
        let [length @ .., kind] = stream.read_u32().await?.to_be_bytes();
        let (flags, id) = (stream.read_u8().await?, stream.read_u32().await?);
        let mut payload =
            vec![0; u32::from_be_bytes([0, length[0], length[1], length[2]]) as usize];
        stream.read_exact(&mut payload).await?;
        match kind {
            SETTINGS if flags & ACK == 0 => send(stream, &frame(SETTINGS, ACK, 0, &[])).await?,
            PING if flags & ACK == 0 => send(stream, &frame(PING, ACK, 0, &payload)).await?,
            RST_STREAM => drop(awaiting_body.remove(&id)),
            // None of the clients pads, sets priorities or needs a second frame for its headers.
            HEADERS => {
                let fields = decoder.decode(&payload).map_err(io::Error::other)?;
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                let fields: Vec<_> = fields.iter().map(|it| (text(&it.0), text(&it.1))).collect();
                if id > last_opened {
                    last_opened = id;
                    awaiting_body.insert(id, Exchange::begin(&fields, ledger)?);
                }
            }
            _ => {}
        }

        let is_whole = matches!(kind, HEADERS | DATA) && flags & END_STREAM != 0;
        let is_due = awaiting_body
            .get(&id)
            .is_some_and(|it| is_whole || it.fate.eager);
        let Some(exchange) = is_due.then(|| awaiting_body.remove(&id)).flatten() else {
            continue;
        };
        let fault = exchange.fate.fault;
        if !matches!(fault, Some(Fault(Point::Unapplied, Act::GoAway(_)))) {
            last_handled = last_handled.max(id);
        }
        let mut bytes = answer(&exchange, id, ledger);
        bytes.extend(match exchange.act() {
            Some(Act::GoAway(code)) => go_away(last_handled, code),
            Some(Act::Drain) => go_away(LARGEST_STREAM, Code::NoError),
            Some(Act::ResetStream(code)) => frame(RST_STREAM, 0, id, &(code as u32).to_be_bytes()),
            _ => Vec::new(),
        });
        send(stream, &bytes).await?;
        // Other streams go on past one that stalls, unless it stalls inside a frame.
        if let Some(
            Fault(_, act @ (Act::Close | Act::Reset | Act::GoAway(_))) | Fault(Point::MidHead, act),
        ) = fault
        {
            return Ok(act);
        }
    }
}

fn answer(exchange: &Exchange, id: u32, ledger: &Ledger) -> Vec<u8> {
    let head = exchange.handle(ledger);
    let mut block = literal(":status", head.status);
    block.extend(
        head.fields
            .iter()
            .flat_map(|(name, value)| literal(name, value)),
    );
    if exchange.grpc && exchange.is_refused() {
        return frame(HEADERS, END_HEADERS | END_STREAM, id, &block);
    }
    let (first, second) = BODY.split_at(2);
    let rest = if exchange.grpc {
        let trailers = frame(
            HEADERS,
            END_HEADERS | END_STREAM,
            id,
            &literal("grpc-status", "0"),
        );
        [frame(DATA, 0, id, second), trailers].concat()
    } else {
        frame(DATA, END_STREAM, id, second)
    };
    let head = frame(HEADERS, END_HEADERS, id, &block);
    exchange.cut(&head, [&frame(DATA, 0, id, first), &rest])
}

/// A field that stays out of HPACK's table, so that a head which is never sent changes nothing.
/// Each part must be shorter than 127 bytes.
fn literal(name: &str, value: &str) -> Vec<u8> {
    let (name, value) = (name.as_bytes(), value.as_bytes());
    [&[0, name.len() as u8], name, &[value.len() as u8], value].concat()
}

fn go_away(last: u32, code: Code) -> Vec<u8> {
    frame(
        GOAWAY,
        0,
        0,
        &[last, code as u32].map(u32::to_be_bytes).concat(),
    )
}

fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}
