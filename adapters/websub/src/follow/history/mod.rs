//! Which entries of a feed are news. It is handed the time.
//!
//! Feeds reuse ids, make up dates on each fetch, and come from stale caches. So new words are
//! always news, and words that were seen before are news only with a later date that can be
//! believed.

mod deleted_entries;
mod remote_messages;

use std::collections::{BTreeSet, HashMap, HashSet};

use hashlink::LinkedHashMap;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use windrose_core::model::{Digest, EventId};

use self::deleted_entries::DeletedEntries;
use self::remote_messages::RemoteMessages;
use super::news::News;
use crate::document::{DeletedEntry, Entry, MAX_ENTRIES};

const MAX_VERSIONS: usize = 2 * MAX_ENTRIES;
/// This many versions of one name are kept, beyond those that the feed lists.
const EARLIER_VERSIONS: usize = 256;
/// An entry that a feed has not listed for so long is not expected back.
const KEEP_FORMAT_1_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);
const MAX_PINNED: usize = 3;
/// An entry with no id has happened again if its date has moved on this far.
const RECURRENCE_SECONDS: i64 = 3600;
/// A date this close to the fetch, or to the date of every other entry, may be made up.
const SAME_MOMENT_SECONDS: i64 = 5;

/// The entries that a link has seen. The serde form is the stored format.
///
/// A name that the last document listed is never forgotten, so an entry that stays in a feed is
/// published once.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct History {
    /// The names are digests of ids or links, with those seen last at the end. A name's current
    /// version is its last.
    names: Vec<(u64, Vec<Version>)>,
    /// The last poll found this many entries.
    pub(super) listed: usize,
    /// Format 1 remembered these digests. Each is taken over when its entry is next seen. They are
    /// in order, so that a bookmark which has not changed is written the same.
    #[serde(rename = "seen", skip_serializing_if = "BTreeSet::is_empty")]
    of_format_1: BTreeSet<Digest>,
    /// The time of the first poll since format 1, for as long as any of those digests are left.
    #[serde(skip_serializing_if = "Option::is_none")]
    upgraded: Option<Timestamp>,
    /// There are some only if the feed is another gateway's.
    #[serde(skip_serializing_if = "RemoteMessages::is_empty")]
    messages: RemoteMessages,
    #[serde(skip_serializing_if = "DeletedEntries::is_empty")]
    deleted: DeletedEntries,
}

/// One wording of an entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "StoredVersion", into = "StoredVersion")]
struct Version {
    /// The start of the digest of its words.
    words: u64,
    /// The latest date that it has had, in seconds.
    date: Option<i64>,
    may_be_made_up: bool,
}

/// A bookmark holds thousands of versions, so their fields are stored without names.
type StoredVersion = (u64, Option<i64>, bool);

impl From<StoredVersion> for Version {
    fn from((words, date, may_be_made_up): StoredVersion) -> Self {
        Self {
            words,
            date,
            may_be_made_up,
        }
    }
}

impl From<Version> for StoredVersion {
    fn from(version: Version) -> Self {
        (version.words, version.date, version.may_be_made_up)
    }
}

/// How an entry relates to the others in its document.
struct Siblings {
    /// Others have its id or its link.
    shares_name: bool,
    /// An older one also has its words.
    has_duplicate: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EntryStatus {
    Known,
    New,
    /// It has gone back to earlier words.
    Reverted,
    /// The same has happened again.
    Recurred,
}

impl History {
    /// Whether the last poll was made by a gateway of format 1.
    pub(super) fn is_of_format_1(&self) -> bool {
        self.upgraded.is_none() && !self.of_format_1.is_empty()
    }

    /// Call this before a poll's entries are taken.
    pub(super) fn note_poll(&mut self, now: Timestamp) {
        let upgraded = *self.upgraded.get_or_insert(now);
        if now.duration_since(upgraded) > KEEP_FORMAT_1_FOR {
            self.of_format_1.clear();
        }
        if self.of_format_1.is_empty() {
            self.upgraded = None;
        }
    }

    /// Tells whether older entries may have passed unseen, between the last document and one that
    /// holds just these.
    pub(super) fn may_have_missed(&self, entries: &[Entry]) -> bool {
        let is_empty = self.names.is_empty() && self.of_format_1.is_empty();
        let known = self.count_known(entries);
        // Pinned entries stay while all others pass, and the newest of the last document would be
        // the last to go.
        let listed: HashSet<u64> = entries.iter().map(|entry| name_of(entry).short()).collect();
        let lacks_newest = self
            .names
            .iter()
            .rev()
            .take(2)
            .any(|(name, _)| !listed.contains(name));
        entries.len() > 1
            && !is_empty
            && (known == 0 || (lacks_newest && known <= MAX_PINNED && known * 4 <= entries.len()))
    }

