//! The handlers, with a real database and a bank that fails.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::routing::post;
use futures_util::future::join_all;
use http::{Request, StatusCode};
use restraint::fault::{Fault, Faults};
use restraint::reqwest::InProcess;
use tower::{Layer, ServiceExt};

use crate::bank::{self, Bank, Charge};
use crate::routes::{self, Shop};
use crate::store::{self, Store};

type Charges = Arc<Mutex<Vec<i64>>>;

fn fake_bank(charges: &Charges) -> Router {
    let charge = async |State(charges): State<Charges>, Path(id)| charges.lock().unwrap().push(id);
    let find = async |State(charges): State<Charges>, Path(id): Path<i64>| {
        let is_known = charges.lock().unwrap().contains(&id);
        is_known.then_some(()).ok_or(StatusCode::NOT_FOUND)
    };
    Router::new()
        .route("/charges/{id}", post(charge).get(find))
        .with_state(Arc::clone(charges))
}

fn app(store: &Store, faults: &Faults, charges: &Charges) -> Router {
    let network = InProcess::new(faults.http_layer().layer(fake_bank(charges)));
    let client = bank::client(&bank::dependency().unwrap()).unwrap();
    let shop = Shop {
        store: store.clone(),
        bank: Bank::new(client.with(network).build(), "http://bank"),
    };
    routes::router(shop).layer(routes::server_layer().unwrap())
}

async fn order(app: &Router, id: i64, quantity: u32) -> u16 {
    let request = Request::put(format!("/orders/{id}"))
        .header("content-type", "application/json")
        .body(Body::from(format!(
            r#"{{"item": "tea", "quantity": {quantity}}}"#
        )));
    let response = app.clone().oneshot(request.unwrap()).await;
    response.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_redirect_is_not_taken_for_a_charge() {
    let faults = Faults::script([Fault::Status(StatusCode::FOUND); 2]);
    let network = InProcess::new(faults.http_layer().layer(fake_bank(&Charges::default())));
    let client = bank::client(&bank::dependency().unwrap()).unwrap();
    let bank = Bank::new(client.with(network).build(), "http://bank");
    assert!(matches!(bank.charge(1).await, Charge::InDoubt));
    assert!(!bank.has_charged(1).await.unwrap());
}

#[tokio::test]
#[ignore = "needs an empty PostgreSQL database"]
async fn no_order_is_charged_twice_and_the_stock_adds_up() {
    let url = std::env::var("RESTRAINT_TEST_POSTGRES").unwrap();
    let store = Store::open(&store::dependency().unwrap(), &url)
        .await
        .unwrap();
    let charges = Charges::default();
    let app_with = |script: &[Fault]| app(&store, &Faults::script(script.to_vec()), &charges);

    let declined = Fault::Status(StatusCode::PAYMENT_REQUIRED);
    for (id, script, status) in [
        (1, &[Fault::Refuse][..], 200),
        (2, &[Fault::LoseReply], 200),
        (3, &[Fault::Hang], 202),
        (4, &[declined], 402),
        (5, &[Fault::Refuse; 3], 402),
    ] {
        let app = app_with(script);
        assert_eq!(
            [order(&app, id, 1).await, order(&app, id, 1).await],
            [status; 2],
            "{script:?}"
        );
    }
    assert_eq!(*charges.lock().unwrap(), [1, 2]);

    let app = app_with(&[]);
    assert_eq!(order(&app, 6, 5000).await, 409);
    assert_eq!(
        join_all((10..18).map(|id| order(&app, id, 1))).await,
        [200; 8]
    );
    let left = sqlx::query_scalar::<_, i64>("SELECT count FROM stock").fetch_one(store.0.pool());
    // Ten are paid, and one is pending.
    assert_eq!(left.await.unwrap(), 1000 - 11);
}
