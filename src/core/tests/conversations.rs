//! Replies, corrections, deletions and reactions, with the test as the adapter.

#![cfg(test)]

mod common;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use windrose_core::adapter::Port;
use windrose_core::control::messages::{self, Deleted};
use windrose_core::control::trace::{self, TraceState};
use windrose_core::control::{ControlError, Session};
use windrose_core::delivery::{Outbox, Outcome, Parcel};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{
    Draft, Inbound, InboundChange, InboundChangeKind, Reference, Refusal, Submission,
};
use windrose_core::log::store::{Store, StoreError};
use windrose_core::model::{
    Channel, Content, Cursor, Digest, EventId, IdSource, Leg, LinkSettings, MessageChange,
    MessageName, Scope, Target,
};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::{Claim, Proof};
use windrose_core::testing::{MemoryStore, caller};

const RULES: &str = "
    '/' = {publish = ['authenticated', 'link:*'], subscribe = ['authenticated']}
    'help' = {owners = ['olga']}
    'help/staff' = {subscribe = ['ann']}
    'drop' = {subscribe = []}
";

/// One link carries the channel `help`. Its remote says what the place there can do.
struct Harness {
    store: Arc<MemoryStore>,
    gateway: Gateway,
    port: Port,
    outbox: Outbox,
    leg: Arc<Leg>,
    keys: String,
}

impl Harness {
    async fn new(remote: &str) -> Self {
        Self::start(Arc::default(), format!("remote = '{remote}'")).await
    }

    async fn start(store: Arc<MemoryStore>, keys: String) -> Self {
        let table = format!("adapter = 'test'\nchannels = ['help']\n{keys}");
        let settings: LinkSettings = toml::from_str(&table).unwrap();
        let leg = settings
            .into_legs(&"far".parse().unwrap())
            .unwrap()
            .remove(0);
        let site = common::site(RULES, vec![leg.clone()]);
        let (gateway, port, outbox) = common::start(store.clone(), site).await;
        Self {
            store,
            gateway,
            port,
            outbox,
            leg,
            keys,
        }
    }

    async fn restart(self) -> Self {
        self.gateway.stop().await;
        Self::start(self.store, self.keys).await
    }

    fn session(&self, who: &str) -> Session {
        let caller = caller(&self.gateway, &format!("chat:{who}@here"));
        self.gateway.control().session(caller)
    }

    async fn publish(&self, who: &str, channel: &str, draft: Draft) -> Result<EventId, Refusal> {
        let submission = Submission::of(vec![draft]);
        let verdict = self.port.publish(
            self.session(who).caller(),
            &channel.parse().unwrap(),
            submission,
        );
        Ok(verdict.await?.first_id().unwrap())
    }

    async fn say(&self, who: &str, channel: &str, text: &str) -> EventId {
        self.publish(who, channel, draft(text, None)).await.unwrap()
    }

    async fn reply(&self, who: &str, parent: EventId, text: &str) -> Result<EventId, Refusal> {
        let reference = Reference::ReplyTo(MessageName::Id(parent));
        self.publish(who, "help", draft(text, Some(reference)))
            .await
    }

    async fn correct(&self, who: &str, id: EventId, text: &str) -> Result<EventId, Refusal> {
        let reference = Reference::Replaces(MessageName::Id(id));
        self.publish(who, "help", draft(text, Some(reference)))
            .await
    }

    async fn react(&self, who: &str, id: EventId, set: &[&str]) -> Result<(), ControlError> {
        let set = set.iter().map(|it| it.to_string()).collect();
        messages::react(&self.session(who), id, set, None).await
    }

    async fn delete(&self, who: &str, id: EventId) -> Result<Deleted, ControlError> {
        messages::delete(&self.session(who), &MessageName::Id(id)).await
    }

