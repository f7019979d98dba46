//! One active health check. It passes no breaker or limit, and is not counted as a call.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http::{Request, Version};
use http_body_util::{BodyExt, Limited};
use restraint::BoxError;
use restraint::http::RequestBody;

use super::pool::Pool;
use crate::settings::HealthCheck;

/// What is read of the response, so that its connection can be kept.
const MAX_BODY_SIZE: usize = 64 << 10;
const GRPC_PATH: &str = "/grpc.health.v1.Health/Check";
/// An empty message, which asks about the whole server.
const GRPC_QUESTION: &[u8] = &[0, 0, 0, 0, 0];
/// A message of two bytes, whose field 1 is `SERVING`.
const GRPC_SERVING: &[u8] = &[0, 0, 0, 0, 2, 0x08, 1];

pub(super) async fn check(pool: &Arc<Pool>, settings: &HealthCheck) -> Result<(), BoxError> {
    let checking = async {
        match ask(pool, settings).await {
            // A kept connection may close just as it is used. gunicorn's do, at the default interval.
            Err(error) if error.is::<hyper::Error>() => ask(pool, settings).await,
            result => result,
        }
    };
    let checked = tokio::time::timeout(settings.timeout, checking).await;
    checked.map_err(|_| format!("no answer within {:?}", settings.timeout))?
}

async fn ask(pool: &Arc<Pool>, settings: &HealthCheck) -> Result<(), BoxError> {
    let mut request = if settings.grpc {
        Request::post(GRPC_PATH)
            .version(Version::HTTP_2)
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(Bytes::from_static(GRPC_QUESTION).into())?
    } else {
        Request::get(&settings.path).body(RequestBody::default())?
    };
    let agent = "restraint-health-check".try_into()?;
    request.headers_mut().insert(USER_AGENT, agent);
    (pool.dialer.destination).set_host_and_prefix(&mut request)?;

    let (head, body) = pool.send(request, None).await?.into_parts();
    let body = Limited::new(body, MAX_BODY_SIZE).collect().await;
    if !head.status.is_success() && !head.status.is_redirection() {
        return Err(format!("it answered {}", head.status).into());
    }
    if settings.grpc && body?.to_bytes() != GRPC_SERVING {
        return Err("it did not answer SERVING".into());
    }
    Ok(())
}
