//! The HTTP API.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::{HeaderValue, StatusCode};
use restraint::policy::InvalidPolicy;
use restraint::{Context, Error, ServerLayer, Stop};
use serde::Deserialize;
use serde_json::json;

use crate::bank::{Bank, Charge};
use crate::store::{CANCELLED, OutOfStock, PAID, PENDING, Store};

#[derive(Clone)]
pub(crate) struct Shop {
    pub(crate) store: Store,
    pub(crate) bank: Bank,
}

pub(crate) fn server_layer() -> Result<ServerLayer, InvalidPolicy> {
    ServerLayer::builder()
        .deadline(Duration::from_secs(5))
        // Under load, shops take turns. Take the name from what authenticates your callers.
        .request_context(|request, context| {
            match request.headers.get("x-shop").map(HeaderValue::to_str) {
                Some(Ok(shop)) => context.with_tenant(shop),
                _ => context,
            }
        })
        .shape_refusal(|refusal, response| {
            let error = refusal.report.stop().map(Stop::as_str);
            *response.body_mut() = json!({ "error": error }).to_string().into();
        })
        .restraint_headers(false)
        .build()
}

pub(crate) fn router(shop: Shop) -> Router {
    Router::new()
        .route("/health", get(async || "ok"))
        .route("/orders/{id}", get(show).put(place))
        .with_state(shop)
}

#[derive(Deserialize)]
struct NewOrder {
    item: String,
    quantity: NonZeroU32,
}

/// The caller picks the id, so it can safely ask again. Only the first request makes a charge.
///
/// If that one ends before its charge reaches the bank, the order stays pending and keeps its stock.
/// A real shop also needs a job that settles old pending orders with the bank.
async fn place(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
    Json(order): Json<NewOrder>,
) -> Result<Response, Error> {
    let quantity = order.quantity.get().into();
    let is_new = match shop.store.reserve(id, &order.item, quantity).await {
        Err(error) if error.find::<OutOfStock>().is_some() => {
            return Ok((StatusCode::CONFLICT, "out of stock").into_response());
        }
        other => other?,
    };
    if !is_new {
        return show(State(shop), Path(id)).await;
    }
    let charge = shop.bank.charge(id).await;
    // What the bank did must be recorded even if the caller has gone, or time has run out.
    let settling = Context::reconciliation().scope(async move { shop.settle(id, charge).await });
    Ok(answer(id, tokio::spawn(settling).await.unwrap_or(PENDING)))
}

async fn show(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<Response, Error> {
    Ok(match shop.store.status(id).await?.as_deref() {
        None => StatusCode::NOT_FOUND.into_response(),
        Some(PENDING) => answer(id, shop.settle(id, Charge::InDoubt).await),
        Some(status) => answer(id, status),
    })
}

impl Shop {
    /// Records what became of an order's charge, and returns the order's status.
    async fn settle(&self, id: i64, charge: Charge) -> &'static str {
        let status = match charge {
            Charge::Made => PAID,
            Charge::NotMade => CANCELLED,
            Charge::InDoubt if self.bank.has_charged(id).await.unwrap_or(false) => PAID,
            // A charge that is not found may still be under way, so a later look decides.
            Charge::InDoubt => return PENDING,
        };
        self.store
            .settle(id, status)
            .await
            .map_or(PENDING, |()| status)
    }
}

fn answer(id: i64, status: &str) -> Response {
    let code = match status {
        PAID => StatusCode::OK,
        PENDING => StatusCode::ACCEPTED,
        _ => StatusCode::PAYMENT_REQUIRED,
    };
    (code, Json(json!({ "id": id, "status": status }))).into_response()
}
