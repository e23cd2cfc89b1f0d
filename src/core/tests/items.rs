//! A channel's items against a plain list, over random publishes, retractions, purges and restarts.

#![cfg(test)]

mod common;

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use windrose_core::control;
use windrose_core::control::{ControlError, Session};
use windrose_core::ingest::{Draft, Submission};
use windrose_core::model::{Channel, Content};
use windrose_core::testing::MemoryStore;
use windrose_core::testing::caller;

const LIMIT: usize = 4;
const TABLES: &str = "news = {publish = ['ann'], owners = ['ann'], items.max = 4}";

async fn shown(session: &Session, channel: &Channel) -> Vec<(String, String)> {
    let items = control::items::list(session, channel).await.unwrap();
    let mut shown = Vec::new();
    for position in 0..items.count() {
        let event = items.get(position).await.unwrap().unwrap();
        shown.push((event.item_id().into(), event.content.text.clone()));
    }
    shown
}

#[tokio::test]
async fn what_was_replaced_retracted_or_pushed_off_never_comes_back() {
    let store = Arc::new(MemoryStore::default());
    let channel = "news".parse::<Channel>().unwrap();
    let mut random = StdRng::seed_from_u64(1);
    let mut model = Vec::<(String, String)>::new();
    for run in 0..40 {
        let (gateway, port, _outbox) =
            common::start(store.clone(), common::site(TABLES, Vec::new())).await;
        let session = gateway.control().session(caller(&gateway, "chat:ann@here"));
        assert_eq!(
            shown(&session, &channel).await,
            model,
            "after restart {run}"
        );
        for step in 0..20 {
            let id = random.random_range(0..7).to_string();
            let text = format!("{run}.{step}");
            let stood = model.extract_if(.., |(held, _)| *held == id).count() > 0;
            match random.random_range(0..30) {
                0 => {
                    control::items::purge(&session, channel.clone())
                        .await
                        .unwrap();
                    model.clear();
                }
                1..8 => {
                    let retracted =
                        control::items::retract(&session, channel.clone(), vec![id], None).await;
                    assert!(matches!(
                        (stood, retracted),
                        (true, Ok(())) | (false, Err(ControlError::NotFound(_)))
                    ));
                }
                _ => {
                    let content = Content {
                        key: Some(id.clone()),
                        text: text.clone(),
                        ..Content::default()
                    };
                    let drafts = vec![Draft {
                        content,
                        ..Draft::default()
                    }];
                    port.publish(session.caller(), &channel, Submission::of(drafts))
                        .await
                        .unwrap();
                    model.push((id, text));
                    model.drain(..model.len().saturating_sub(LIMIT));
                }
            }
            // Not each time, so that it has several changes to catch up with.
            if random.random_bool(0.3) {
                assert_eq!(shown(&session, &channel).await, model, "at {run}.{step}");
            }
        }
        gateway.stop().await;
    }
}
