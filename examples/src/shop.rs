//! The `shop` demo: a checkout over five programs, where the bank takes a second.

use std::time::Duration;

use futures_util::future::join_all;
use spanwire::{Status, trace};
use tokio::sync::Semaphore;

use crate::fault::{FAULTY_REPLICA, Fault};
use crate::proto::shop::{self, Approval, Basket, Customer, Payment, Verdict};
use crate::scenario::{Program, Scenario, Servers, only, work};
use crate::storefront;

/// A fault is found by comparison, so it comes with healthy replicas.
const REPLICAS: fn(Option<Fault>) -> usize = |fault| if fault.is_some() { 3 } else { 1 };
/// The cart's connections to its database, which all its callers share.
const CONNECTIONS: usize = 8;
const CARTS_A_REPORT: u64 = 200;

pub(crate) const SCENARIO: Scenario = Scenario {
    programs: &[
        Program::new("bank", |_| only(shop::BankServer::new(Bank))),
        Program::new("fraud", |member| {
            let is_slow =
                member.fault == Some(Fault::SlowReplica) && member.number == FAULTY_REPLICA;
            only(shop::FraudServer::new(Fraud { takes_ms: if is_slow { 1100 } else { 110 } }))
        })
        .replicas(REPLICAS),
        Program::new("cart", |_| {
            only(shop::CartServer::new(Cart { connections: Semaphore::new(CONNECTIONS) }))
        }),
        Program::new("reports", |member| {
            spanwire::spawn(report(member.connect("cart")?));
            Ok(Servers::Rpc(Vec::new()))
        })
        .replicas(|fault| usize::from(fault == Some(Fault::NoisyNeighbour))),
        Program::new("payments", |member| {
            let (fraud, bank) = (member.connect("fraud")?, member.connect("bank")?);
            let is_bad = member.fault == Some(Fault::BadVersion) && member.number == FAULTY_REPLICA;
            only(shop::PaymentsServer::new(Payments {
                fraud,
                bank,
                checks: if is_bad { 9 } else { 1 },
            }))
        })
        .replicas(REPLICAS),
        Program::new("frontend", |member| {
            let (cart, payments) = (member.connect("cart")?, member.connect("payments")?);
            storefront::servers(cart, payments, member.http)
        }),
    ],
    client: storefront::customers,
    by_hand: Some(storefront::curl),
    pause: Duration::from_millis(100),
    errand: "an order",
    moral: "The checkout is slow because of the bank, two calls away from the front end.",
};

struct Cart {
    connections: Semaphore,
}

impl shop::Cart for Cart {
    async fn get(&self, customer: Customer) -> Result<Basket, Status> {
        let _connection = self.connections.acquire().await;
        work(50).await;
        let items = 1 + (customer.id + 1) % 5;
        trace::set("items", items as i64);
        Ok(Basket { items: items as u32, cents: items * 1999 })
    }

    async fn clear(&self, _: Customer) -> Result<Basket, Status> {
        let _connection = self.connections.acquire().await;
        work(30).await;
        Ok(Basket::default())
    }
}

/// Every eight seconds, asks for many carts at once.
async fn report(cart: shop::CartClient) {
    loop {
        work(4000).await;
        join_all((0..CARTS_A_REPORT).map(|id| cart.get(Customer { id }))).await;
        work(2750).await;
    }
}

struct Payments {
    fraud: shop::FraudClient,
    bank: shop::BankClient,
    checks: usize,
}

impl shop::Payments for Payments {
    async fn charge(&self, payment: Payment) -> Result<Approval, Status> {
        for _ in 0..self.checks {
            if self.fraud.check(payment).await?.risk > 0.9 {
                return Err(Status::permission_denied("the payment looks like fraud"));
            }
        }
        self.bank.authorize(payment).await
    }
}

struct Fraud {
    takes_ms: u64,
}

impl shop::Fraud for Fraud {
    async fn check(&self, payment: Payment) -> Result<Verdict, Status> {
        work(self.takes_ms).await;
        Ok(Verdict { risk: (payment.cents as f64 / 100_000.0).min(1.0) })
    }
}

struct Bank;

impl shop::Bank for Bank {
    async fn authorize(&self, payment: Payment) -> Result<Approval, Status> {
        work(900).await;
        trace::annotate("the mainframe answered");
        work(100).await;
        Ok(Approval { code: format!("A{:06}", payment.customer) })
    }
}
