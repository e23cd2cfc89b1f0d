//! A line of a golden file never changes once it is released. A new field or kind gets a new line.

use serde_json::{Value, json};

use super::{Format, StoredPolicy, Table, decode_event, encode_event, tables};
use crate::log::store::{DecodeError, decode};
use crate::model::{Amendment, EventKind, IndexKey, MessageChange, Target};
use crate::policy::{DirectoryEntries, PolicyRecord};
use crate::testing::assert_golden;

const EVENTS: &str = include_str!("../../../golden/events.v2.jsonl");
const POLICY: &str = include_str!("../../../golden/policy.v2.jsonl");

#[test]
fn each_kind_of_entry_is_read_as_what_it_is_and_written_back_the_same() {
    let events: Vec<_> = EVENTS
        .lines()
        .map(|line| decode_event(line.as_bytes()).unwrap())
        .collect();
    let written: Vec<_> = events
        .iter()
        .map(|event| encode_event(event).unwrap())
        .collect();
    assert_eq!(written, Vec::from_iter(EVENTS.lines()));
    let kinds: Vec<_> = events.into_iter().map(|event| event.kind).collect();
    assert!(matches!(
        kinds[..],
        [
            EventKind::Message,
            EventKind::Message,
            EventKind::Amendment(Amendment::Retraction { announced: true }),
            EventKind::Amendment(Amendment::Purge),
            EventKind::Notice { .. },
            EventKind::Audit(_),
            EventKind::Relayed,
            EventKind::Message,
            EventKind::Change(MessageChange::Correction { .. }),
            EventKind::Change(MessageChange::Reaction { .. }),
            EventKind::Change(MessageChange::Deletion(_)),
            EventKind::Aliases { .. },
            EventKind::Notice { .. },
            EventKind::Message,
            EventKind::Notice { .. },
            EventKind::Notice { .. },
        ]
    ));
}

#[test]
fn each_kind_of_record_is_written_back_the_same() {
    assert_golden("adapter-ids", &tables::ADAPTER_IDS);
    assert_golden("checkpoints", &tables::CHECKPOINTS);
    assert_golden("cursors", &tables::CURSORS);
    assert_golden("dead-letters", &tables::DEAD_LETTERS);
    assert_golden("directory-copy", &tables::DIRECTORY_COPY);
    assert_golden("directory-refresh", &tables::DIRECTORY_REFRESH);
    // The copy is a file, and no record, but is held to its form in the same way.
    assert_golden(
        "directory",
        &Table::<(), DirectoryEntries>::single("", Format::V2),
    );
    assert_golden("ended-terms", &tables::ENDED_TERMS);
    assert_golden("files", &tables::FILES);
    assert_golden("floods", &tables::FLOODS);
    assert_golden("format-1-signing-keys", &tables::FORMAT_1_SIGNING_KEYS);
    assert_golden("gateway-id", &tables::GATEWAY_ID);
    assert_golden("history-start", &tables::HISTORY_START);
    assert_golden("inboxes", &tables::INBOXES);
    assert_golden("leases", &tables::LEASES);
    assert_golden("link-starts", &tables::LINK_STARTS);
    assert_golden("link-terms", &tables::LINK_TERMS);
    assert_golden("members", &tables::MEMBERS);
    assert_golden("omissions", &tables::OMISSIONS);
    assert_golden("open-queues", &tables::OPEN_QUEUES);
    assert_golden("policy", &tables::POLICY);
    assert_golden("presence", &tables::PRESENCE);
    assert_golden("probe", &tables::PROBE);
    assert_golden("restore-gap", &tables::RESTORE_GAP);
    assert_golden("secure-channels", &tables::SECURE_IN_FILE);
    assert_golden("signing-keys", &tables::SIGNING_KEYS);
    assert_golden("unread", &tables::UNREAD);
    assert_golden("uploads", &tables::UPLOADS);
}

