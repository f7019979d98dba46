//! What the proxy reads and writes in a message's head. Nothing here touches a socket.

pub(crate) mod correlation;
pub(crate) mod fields;
pub(crate) mod headers;
pub(crate) mod invitation;
pub(crate) mod location;
pub(crate) mod refusal;
