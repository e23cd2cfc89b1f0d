//! Keeping a restore from bringing back what has ended since the backup was made.
//!
//! Nothing records an ending. The store that is replaced shows each one, since it lacks the record.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::log::store::{Record, Store, StoreError};
use crate::log::stored::tables::{
    DEAD_LETTERS, DIRECTORY_COPY, GATEWAY_ID, POLICY, RESTORE_GAP, split_adapter_key,
};
use crate::log::stored::{CopyRecord, DeadLetter, Key, StoredPolicy};
use crate::log::{Log, decode_policy_record, decode_record, erase_with_id, event_at};
use crate::model::{Channel, Cursor, Event, EventId};
use crate::policy::{Deletion, PolicyRecord, Site};

/// The records of one store, by their keys.
type Values = BTreeMap<String, Vec<u8>>;

/// What a restored store must differ in from its backup.
#[derive(Debug, Default)]
pub struct Plan {
    /// The new values. A record with none is deleted.
    pub changes: BTreeMap<String, Option<Vec<u8>>>,
    /// The rights in the backup that have ended since, in words.
    pub ended: Vec<String>,
    /// The rights that hold again, of which nothing shows whether they had ended.
    pub unchecked: Vec<String>,
    /// The messages that have been deleted, and that the backup may still hold.
    deleted: HashSet<EventId>,
}

/// The store that a restore replaces.
pub struct Replaced {
    values: Values,
    policy_records: BTreeMap<String, PolicyRecord>,
    /// It was itself restored, and never knew what was made in this time.
    gap: Option<Range<Timestamp>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplacedError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it is not the store that the backup was made of")]
    Unrelated,
}

impl Replaced {
    pub fn read(
        records: Vec<Record>,
        backup: &[Record],
        site: &Site,
    ) -> Result<Self, ReplacedError> {
        let policy_records = policy_records_in(&records, site)?;
        let values: Values = records
            .into_iter()
            .map(|record| (record.key, record.value))
            .collect();
        let id_in_backup = backup
            .iter()
            .find(|record| record.key == GATEWAY_ID.only().as_str())
            .map(|record| &record.value);
        if values.get(GATEWAY_ID.only().as_str()) != id_in_backup {
            return Err(ReplacedError::Unrelated);
        }
        let gap = values
            .get(RESTORE_GAP.only().as_str())
            .and_then(|gap| serde_json::from_slice(gap).ok());
        Ok(Self {
            values,
            policy_records,
            gap,
        })
    }

    fn would_know(&self, policy_record: &PolicyRecord) -> bool {
        match (&self.gap, made_at(policy_record)) {
            (Some(gap), Some(made)) => made <= gap.start || gap.end <= made,
            _ => true,
        }
    }
}

impl Plan {
    /// Plans the restore of a backup, whose newest event is at `head`.
    pub fn new(
        backup: &[Record],
        head: Cursor,
        replaced: Option<&Replaced>,
        site: &Site,
        now: Timestamp,
    ) -> Result<Self, StoreError> {
        let policy_records = policy_records_in(backup, site)?;
        let mut plan = Self::default();
        for (key, policy_record) in &policy_records {
            let Some(right) = right_given_by(policy_record) else {
                continue;
            };
            match replaced {
                // Its state may have changed, as when an owner has denied it.
                Some(replaced) if replaced.values.contains_key(key) => {
                    plan.take_over(key, replaced)
                }
                Some(replaced) if replaced.would_know(policy_record) => plan.end(key, right),
                _ => plan.unchecked.push(right),
            }
        }
        for (key, right) in credentials_in(backup, site) {
            match replaced {
                Some(replaced) if replaced.values.contains_key(key) => {}
                Some(_) => plan.end(key, right),
                None => plan.unchecked.push(right),
            }
        }
        match replaced {
            Some(replaced) => plan.take_over_channels(&policy_records, head, replaced, now)?,
            None => plan
                .unchecked
                .extend(policy_records.values().filter_map(rules_in)),
        }
        let newest = policy_records
            .values()
            .filter_map(made_at)
            .max()
            .unwrap_or_default();
        plan.put(&RESTORE_GAP.only(), &(newest..now))?;
        plan.outdate_directory(backup)?;
        Ok(plan)
    }

    /// The backup's copy of the directory has people in groups that they have left since.
    fn outdate_directory(&mut self, backup: &[Record]) -> Result<(), StoreError> {
        let key = DIRECTORY_COPY.only();
        let Some(record) = backup.iter().find(|record| record.key == key.as_str()) else {
            return Ok(());
        };
        let outdated = CopyRecord {
            is_outdated: true,
            ..decode_record(record)?
        };
        self.put(&key, &outdated)
    }

    /// Whether an event of the backup has been deleted since.
    pub fn leaves_out(&self, event: &Event) -> bool {
        self.deleted.contains(&event.id)
            || (event.has_words() && self.deleted.contains(&event.message_id()))
    }

    /// Leaves out the dead letters of deleted messages, since a peer's refusal may quote them.
    pub async fn leave_out_dead_letters(
        &mut self,
        backup: &dyn Store,
        records: &[Record],
    ) -> Result<(), StoreError> {
        let prefix = DEAD_LETTERS.all();
        for record in records
            .iter()
            .filter(|record| record.key.starts_with(prefix.as_str()))
        {
            let letter: DeadLetter = decode_record(record)?;
            let entry = event_at(backup, letter.cursor).await?;
            if entry.is_some_and(|entry| self.leaves_out(&entry.event)) {
                self.changes.insert(record.key.clone(), None);
            }
        }
        Ok(())
    }