    async fn window(&mut self) -> Vec<Parcel> {
        self.port.set_health(&self.leg, &LegHealth::Up);
        let window = timeout(Duration::from_secs(60), self.outbox.recv()).await;
        let window = window.unwrap().unwrap();
        assert!(matches!(window.to, Target::Leg(_)));
        window.parcels
    }

    /// Opens the link, takes all that waits, and closes it again.
    async fn delivered(&mut self) -> Vec<String> {
        let end = self.say("ann", "help/end", "db1 end").await;
        let mut lines = Vec::new();
        while lines.last().is_none_or(|last| last != "db1 end") {
            for parcel in self.window().await {
                lines.push(described(&parcel));
                parcel.report(Outcome::Done);
            }
        }
        self.port.set_health(&self.leg, &LegHealth::Waiting);
        let admin = self.session("admin");
        while trace::get(&admin, end).await.unwrap().destinations[0].state != TraceState::Delivered
        {
        }
        lines.pop();
        lines
    }

    async fn stored_text(&self) -> String {
        let everything = [Scope::tree(Channel::root())].into();
        let page = self.store.read(everything, Cursor::START, usize::MAX).await;
        format!("{:?}", page.unwrap().entries)
    }
}

fn draft(text: &str, reference: Option<Reference>) -> Draft {
    let content = Content {
        text: text.into(),
        ..Content::default()
    };
    Draft {
        content,
        reference,
        ..Draft::default()
    }
}

fn described(parcel: &Parcel) -> String {
    let text = &parcel.event.content.text;
    let relations = parcel.relations.as_deref().cloned().unwrap_or_default();
    match (parcel.event.change(), relations.parent) {
        (Some(MessageChange::Correction { .. }), _) => format!("correction: {text}"),
        (Some(MessageChange::Reaction { .. }), _) => {
            format!("reactions: {}", relations.all_reactions.concat())
        }
        (Some(MessageChange::Deletion(_)), _) => "deletion".into(),
        (None, Some(parent)) if !text.starts_with('>') => {
            format!("{text} (to {})", parent.quotation)
        }
        (None, _) if text.starts_with("(deleted a message of ") => "(deleted)".into(),
        (None, _) => text.clone(),
    }
}

#[tokio::test]
async fn each_kind_of_place_gets_each_change_in_its_own_form() {
    let expected: [(&str, &[&str]); 3] = [
        (
            "chat",
            &[
                "yes (to > ann: db2)",
                "correction: db2",
                "reactions: 👍",
                "waves",
                "deletion",
            ],
        ),
        (
            "plain",
            &[
                "> ann: db2\nyes",
                "(corrected) db2",
                "* bob waves",
                "(deleted)",
            ],
        ),
        ("events", &["yes", "correction: db2", "waves"]),
    ];
    for (remote, lines) in expected {
        let mut site = Harness::new(remote).await;
        let first = site.say("ann", "help", "db1").await;
        site.say("bob", "help", "between").await;
        assert_eq!(site.delivered().await, ["db1", "between"]);
        site = site.restart().await;
        site.reply("bob", first, "yes").await.unwrap();
        site.correct("ann", first, "db2").await.unwrap();
        site.react("bob", first, &["👍"]).await.unwrap();
        let mut action = draft("waves", None);
        action.content.action = true;
        site.publish("bob", "help", action).await.unwrap();
        let mut shown = site.delivered().await;
        site.delete("ann", first).await.unwrap();
        shown.extend(site.delivered().await);
        assert_eq!(shown, lines, "{remote}");
    }
}

#[tokio::test]
async fn people_get_a_waiting_message_as_it_stands_and_programs_get_each_event() {
    let expected: [(&str, &[&str]); 2] = [
        ("plain", &["db3", "ok"]),
        (
            "events",
            &["db1", "ok", "correction: db2", "correction: db3"],
        ),
    ];
    for (remote, lines) in expected {
        let mut site = Harness::new(remote).await;
        let first = site.say("ann", "help", "db1").await;
        let secret = site.say("ann", "help", "hunter2").await;
        site.reply("bob", secret, "ok").await.unwrap();
        let second = site.correct("ann", first, "db2").await.unwrap();
        site.correct("ann", second, "db3").await.unwrap();
        site.correct("ann", secret, "hunter3").await.unwrap();
        assert!(
            site.delete("ann", secret)
                .await
                .unwrap()
                .received
                .is_empty()
        );
        site = site.restart().await;
        assert_eq!(site.delivered().await, lines, "{remote}");
        assert!(!site.stored_text().await.contains("hunter"));
    }
}

