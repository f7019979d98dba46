use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use restraint::BoxError;

/// A body of unknown length.
pub fn chunks(chunks: impl IntoIterator<Item: Into<Bytes>, IntoIter: Send + 'static>) -> Body {
    Body::from_stream(stream::iter(chunks).map(|chunk| Ok::<Bytes, Infallible>(chunk.into())))
}

/// A body of `count` bytes, each after a `gap`. It keeps `held` until it is dropped.
pub fn drip(count: usize, gap: Duration, held: impl Send + 'static) -> Body {
    Body::from_stream(stream::iter(0..count).then(move |_| {
        let _held = &held;
        async move {
            tokio::time::sleep(gap).await;
            Ok::<_, Infallible>("x")
        }
    }))
}

/// Reads a body to its end.
pub async fn read(body: impl http_body::Body<Error: Into<BoxError>>) -> Result<Bytes, BoxError> {
    Ok(body.collect().await.map_err(Into::into)?.to_bytes())
}