    /// Erases the messages that have been deleted from a copy of the backup.
    pub async fn erase_deleted(&self, restored: Arc<dyn Store>) -> Result<(), StoreError> {
        let log = Log::open(restored).await?;
        for id in &self.deleted {
            erase_with_id(&log, *id).await?;
        }
        Ok(())
    }

    /// Channels keep the rules that they have now, since their members go by those. What was
    /// deleted stays deleted.
    fn take_over_channels(
        &mut self,
        in_backup: &BTreeMap<String, PolicyRecord>,
        head: Cursor,
        replaced: &Replaced,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let gone = in_backup
            .iter()
            .filter(|(key, _)| !replaced.policy_records.contains_key(*key));
        let mut deleted: Vec<PolicyRecord> = Vec::new();
        for (key, policy_record) in gone {
            match policy_record {
                PolicyRecord::Channel(channel, settings) => {
                    self.end(key, format!("channel {channel}"));
                    deleted.push(deletion_of(channel, head, settings.is_private(), now));
                }
                PolicyRecord::Disabled(_) | PolicyRecord::Tombstone(_) => {
                    self.changes.insert(key.clone(), None);
                }
                _ => {}
            }
        }
        for (key, policy_record) in &replaced.policy_records {
            if matches!(
                policy_record,
                PolicyRecord::Channel(..)
                    | PolicyRecord::Deletion(_)
                    | PolicyRecord::Disabled(_)
                    | PolicyRecord::Erasure(_)
                    | PolicyRecord::Tombstone(_)
                    | PolicyRecord::Withdrawal(_)
            ) {
                self.take_over(key, replaced);
            }
            if let PolicyRecord::Erasure(erasure) = policy_record {
                self.deleted.insert(erasure.message);
            }
        }
        // The replaced store forgets a deletion once the events are gone, but the backup still has
        // them.
        for deletion in deleted {
            let key = POLICY.key(&deletion);
            if !replaced.policy_records.contains_key(key.as_str()) {
                self.put(&key, &StoredPolicy(deletion))?;
            }
        }
        Ok(())
    }

    fn take_over(&mut self, key: &str, replaced: &Replaced) {
        self.changes
            .insert(key.to_owned(), replaced.values.get(key).cloned());
    }

    fn end(&mut self, key: &str, right: String) {
        self.changes.insert(key.to_owned(), None);
        self.ended.push(right);
    }

    fn put<V: Serialize>(&mut self, key: &Key<V>, value: &V) -> Result<(), StoreError> {
        let value = serde_json::to_vec(value).map_err(StoreError::failed)?;
        self.changes.insert(key.as_str().to_owned(), Some(value));
        Ok(())
    }
}

fn deletion_of(
    channel: &Channel,
    through: Cursor,
    was_private: bool,
    now: Timestamp,
) -> PolicyRecord {
    let private_through = if was_private { through } else { Cursor::START };
    PolicyRecord::Deletion(Deletion {
        channel: channel.clone(),
        through,
        private_through,
        time: Some(now),
    })
}

fn policy_records_in(
    records: &[Record],
    site: &Site,
) -> Result<BTreeMap<String, PolicyRecord>, StoreError> {
    let mut policy_records = BTreeMap::new();
    for record in records {
        if record.key.starts_with(POLICY.prefix()) {
            let decoded = decode_policy_record(record, &site.directory)?;
            policy_records.insert(record.key.clone(), decoded);
        }
    }
    Ok(policy_records)
}

/// The keys of the adapters' own credentials, each with its description.
fn credentials_in<'a>(records: &'a [Record], site: &Site) -> Vec<(&'a str, String)> {
    let mut found = Vec::new();
    for record in records {
        let Some((_, name)) = split_adapter_key(&record.key) else {
            continue;
        };
        for credential in site.adapters.iter().flat_map(|adapter| adapter.credentials) {
            // The rest of a name may be the secret itself.
            if let Some(rest) = name.strip_prefix(credential.prefix) {
                let description = format!("{} {rest:.8}…", credential.noun);
                found.push((record.key.as_str(), description));
            }
        }
    }
    found
}

fn right_given_by(policy_record: &PolicyRecord) -> Option<String> {
    match policy_record {
        PolicyRecord::Grant(grant) => Some(format!(
            "grant of {} for {}",
            grant.principal, grant.channel
        )),
        PolicyRecord::Proof(address, principal) => {
            Some(format!("address {address} of {principal}"))
        }
        PolicyRecord::Subscription(held) => Some(format!(
            "subscription {} of {} to {}",
            held.id,
            held.terms.holder_in_words(),
            held.terms.scope.channel
        )),
        PolicyRecord::Token(issued) => {
            Some(format!("token {} of {}", issued.id(), issued.principal))
        }
        _ => None,
    }
}

fn rules_in(policy_record: &PolicyRecord) -> Option<String> {
    let PolicyRecord::Channel(channel, settings) = policy_record else {
        return None;
    };
    Some(format!(
        "channel {channel}, with the rules {}",
        serde_json::json!(settings)
    ))
}

fn made_at(policy_record: &PolicyRecord) -> Option<Timestamp> {
    match policy_record {
        PolicyRecord::Grant(grant) => Some(grant.time),
        PolicyRecord::Subscription(held) => Some(held.changed),
        PolicyRecord::Token(issued) => Some(issued.created),
        _ => None,
    }
}
