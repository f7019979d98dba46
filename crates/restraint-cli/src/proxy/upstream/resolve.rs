//! From a name to the servers that it stands for.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;

use super::dial::Target;

/// The most addresses of one name that are used.
const MAX_ADDRESSES: usize = 256;

pub(super) type LookupFuture = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;
pub(super) type Lookup = Box<dyn Fn() -> LookupFuture + Send + Sync>;

pub(super) fn system(host: &str, port: u16) -> Lookup {
    let host = host.to_owned();
    Box::new(move || {
        let target = (host.clone(), port);
        Box::pin(async { Ok(tokio::net::lookup_host(target).await?.collect()) })
    })
}

/// The servers behind these addresses, in an order that does not depend on the answer's.
///
/// A name with both families, such as `localhost`, lists each server twice, and often only one
/// family can be reached. So there the IPv4 addresses count, and IPv6 is their fallback.
pub(super) fn targets(mut addresses: Vec<SocketAddr>) -> Vec<Target> {
    addresses.sort_unstable();
    addresses.dedup();
    let (ipv4, ipv6) = addresses.split_at(addresses.partition_point(SocketAddr::is_ipv4));
    let mut targets: Vec<_> = if ipv4.is_empty() || ipv6.is_empty() {
        addresses.iter().copied().map(Target::Tcp).collect()
    } else {
        let pairs = ipv4.iter().zip(ipv6.iter().cycle());
        pairs.map(|(v4, v6)| Target::DualStack(*v4, *v6)).collect()
    };
    targets.truncate(MAX_ADDRESSES);
    targets
}