#[tokio::test]
async fn a_restart_between_a_waiting_message_and_its_change_sends_no_needless_change() {
    let mut site = Harness::new("chat").await;
    let first = site.say("ann", "help", "db1").await;
    let secret = site.say("ann", "help", "hunter2").await;
    for _ in 0..40 {
        site.say("ann", "help", "filler").await;
    }
    site.correct("ann", first, "db2").await.unwrap();
    site.delete("ann", secret).await.unwrap();
    let window = site.window().await;
    assert_eq!(described(&window[0]), "db2");
    site.port.set_health(&site.leg, &LegHealth::Waiting);
    for parcel in window {
        parcel.report(Outcome::Done);
    }
    site = site.restart().await;
    assert_eq!(site.delivered().await, ["filler"; 9]);
}

#[tokio::test]
async fn a_message_that_may_have_arrived_is_followed_by_its_correction() {
    let mut site = Harness::new("chat").await;
    let first = site.say("ann", "help", "db1").await;
    let unanswered = site.window().await;
    site.correct("ann", first, "db2").await.unwrap();
    drop(unanswered);
    assert_eq!(site.delivered().await, ["db2", "correction: db2"]);
}

#[tokio::test]
async fn a_message_that_was_under_way_at_a_restart_is_followed_by_its_changes() {
    let mut site = Harness::new("plain").await;
    let first = site.say("ann", "help", "db1").await;
    let secret = site.say("ann", "help", "hunter2").await;
    let unanswered = site.window().await;
    site = site.restart().await;
    drop(unanswered);
    site.correct("ann", first, "db2").await.unwrap();
    site.delete("ann", secret).await.unwrap();
    assert_eq!(
        site.delivered().await,
        ["db2", "(corrected) db2", "(deleted)"]
    );
}

#[tokio::test]
async fn a_change_goes_only_where_its_message_went() {
    let keys = "remote = 'chat'\nfilter.text = 'db1'".into();
    let mut site = Harness::start(Arc::default(), keys).await;
    let refused = site.say("ann", "help", "db1 too long").await;
    site.window()
        .await
        .remove(0)
        .report(Outcome::Undeliverable("no".into()));
    let sent = site.say("ann", "help", "reboot db1").await;
    let filtered = site.say("ann", "help", "reboot db7").await;
    let withheld = site.say("ann", "help/staff", "db1 pay").await;
    assert_eq!(site.delivered().await, ["reboot db1"]);
    for (id, text) in [
        (refused, "db1"),
        (sent, "reboot db2"),
        (filtered, "db1"),
        (withheld, "db1"),
    ] {
        site.correct("ann", id, text).await.unwrap();
        site.react("ann", id, &["👍"]).await.unwrap();
    }
    assert_eq!(
        site.delivered().await,
        ["correction: reboot db2", "reactions: 👍"]
    );
    for id in [refused, sent, filtered, withheld] {
        let deleted = site.delete("ann", id).await.unwrap();
        assert_eq!(deleted.received.len(), usize::from(id == sent));
    }
    assert_eq!(site.delivered().await, ["deletion"]);
}

