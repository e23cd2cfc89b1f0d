//! What an adapter keeps in the store.

#![cfg(test)]

mod common;

use std::sync::Arc;

use windrose_core::adapter::Mirror;
use windrose_core::log::stored::{Format, Table};
use windrose_core::testing::MemoryStore;

const COLOURS: Table<String, (String, u8)> = Table::new("colour/", Format::V2, String::clone);

#[tokio::test]
async fn a_restarted_adapter_sees_what_its_predecessor_stores_late() {
    let site = common::site("", Vec::new());
    let (_gateway, port, _outbox) = common::start(Arc::new(MemoryStore::default()), site).await;
    let [red, blue] = ["red", "blue"].map(String::from);
    let old = Mirror::new(&port, &COLOURS, |(name, _)| name);
    old.put((red.clone(), 1)).await.unwrap();
    let new = Mirror::new(&port, &COLOURS, |(name, _)| name);
    new.load().await.unwrap();
    assert_eq!(new.get(&red).unwrap().1, 1);

    old.put((blue.clone(), 2)).await.unwrap();
    old.delete(&red).await.unwrap();
    new.put((blue.clone(), new.get(&blue).unwrap().1 + 1))
        .await
        .unwrap();
    for mirror in [old, new] {
        assert_eq!(mirror.keys_where(|_| true), ["blue"]);
        assert_eq!(mirror.get(&blue).unwrap().1, 3);
    }
    assert_eq!(
        port.records().list(&COLOURS.all()).await,
        Ok(vec![(blue, 3)])
    );
}
