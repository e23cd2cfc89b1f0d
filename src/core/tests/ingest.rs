//! What becomes of a submission.

#![cfg(test)]

mod common;

use std::sync::Arc;

use windrose_core::adapter::Port;
use windrose_core::control;
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{
    Accepted, Dedupe, Draft, Durability, Reachability, Refusal, Submission,
};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Content, Scope};
use windrose_core::testing::{MemoryStore, caller};

const TABLES: &str =
    "'/' = {publish = ['anyone'], subscribe = ['anyone']}\nstaff.publish = ['frank']";

struct Harness {
    store: Arc<MemoryStore>,
    gateway: Gateway,
    port: Port,
}

impl Harness {
    async fn start() -> Self {
        let store = Arc::new(MemoryStore::default());
        let (gateway, port, _) =
            common::start(store.clone(), common::site(TABLES, Vec::new())).await;
        Self {
            store,
            gateway,
            port,
        }
    }

    async fn publish(
        &self,
        who: &str,
        channel: &str,
        submission: Submission,
    ) -> Result<Accepted, Refusal> {
        let caller = caller(&self.gateway, &format!("chat:{who}@here"));
        self.port
            .publish(&caller, &channel.parse().unwrap(), submission)
            .await
    }

    async fn texts(&self) -> Vec<String> {
        let session = self
            .gateway
            .control()
            .session(caller(&self.gateway, "chat:alice@here"));
        let events =
            control::history::latest(&session, &Scope::tree("/".parse().unwrap()), None, 99)
                .await
                .unwrap();
        events
            .iter()
            .map(|event| event.content.text.clone())
            .collect()
    }
}

fn draft(text: &str) -> Draft {
    Draft {
        content: Content {
            text: text.into(),
            ..Content::default()
        },
        ..Draft::default()
    }
}

fn saying(texts: &[&str], dedupe: Dedupe) -> Submission {
    Submission {
        dedupe,
        ..Submission::of(texts.iter().map(|text| draft(text)).collect())
    }
}

#[tokio::test]
async fn one_refused_draft_refuses_all() {
    let harness = Harness::start().await;
    let large = "x".repeat(2 << 20);
    for dedupe in [
        Dedupe::None,
        Dedupe::NativeIds(vec![b"1".into(), b"2".into()]),
    ] {
        assert_eq!(
            harness
                .publish("alice", "help", saying(&["small", &large], dedupe))
                .await,
            Err(Refusal::TooLarge)
        );
    }
    let denied = harness
        .publish("alice", "staff", saying(&["a"], Dedupe::None))
        .await;
    assert!(matches!(denied, Err(Refusal::Denied(_))));
    assert!(harness.texts().await.is_empty());
}

#[tokio::test]
async fn an_id_is_a_repeat_only_from_the_same_sender_on_the_same_channel() {
    let harness = Harness::start().await;
    for (who, channel, text) in [
        ("alice", "a", "1"),
        ("alice", "A", "2"),
        ("bob", "a", "3"),
        ("alice", "b", "4"),
    ] {
        harness
            .publish(
                who,
                channel,
                saying(&[text], Dedupe::NativeId(b"id".into())),
            )
            .await
            .unwrap();
    }
    assert_eq!(harness.texts().await, ["1", "3", "4"]);
}

#[tokio::test]
async fn drafts_with_their_own_ids_are_each_stored_once() {
    let harness = Harness::start().await;
    for texts in [["1", "2"], ["2", "3"]] {
        let ids = Dedupe::NativeIds(texts.map(Into::into).into());
        let accepted = harness.publish("alice", "help", saying(&texts, ids)).await;
        assert!(matches!(accepted, Ok(Accepted::Stored(receipts)) if receipts.len() == 2));
    }
    assert_eq!(harness.texts().await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_chosen_key_is_refused_for_anything_but_the_same_drafts() {
    let harness = Harness::start().await;
    let keyed = |text: &str| saying(&[text], Dedupe::IdempotencyKey(b"key".into()));
    let Ok(Accepted::Stored(first)) = harness.publish("alice", "help", keyed("a")).await else {
        panic!()
    };
    assert_eq!(
        harness.publish("alice", "help", keyed("a")).await,
        Ok(Accepted::Repeated(first))
    );
    assert_eq!(
        harness.publish("alice", "help", keyed("b")).await,
        Err(Refusal::KeyReused)
    );
    let mut tagged = keyed("a");
    tagged.drafts[0].content.tags.push("urgent".into());
    assert_eq!(
        harness.publish("alice", "help", tagged).await,
        Err(Refusal::KeyReused)
    );
}

#[tokio::test]
async fn a_sender_who_asks_is_told_that_nobody_listens() {
    let harness = Harness::start().await;
    let asking = |reachability, recipient: Option<&str>| {
        let draft = Draft {
            recipient: recipient.map(|name| name.parse().unwrap()),
            ..draft("hello")
        };
        Submission {
            reachability,
            ..Submission::of(vec![draft])
        }
    };
    let broadcast = harness
        .publish("alice", "help", asking(Reachability::Now, None))
        .await;
    assert!(matches!(broadcast, Ok(Accepted::Unheard(_))));
    for reachability in [Reachability::Now, Reachability::Eventually] {
        let personal = harness
            .publish("alice", "help", asking(reachability, Some("bob")))
            .await;
        assert_eq!(personal, Err(Refusal::Unreachable));
    }

    let bob = harness
        .gateway
        .control()
        .session(caller(&harness.gateway, "chat:bob@here"));
    let request =
        toml::from_str("channel = 'help'\naudience = 'personal'\nendpoint = 'chat:bob@here'")
            .unwrap();
    control::subscriptions::subscribe(&bob, request)
        .await
        .unwrap();
    for reachability in [Reachability::Now, Reachability::Eventually] {
        let personal = harness
            .publish("alice", "help", asking(reachability, Some("bob")))
            .await;
        assert!(matches!(personal, Ok(Accepted::Stored(_))));
    }
}

#[tokio::test]
async fn a_failure_of_the_store_is_retryable_unless_the_sender_chose_not_to_wait() {
    let harness = Harness::start().await;
    harness.store.fail_writes(Some(StoreError::Full));
    assert!(
        harness
            .publish("alice", "help", saying(&["a"], Dedupe::None))
            .await
            .unwrap_err()
            .is_retryable()
    );
    let ephemeral = Submission {
        durability: Durability::Ephemeral,
        ..saying(&["a"], Dedupe::None)
    };
    assert!(matches!(
        harness.publish("alice", "help", ephemeral).await,
        Ok(Accepted::Queued(_))
    ));
}