#[tokio::test]
async fn a_reply_joins_its_parent_only_where_that_widens_nothing() {
    let mut site = Harness::new("plain").await;
    let below = site.say("ann", "help/printers", "no toner").await;
    let private = site.say("ann", "help/staff", "pay").await;
    let elsewhere = site.say("ann", "lunch", "pizza").await;
    for (parent, channel) in [
        (below, "help/printers"),
        (private, "help/staff"),
        (elsewhere, "help"),
    ] {
        let reply = site.reply("ann", parent, "yes").await.unwrap();
        let event = messages::get(&site.session("ann"), reply)
            .await
            .unwrap()
            .message
            .entry
            .event;
        assert_eq!(
            (event.channel.to_string(), event.reply_to),
            (channel.into(), Some(parent))
        );
        assert_eq!(
            event.content.thread,
            (parent != elsewhere).then(|| parent.to_string())
        );
    }
    assert_eq!(site.delivered().await, ["no toner", "yes", "yes"]);

    let personal = Draft {
        recipient: "bob".parse().ok(),
        ..draft("psst", None)
    };
    let personal = site.publish("ann", "help", personal).await.unwrap();
    for (who, recipient) in [("bob", "ann"), ("ann", "bob")] {
        let reply = site.reply(who, personal, "shh").await.unwrap();
        let event = messages::get(&site.session(who), reply)
            .await
            .unwrap()
            .message
            .entry
            .event;
        assert_eq!(event.recipient, recipient.parse().ok());
    }
    assert_eq!(
        site.reply("olga", personal, "hm").await,
        Err(Refusal::UnknownMessage)
    );
}

#[tokio::test]
async fn a_deletion_names_a_quotation_by_somebody_who_could_not_answer() {
    let site = Harness::new("plain").await;
    let private = site.say("ann", "help/staff", "it is hunter2").await;
    let reference = Reference::ReplyIfKnown(vec![MessageName::Id(private)]);
    let quoting = draft("> it is hunter2", Some(reference));
    let quoting = site.publish("bob", "help", quoting).await.unwrap();
    let ann = site.session("ann");
    let stored = messages::get(&ann, quoting)
        .await
        .unwrap()
        .message
        .entry
        .event;
    assert_eq!(
        (stored.channel.to_string(), stored.reply_to),
        ("help".into(), None)
    );
    assert_eq!(messages::get(&ann, private).await.unwrap().replies, []);
    assert_eq!(
        site.delete("ann", private).await.unwrap().quoted_by,
        [quoting]
    );
}

