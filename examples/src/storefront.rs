//! The shop's front end, which takes HTTP from anyone, and its customers.

use anyhow::{Context, ensure};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use spanwire::Status;
use spanwire::http::ServerLayer;

use crate::proto::shop::{
    CartClient, Checkout, CheckoutServer, Customer, Payment, PaymentsClient, Receipt,
};
use crate::scenario::{Client, Servers, only, trace_id};

#[derive(Clone)]
struct Shop {
    cart: CartClient,
    payments: PaymentsClient,
}

/// The demo asks for HTTP. The soak test places its orders as calls, which have deadlines.
pub(crate) fn servers(
    cart: CartClient,
    payments: PaymentsClient,
    http: bool,
) -> anyhow::Result<Servers> {
    let shop = Shop { cart, payments };
    if !http {
        return only(CheckoutServer::new(shop));
    }
    let app = Router::new().route("/checkout/{customer}", post(checkout));
    Ok(Servers::Http(app.layer(ServerLayer::new()).with_state(shop)))
}

/// Either answer has the trace's ID, for the customer to quote to support.
async fn checkout(State(shop): State<Shop>, Path(id): Path<u32>) -> (StatusCode, Json<Value>) {
    let (status, key, text) = match shop.place_order(Customer { id: id.into() }).await {
        Ok(receipt) => (StatusCode::OK, "approval", receipt.approval),
        Err(status) => (StatusCode::BAD_GATEWAY, "error", status.to_string()),
    };
    (status, Json(json!({ key: text, "trace_id": trace_id() })))
}

impl Checkout for Shop {
    async fn place_order(&self, customer: Customer) -> Result<Receipt, Status> {
        let basket = self.cart.get(customer).await?;
        let payment = Payment { customer: customer.id, cents: basket.cents };
        let approval = self.payments.charge(payment).await?;
        self.cart.clear(customer).await?;
        Ok(Receipt { approval: approval.code, trace_id: trace_id() })
    }
}

/// Like browsers, customers know nothing of tracing.
pub(crate) fn customers(address: &str) -> anyhow::Result<Client> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let address = address.to_owned();
    Ok(Box::new(move |id| {
        let sent = browser.post(url(&address, id)).send();
        Box::pin(async {
            let response = sent.await?;
            let (status, text) = (response.status(), response.text().await?);
            ensure!(status.is_success(), "{status}: {text}");
            let receipt: Value = text.parse()?;
            Ok(receipt["trace_id"].as_str().context("the receipt has no trace ID")?.into())
        })
    }))
}

pub(crate) fn curl(address: &str) -> String {
    format!("curl -X POST {}", url(address, 42))
}

fn url(address: &str, customer: u64) -> String {
    format!("http://{address}/checkout/{customer}")
}