    fn count_known(&self, entries: &[Entry]) -> usize {
        let names: HashMap<u64, &Vec<Version>> = self
            .names
            .iter()
            .map(|(name, versions)| (*name, versions))
            .collect();
        let counts = count_names(entries);
        let is_known = |entry: &&Entry| {
            let name = name_of(entry).short();
            let has_its_words = |versions: &Vec<Version>| {
                let words = entry.words().short();
                versions.iter().any(|version| version.words == words)
            };
            self.known_to_format_1(entry).is_some()
                || names
                    .get(&name)
                    .is_some_and(|versions| counts[&name] == 1 || has_its_words(versions))
        };
        entries.iter().filter(is_known).count()
    }

    /// Remembers a document's entries, and gives those that are news, oldest first.
    pub(super) fn take(&mut self, mut entries: Vec<Entry>, now: Timestamp) -> Vec<News> {
        if !self.deleted.is_empty() {
            let is_deleted = |entry: &Entry| {
                entry
                    .changed
                    .is_some_and(|time| self.deleted.covers(name_of(entry), time))
            };
            entries.retain(|entry| !is_deleted(entry));
        }
        // Most feeds list the newest first, but not all.
        entries.reverse();
        if entries.iter().all(|entry| entry.time.is_some()) {
            entries.sort_by_key(|entry| entry.time);
        }
        let counts = count_names(&entries);
        let shares_one_date = share_one_date(&entries);
        let mut names: LinkedHashMap<u64, Vec<Version>> =
            std::mem::take(&mut self.names).into_iter().collect();
        let mut listed = HashSet::new();
        let mut first_with_words: HashMap<(Digest, Digest), Digest> = HashMap::new();
        let mut taken_over = Vec::new();
        let mut news = Vec::new();
        for entry in entries {
            let name = name_of(&entry);
            // Entries that read alike and are listed together may still differ, as in their links.
            let whole = entry.digest_of_all();
            let first_alike = *first_with_words
                .entry((name, entry.words()))
                .or_insert(whole);
            let words = if whole == first_alike {
                entry.words()
            } else {
                whole
            };
            let date = entry.changed.map(Timestamp::as_second);
            let is_now =
                date.is_some_and(|date| (date - now.as_second()).abs() <= SAME_MOMENT_SECONDS);
            let version = Version {
                words: words.short(),
                date,
                may_be_made_up: is_now || shares_one_date,
            };
            let siblings = Siblings {
                shares_name: counts[&name.short()] > 1,
                has_duplicate: !listed.insert((name, words)),
            };
            let mut versions = names.remove(&name.short()).unwrap_or_default();
            let status = classify(&versions, version, &siblings, &entry);
            remember(&mut versions, version, status);
            let most = counts[&name.short()] + EARLIER_VERSIONS;
            versions.drain(..versions.len().saturating_sub(most));
            names.insert(name.short(), versions);
            if entry.mark.is_some_and(|mark| self.messages.has(mark.id)) {
                news.extend(self.take_correction(entry));
            } else if let Some(digest) = self.known_to_format_1(&entry) {
                taken_over.push(digest);
            } else if status != EntryStatus::Known {
                // An entry that is published again after its deletion is no repeat.
                let dated = if status == EntryStatus::New {
                    self.deleted.time_of(name)
                } else {
                    date
                };
                let id = Digest::of(&[
                    name.as_bytes(),
                    words.as_bytes(),
                    &dated.unwrap_or_default().to_be_bytes(),
                ]);
                let needs_own_key = siblings.shares_name || status == EntryStatus::Recurred;
                let suffix = if needs_own_key {
                    format!("#{:016x}", id.short())
                } else {
                    String::new()
                };
                if let (Some(mark), Some(changed)) = (entry.mark, entry.changed) {
                    self.messages.note_version(mark.id, changed);
                }
                news.push(News::of(entry, id, &suffix));
            }
        }
        // Until the first poll, the digests also show that it is due.
        if self.upgraded.is_some() {
            for digest in &taken_over {
                self.of_format_1.remove(digest);
            }
        }
        self.names = forget_oldest(names, &counts);
        news
    }

    /// A message that the link has offered before is news only with a later correction.
    fn take_correction(&mut self, entry: Entry) -> Option<News> {
        let mark = entry.mark.filter(|mark| mark.is_corrected)?;
        let changed = entry.changed?;
        if !self.messages.note_version(mark.id, changed) {
            return None;
        }
        let id = Digest::of(&[mark.id.as_bytes(), &changed.as_millisecond().to_be_bytes()]);
        let mut news = News::of(entry, id, "");
        news.is_correction = true;
        Some(news)
    }