#[tokio::test]
async fn a_quotation_does_not_carry_a_narrow_channels_line_to_the_wide_one_beside_it() {
    let table = "adapter = 'test'\nchannels = ['help', 'help/staff']\nremote = 'chat'";
    let settings: LinkSettings = toml::from_str(table).unwrap();
    let leg = settings
        .into_legs(&"far".parse().unwrap())
        .unwrap()
        .remove(0);
    let site = common::site(RULES, vec![leg.clone()]);
    let (_gateway, port, _outbox) = common::start(Arc::new(MemoryStore::default()), site).await;
    for (path, text, is_taken) in [
        ("/", "> [staff] ann: hunter2\nnoted", false),
        ("staff", "> [staff] ann: hunter2\nnoted", true),
        ("/", "> [printers] ann: no toner\nnoted", true),
    ] {
        let inbound = Inbound {
            path: path.parse().unwrap(),
            content: draft(text, None).content,
            ..Inbound::default()
        };
        assert_eq!(
            port.take_in(&leg, inbound).await.is_ok(),
            is_taken,
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_signed_event_is_refused_where_it_would_have_to_change() {
    let site = Harness::new("events").await;
    let parent = site.say("ann", "help/printers", "no toner").await;
    let mut signed = draft("yes", Some(Reference::ReplyTo(MessageName::Id(parent))));
    signed.content.jws = Some("a.b.c".into());
    let moved = site.publish("bob", "help", signed.clone()).await;
    assert!(matches!(moved, Err(Refusal::Invalid(_))), "{moved:?}");
    let id = site
        .publish("bob", "help/printers", signed.clone())
        .await
        .unwrap();
    let stored = messages::get(&site.session("bob"), id).await.unwrap();
    assert_eq!(stored.message.entry.event.content, signed.content);
}

#[tokio::test]
async fn a_refusal_tells_only_a_reader_that_the_message_exists() {
    let site = Harness::new("events").await;
    let private = site.say("ann", "help/staff", "pay").await;
    let before = site.stored_text().await.matches("Change").count();
    let answers = async |id: EventId| {
        let reply = site.reply("bob", id, "x").await.unwrap_err().to_string();
        let correction = site.correct("bob", id, "x").await.unwrap_err().to_string();
        let reaction = site
            .react("bob", id, &["👍"])
            .await
            .unwrap_err()
            .to_string();
        let deletion = site.delete("bob", id).await.unwrap_err().to_string();
        let state = messages::get(&site.session("bob"), id)
            .await
            .unwrap_err()
            .to_string();
        [reply, correction, reaction, deletion, state]
    };
    assert_eq!(answers(private).await, answers(EventId::generate()).await);

    let public = site.say("ann", "help", "hello").await;
    assert!(matches!(
        site.correct("olga", public, "x").await,
        Err(Refusal::Denied(_))
    ));
    assert!(matches!(
        site.delete("bob", public).await,
        Err(ControlError::Denied(_))
    ));
    assert_eq!(site.stored_text().await.matches("Change").count(), before);
    site.delete("olga", public).await.unwrap();
    assert_eq!(answers(public).await, answers(EventId::generate()).await);

    // An author may take back what they sent to a channel that they cannot read.
    let dropped = site.say("bob", "drop", "hunter2").await;
    assert!(site.delete("bob", dropped).await.unwrap().erased);
    site.delete("admin", private).await.unwrap();
}

#[tokio::test]
async fn reactions_are_whole_sets_within_limits() {
    let site = Harness::new("events").await;
    let id = site.say("ann", "help", "hello").await;
    site.react("bob", id, &["👍", "🎉", "👍"]).await.unwrap();
    site.react("ann", id, &["👍"]).await.unwrap();
    site.react("olga", id, &["❤"]).await.unwrap();
    site.react("olga", id, &[]).await.unwrap();
    let many: Vec<String> = (0..17).map(|number| number.to_string()).collect();
    let many: Vec<&str> = many.iter().map(String::as_str).collect();
    for unfit in [&many[..], &[""], &["two words"], &[&"x".repeat(65)]] {
        assert!(matches!(
            site.react("bob", id, unfit).await,
            Err(ControlError::Invalid(_))
        ));
    }
    let state = messages::get(&site.session("ann"), id).await.unwrap();
    assert_eq!(
        serde_json::json!(state.message.reactions),
        serde_json::json!({"👍": ["bob", "ann"], "🎉": ["bob"]})
    );

    let mut changes = 1;
    while site.react("bob", id, &[&changes.to_string()]).await.is_ok() {
        changes += 1;
    }
    assert_eq!(changes, 50);
    site.react("ann", id, &[]).await.unwrap();
}

#[tokio::test]
async fn a_linked_place_changes_only_what_is_its_own() {
    let mut site = Harness::new("chat").await;
    let name = |id: &str| MessageName::Alias(IdSource::of(&["room"]).alias(id).unwrap());
    let claim = |address: &str, proof| Claim {
        address: address.parse().unwrap(),
        proof,
        name: None,
        handle: None,
    };
    let occupant = |nick: &str| Some(Digest::of(&[nick.as_bytes()]));
    let from = |nick: &str, text: &str, reference| Inbound {
        author: Some(claim("chat:room", Proof::None)),
        occupant: occupant(nick),
        content: draft(text, None).content,
        aliases: Vec::from_iter(IdSource::of(&["room"]).alias(text)),
        reference,
        ..Inbound::default()
    };
    let change = |kind, id: &str, author| InboundChange {
        target: name(id),
        kind,
        author: Some(author),
        occupant: occupant("mod"),
        native_id: None,
        trail: None,
    };
    let ours = site.say("ann", "help/printers", "no toner").await;
    site.delivered().await;
    let alias = IdSource::of(&["room"]).alias("ours").unwrap();
    site.port.note_alias(&site.leg, ours, alias).await.unwrap();
    site = site.restart().await;
    let take_in = |inbound| site.port.take_in(&site.leg, inbound);

    take_in(from(
        "x",
        "one",
        Some(Reference::ReplyIfKnown(vec![name("ours")])),
    ))
    .await
    .unwrap();
    take_in(from(
        "x",
        "two",
        Some(Reference::ReplyIfKnown(vec![name("lost")])),
    ))
    .await
    .unwrap();
    let replies = messages::get(&site.session("ann"), ours)
        .await
        .unwrap()
        .replies;
    assert_eq!(replies.len(), 1);
    let forged = take_in(from("y", "bad", Some(Reference::Replaces(name("one"))))).await;
    assert!(matches!(forged, Err(Refusal::Denied(_))), "{forged:?}");
    take_in(from("x", "uno", Some(Reference::Replaces(name("one")))))
        .await
        .unwrap();
    let reply = messages::get(&site.session("ann"), replies[0])
        .await
        .unwrap()
        .message
        .entry
        .event;
    assert_eq!(
        (&*reply.content.text, reply.channel.to_string()),
        ("uno", "help/printers".into())
    );

    let stranger = claim("chat:room", Proof::None);
    let owner = claim("chat:olga@here", Proof::Checked);
    let cases = [
        (InboundChangeKind::Retraction, "uno", &stranger, false),
        (InboundChangeKind::Moderation, "uno", &stranger, true),
        (InboundChangeKind::Moderation, "ours", &stranger, false),
        (InboundChangeKind::Moderation, "ours", &owner, true),
    ];
    for (kind, id, author, is_allowed) in cases {
        let outcome = site
            .port
            .take_in_change(&site.leg, change(kind.clone(), id, author.clone()))
            .await;
        assert_eq!(outcome.is_ok(), is_allowed, "{kind:?} of {id}");
    }
    assert_eq!(site.delivered().await, [""; 0]);
    // A deletion is announced before its message is erased.
    let erased = async {
        loop {
            let stored = site.stored_text().await;
            if !stored.contains("text: \"uno") && !stored.contains("no toner") {
                return stored;
            }
            tokio::task::yield_now().await;
        }
    };
    let stored = tokio::time::timeout(std::time::Duration::from_secs(60), erased)
        .await
        .unwrap();
    assert!(stored.contains("text: \"two"));
}

#[tokio::test]
async fn a_deletion_that_a_failing_store_cut_short_is_finished_after_a_restart() {
    let mut site = Harness::new("chat").await;
    let secret = site.say("ann", "help", "hunter2").await;
    let quoting = site
        .reply("bob", secret, "did you say hunter2?")
        .await
        .unwrap();
    site.reply("bob", secret, "oops").await.unwrap();
    site.delivered().await;
    // A stop saves the cursor, which the failing store would not.
    site.gateway.stop().await;
    site = Harness::start(site.store, site.keys).await;
    let failing = async {
        while site
            .store
            .records("state/erasure".into())
            .await
            .unwrap()
            .is_empty()
        {}
        site.store.fail_writes(Some(StoreError::Busy));
    };
    let (deleted, ()) = tokio::join!(site.delete("ann", secret), failing);
    let deleted = deleted.unwrap();
    assert_eq!((deleted.erased, deleted.quoted_by), (false, vec![quoting]));
    assert!(messages::get(&site.session("ann"), secret).await.is_err());

    site.gateway.stop().await;
    site.store.fail_writes(None);
    site = Harness::start(site.store, site.keys).await;
    assert_eq!(site.delivered().await, ["deletion"]);
    assert_eq!(site.stored_text().await.matches("hunter2").count(), 1);
}
