//! The handling of one write, whatever the protocol.

use std::io;

use crate::fault::{Act, Fault, Point};
use crate::ledger::{Fate, Ledger};

/// A response's body. To gRPC it is one empty message.
pub(super) const BODY: [u8; 5] = [0; 5];

pub(super) struct Exchange {
    write: u64,
    nonce: u64,
    pub(super) grpc: bool,
    pub(super) fate: Fate,
}

pub(super) struct Head {
    pub(super) status: &'static str,
    pub(super) fields: Vec<(&'static str, String)>,
}

impl Exchange {
    /// Notes the arrival of a request with these header fields.
    pub(super) fn begin(fields: &[(String, String)], ledger: &Ledger) -> io::Result<Self> {
        let field = |name| field(fields, name);
        let write = field("write").parse().map_err(io::Error::other)?;
        let mut call = field("restraint-call").split(',');
        let nonce = call.find_map(|item| item.trim().strip_prefix("nonce=")?.parse().ok());
        Ok(Self {
            write,
            nonce: nonce.unwrap_or_default(),
            grpc: field("content-type").starts_with("application/grpc"),
            fate: ledger.arrived(write),
        })
    }

    pub(super) fn act(&self) -> Option<Act> {
        self.fate.fault.map(|Fault(_, act)| act)
    }

    /// Applies the write unless a fault comes first, and gives the head of the answer.
    pub(super) fn handle(&self, ledger: &Ledger) -> Head {
        let fault = self.fate.fault.inspect(|&fault| ledger.met(fault));
        let applies = match fault {
            Some(Fault(Point::Unapplied, _)) => false,
            // gRPC's headers promise nothing, and a server may send them before it does the work.
            Some(Fault(Point::MidHead | Point::AfterHead, _)) if self.grpc => self.fate.eager,
            _ => true,
        };
        if applies {
            ledger.apply(self.write);
        }

        let mut fields = Vec::new();
        let (status, code) = match self.act() {
            Some(Act::Unavailable) => ("503", "14"),
            Some(Act::Throttle) => {
                fields.push(("retry-after", "0".to_owned()));
                fields.push(("x-should-retry", "true".to_owned()));
                ("429", "8")
            }
            Some(Act::Shed) => {
                let nonce = self.nonce ^ u64::from(applies);
                let report =
                    format!("attempts=0, stop=shed, class=throttled, effect=none, nonce={nonce}");
                fields.push(("restraint-report", report));
                ("503", "14")
            }
            _ => ("200", "0"),
        };
        if !self.grpc {
            fields.push(("content-length", BODY.len().to_string()));
            return Head { status, fields };
        }
        fields.push(("content-type", "application/grpc".to_owned()));
        if self.is_refused() {
            fields.push(("grpc-status", code.to_owned()));
        }
        Head {
            status: "200",
            fields,
        }
    }

    /// Whether the answer is a whole one with a failing status.
    pub(super) fn is_refused(&self) -> bool {
        matches!(
            self.act(),
            Some(Act::Unavailable | Act::Throttle | Act::Shed)
        )
    }

    /// As much of a response as goes out before the fault.
    pub(super) fn cut(&self, head: &[u8], body: [&[u8]; 2]) -> Vec<u8> {
        match self.fate.fault.filter(|_| !self.is_refused()) {
            Some(Fault(Point::Connected | Point::Unapplied | Point::Applied, _)) => Vec::new(),
            Some(Fault(Point::MidHead, _)) => head[..head.len() / 2].to_vec(),
            Some(Fault(Point::AfterHead, _)) => head.to_vec(),
            Some(Fault(Point::MidBody, _)) => [head, body[0]].concat(),
            Some(Fault(Point::Answered, _)) | None => [head, body[0], body[1]].concat(),
        }
    }
}

/// The value of a field, which is empty if there is none.
pub(super) fn field<'a>(fields: &'a [(String, String)], name: &str) -> &'a str {
    let found = fields
        .iter()
        .find(|field| field.0.eq_ignore_ascii_case(name));
    found.map_or("", |field| field.1.trim())
}
