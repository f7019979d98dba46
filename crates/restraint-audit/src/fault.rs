//! What the upstream does wrong, and where in an exchange.

use rand::Rng;
use rand::seq::SliceRandom;

use crate::route::Wire;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fault(pub(crate) Point, pub(crate) Act);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Point {
    /// A connection has been accepted, and nothing read from it.
    Connected,
    /// A write has arrived, and will not be applied.
    Unapplied,
    /// It has been applied, and nothing said.
    Applied,
    MidHead,
    AfterHead,
    MidBody,
    Answered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Act {
    Close,
    Reset,
    Stall,
    /// Refuses connections for a moment.
    StopListening,
    /// Answers 503, or UNAVAILABLE.
    Unavailable,
    /// Answers 429, or RESOURCE_EXHAUSTED, and invites a retry.
    Throttle,
    /// Answers as a restraint server that sheds. After a write it has another caller's nonce,
    /// as when a service relays a refusal from below.
    Shed,
    /// GOAWAY with the true last stream, then closes.
    GoAway(Code),
    /// GOAWAY(2^31-1), and goes on serving.
    Drain,
    /// RST_STREAM. HAProxy sends `RefusedStream` for requests that it has forwarded, so this does too.
    ResetStream(Code),
}

/// HTTP/2's error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Code {
    NoError = 0,
    Internal = 2,
    RefusedStream = 7,
    Cancel = 8,
}

impl Fault {
    pub(crate) const OF_CONNECTIONS: [Self; 4] = [
        Self(Point::Connected, Act::Close),
        Self(Point::Connected, Act::Reset),
        Self(Point::Connected, Act::StopListening),
        Self(Point::Connected, Act::Stall),
    ];

    /// Every fault that a request can meet on this protocol.
    pub(crate) fn of_requests(wire: Wire) -> Vec<Self> {
        use {Act::*, Code::*, Point::*};
        let between_frames = [Unapplied, Applied, AfterHead, MidBody];
        let mut faults = Vec::new();
        let mut add = |points: &[Point], acts: &[Act]| {
            for &point in points {
                faults.extend(acts.iter().map(|&act| Self(point, act)));
            }
        };
        add(&between_frames, &[Close, Reset, Stall]);
        add(&[MidHead], &[Close, Reset, Stall]);
        add(&[Answered], &[Close, Reset]);
        add(&[Unapplied, Applied], &[Unavailable, Throttle, Shed]);
        if wire.http2 {
            add(&between_frames, &[NoError, Internal].map(GoAway));
            let codes = [NoError, Internal, RefusedStream, Cancel];
            add(&between_frames, &codes.map(ResetStream));
            add(&[Answered], &[GoAway(NoError), Drain]);
        }
        faults
    }
}

/// What the next requests meet: each fault once, among sound exchanges.
pub(crate) fn shuffled_deck(faults: Vec<Fault>, random: &mut impl Rng) -> Vec<Option<Fault>> {
    let drain = Fault(Point::Answered, Act::Drain);
    let drains = faults.contains(&drain);
    let mut deck: Vec<_> = faults.into_iter().map(Some).collect();
    deck.resize(deck.len() * 5, None);
    deck.shuffle(random);
    if drains {
        // Few requests are caught between a GOAWAY and their own HEADERS, so it takes many.
        deck.extend([None, None, Some(drain)].repeat(25));
    }
    deck
}