    /// Remembers that another gateway has deleted messages, and gives those of which that is news.
    pub(super) fn take_deletions(&mut self, mut deleted: Vec<EventId>) -> Vec<EventId> {
        deleted.retain(|message| self.messages.note_deletion(*message));
        deleted
    }

    /// Forgets the entries that a feed has deleted, and gives the names of those of which that is news.
    pub(super) fn take_deleted_entries(&mut self, all: Vec<DeletedEntry>) -> Vec<Digest> {
        let mut news = Vec::new();
        for deleted in all {
            let name = deleted.name.short();
            let is_later = |version: &Version| version.date > Some(deleted.when.as_second());
            let has_later_version = self
                .names
                .iter()
                .any(|(known, versions)| *known == name && versions.iter().any(is_later));
            if has_later_version || self.deleted.covers(deleted.name, deleted.when) {
                continue;
            }
            self.names.retain(|(known, _)| *known != name);
            self.deleted.note(deleted);
            news.push(deleted.name);
        }
        news
    }

    /// Gives the digest by which format 1 knew the entry, if it did.
    fn known_to_format_1(&self, entry: &Entry) -> Option<Digest> {
        if self.of_format_1.is_empty() {
            return None;
        }
        self.of_format_1.get(&entry.digest_in_format_1()).copied()
    }
}

fn classify(
    versions: &[Version],
    current: Version,
    siblings: &Siblings,
    entry: &Entry,
) -> EntryStatus {
    let Some(earlier) = versions
        .iter()
        .find(|version| version.words == current.words)
    else {
        return EntryStatus::New;
    };
    let is_later_than_all = versions.iter().all(|version| version.date < current.date);
    let is_latest = versions
        .last()
        .is_some_and(|version| version.words == current.words);
    // A gateway makes up no dates, and may have deleted the earlier message with these words.
    let is_worth_repeating = !is_latest || entry.mark.is_some();
    if is_worth_repeating && !siblings.shares_name && is_later_than_all {
        return EntryStatus::Reverted;
    }
    let moved_on = match (current.date, earlier.date) {
        (Some(date), Some(earlier)) => date - earlier,
        _ => 0,
    };
    let has_real_date = !earlier.may_be_made_up || !current.may_be_made_up;
    let follows_duplicate = siblings.has_duplicate && moved_on > 0;
    let has_recurred = !entry.has_id() && has_real_date && moved_on >= RECURRENCE_SECONDS;
    if follows_duplicate || has_recurred {
        EntryStatus::Recurred
    } else {
        EntryStatus::Known
    }
}

fn remember(versions: &mut Vec<Version>, version: Version, status: EntryStatus) {
    if status != EntryStatus::Known {
        versions.retain(|known| known.words != version.words);
        versions.push(version);
    } else if let Some(known) = versions
        .iter_mut()
        .find(|known| known.words == version.words && known.date <= version.date)
    {
        *known = version;
    }
}

fn forget_oldest(
    names: LinkedHashMap<u64, Vec<Version>>,
    listed: &HashMap<u64, usize>,
) -> Vec<(u64, Vec<Version>)> {
    let mut left: usize = names.values().map(Vec::len).sum();
    let can_forget = |(name, versions): &(u64, Vec<Version>)| {
        let can_forget = left > MAX_VERSIONS && !listed.contains_key(name);
        left -= versions.len();
        can_forget
    };
    names.into_iter().skip_while(can_forget).collect()
}

fn name_of(entry: &Entry) -> Digest {
    entry.name().unwrap_or_else(|| entry.words())
}

/// An entry that is listed twice, word for word, counts once.
fn count_names(entries: &[Entry]) -> HashMap<u64, usize> {
    let distinct: HashSet<_> = entries
        .iter()
        .map(|entry| (name_of(entry), entry.digest_of_all(), entry.changed))
        .collect();
    let mut counts = HashMap::new();
    for (name, ..) in distinct {
        *counts.entry(name.short()).or_default() += 1;
    }
    counts
}

/// The entries must be in the order of their dates.
fn share_one_date(entries: &[Entry]) -> bool {
    if let [first, .., last] = entries
        && let Some(first) = first.time
        && let Some(last) = last.time
    {
        return (last.as_second() - first.as_second()).abs() <= SAME_MOMENT_SECONDS;
    }
    false
}

#[cfg(test)]
mod tests;
