//! `[traces]`: where spans are sent.

use std::path::Path;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use restraint::Policy;

use super::model::{Collector, Dependency, Secret, Traces};

const EXPORT_DEADLINE: Duration = Duration::from_secs(10);
/// Holds any batch of spans, so that it can be sent again.
const EXPORT_REPLAY_LIMIT: usize = 4 << 20;

impl Collector {
    pub(crate) const PATH: &str = "/v1/traces";

    /// An error has the key that is wrong.
    pub(super) fn load(traces: &Traces, folder: &Path) -> Result<Self, (&'static str, String)> {
        if !(0.0..=1.0).contains(&traces.sample) {
            return Err(("traces.sample", "must be a share from 0 to 1".into()));
        }
        // Collectors give out their address both with the path and without it.
        let mut url = traces.endpoint.clone();
        if let Some(prefix) = url.prefix.strip_suffix(Self::PATH) {
            url.prefix = prefix.to_owned();
        }
        let mut dependency = Dependency::simple("[traces]", vec![url], traces.tls.clone(), folder)
            .map_err(|why| ("traces.tls", why))?;
        dependency.policy = Policy::default()
            .deadline(EXPORT_DEADLINE)
            .repeatable(true)
            .replay_limit(EXPORT_REPLAY_LIMIT);

        let mut headers = HeaderMap::new();
        for (name, Secret(value)) in &traces.headers {
            let invalid = |part| ("traces.headers", format!("{name:?} has an invalid {part}"));
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| invalid("value"))?;
            value.set_sensitive(true);
            let name = HeaderName::try_from(name.trim()).map_err(|_| invalid("name"))?;
            headers.insert(name, value);
        }
        let mut resource = traces.resource.clone();
        (resource.entry("service.name".into())).or_insert_with(|| traces.service.clone());
        Ok(Self {
            dependency,
            headers,
            resource,
            sample: traces.sample,
        })
    }
}