#[test]
fn records_have_the_keys_that_format_1_gave_them() {
    let hook = Target::Endpoint("http://127.0.0.1:42131/secret-path".parse().unwrap());
    let of_hook = "endpoint/79d515e3efdf4b8cd20fa8b86772201e";
    assert_eq!(
        tables::CURSORS.key(&hook).as_str(),
        format!("{of_hook}/cursor")
    );
    assert_eq!(
        tables::UNREAD.key(&hook).as_str(),
        format!("unread/{of_hook}")
    );
    let leg = serde_json::from_value(json!("far")).unwrap();
    assert_eq!(tables::LINK_STARTS.key(&leg).as_str(), "leg/far/start");
    assert_eq!(
        tables::CURSORS.key(&Target::Leg(leg)).as_str(),
        "leg/far/cursor"
    );
    assert_eq!(tables::DEAD_LETTERS.key("id").as_str(), "dead/id");
    assert_eq!(tables::GATEWAY_ID.only().as_str(), "gateway");
    let endpoint = r#"{"endpoint":{"address":"zephyr:bob@EXAMPLE.ORG","start":"0000000000000000",
        "asked":"1970-01-01T00:00:00Z"}}"#;
    let StoredPolicy(record) = decode(endpoint.as_bytes()).unwrap();
    assert_eq!(
        tables::POLICY.key(&record).as_str(),
        "state/endpoint/3f6a191e46876227b945dc6f8ae401ff"
    );
}

#[test]
fn the_keys_of_the_index_never_change() {
    let reply = decode_event(EVENTS.lines().nth(7).unwrap().as_bytes()).unwrap();
    let parent = reply.reply_to.unwrap();
    let mut keys = IndexKey::all_of(&reply);
    keys.extend([IndexKey::changes_to(parent), IndexKey::reactions_to(parent)]);
    let with_files = decode_event(EVENTS.lines().nth(13).unwrap().as_bytes()).unwrap();
    keys.extend(IndexKey::all_of(&with_files));
    let written: Vec<String> = keys
        .iter()
        .map(|key| format!("{:.8}", key.to_string()))
        .collect();
    assert_eq!(
        written,
        ["d122a4bc", "ebfc46b9", "4e575fff", "10ec9736", "347d1c9e"]
    );
}

#[test]
fn a_subscription_has_the_id_that_format_1_gave_it() {
    let records = POLICY
        .lines()
        .map(|line| decode::<StoredPolicy>(line.as_bytes()).unwrap().0);
    let mut ids = Vec::new();
    for record in records {
        if let PolicyRecord::Subscription(subscription) = record {
            ids.push(subscription.terms.id().to_string());
        }
    }
    assert_eq!(ids[0], "401750bbeb4a341f6a5b72fc8c008a4a");
}

#[test]
fn an_entry_is_read_only_if_all_of_it_is_understood() {
    let stored = EVENTS.lines().next().unwrap();
    let with = |key: &str, value: Value| {
        let mut event: Value = serde_json::from_str(stored).unwrap();
        event[key] = value;
        decode_event(event.to_string().as_bytes()).map(drop)
    };
    assert_eq!(
        decode_event(&stored.as_bytes()[..stored.len() - 1]),
        Err(DecodeError::Damaged)
    );
    assert_eq!(
        decode_event(format!("{stored}x").as_bytes()),
        Err(DecodeError::Damaged)
    );
    assert_eq!(
        with("time", json!("x026-01-01T00:00:00Z")),
        Err(DecodeError::Damaged)
    );
    assert_eq!(
        with(
            "handling",
            json!({"notice_to": "alice", "is_relayed": true})
        ),
        Err(DecodeError::Damaged)
    );
    assert_eq!(decode_event(br#"{"sealed":"x"}"#), Err(DecodeError::Newer));
    assert_eq!(
        with("handling", json!({"only_for": "staff"})),
        Err(DecodeError::Newer)
    );
    assert_eq!(
        with("handling", json!({"amendment": "translation"})),
        Err(DecodeError::Newer)
    );
}
