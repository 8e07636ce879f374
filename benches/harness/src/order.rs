//! A nested message of 125 short strings, as `bench.proto` has it.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::payload::words;

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Order {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub address: Option<Address>,
    #[prost(message, repeated, tag = "3")]
    pub items: Vec<Item>,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Address {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub lines: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Item {
    #[prost(string, tag = "1")]
    pub sku: String,
    #[prost(string, tag = "2")]
    pub title: String,
    #[prost(string, repeated, tag = "3")]
    pub tags: Vec<String>,
    #[prost(int64, tag = "4")]
    pub cents: i64,
}

impl Order {
    pub fn sample() -> Order {
        let mut words = words(0);
        let mut text = |count| words.by_ref().take(count).collect::<Vec<_>>().join(" ");
        let address = Some(Address { name: text(2), lines: [4, 2, 1].map(&mut text).into() });
        let item = |n: i64| Item {
            sku: text(2),
            title: text(7),
            tags: [1, 1, 2, 1].map(&mut text).into(),
            cents: 199 + 450 * n,
        };
        let items = (0..20).map(item).collect();
        Order { id: text(4), address, items }
    }

    /// The sample, as a subject's own generated type.
    pub fn sample_as<M: Message + Default>() -> M {
        M::decode(&*Order::sample().encode_to_vec()).expect("bench.proto has these fields")
    }
}
