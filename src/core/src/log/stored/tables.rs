//! Every table of the core. Each adapter has its own, below [`ADAPTER_RECORDS`].

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use super::adapters::Register;
use super::attachment::{PendingUpload, StoredFile};
use super::checkpoint::{Checkpoint, CheckpointId};
use super::cluster::{Holder, Member, MemberId};
use super::delivery::{DeadLetter, SavedCursor};
use super::directory::{CopyRecord, RefreshRecord};
use super::flood::FloodRecord;
use super::inbox::InboxMarks;
use super::omissions::Omissions;
use super::policy::StoredPolicy;
use super::presence::PresenceShard;
use super::table::Format::{V1, V2};
use super::table::Table;
use super::terms::{EndedTerms, LinkTerms};
use super::unread::UnreadSpans;
use crate::log::store::BlobId;
use crate::model::{
    Channel, Cursor, Digest, FileHash, GatewayId, Leg, LegId, Name, PrincipalName, Target,
};
use crate::policy::{PolicyRecord, Starts};

/// The id of the site, which all of its gateways share.
pub const GATEWAY_ID: Table<(), GatewayId> = Table::single("gateway", V1);
/// It is written to prove that the store takes writes.
pub(crate) const PROBE: Table<(), Timestamp> = Table::single("probe", V1);
/// The stretch of time that the last restore left out.
pub(crate) const RESTORE_GAP: Table<(), Range<Timestamp>> = Table::single("restore-gap", V2);

pub(crate) const POLICY: Table<PolicyRecord, StoredPolicy> =
    Table::new("state/", V2, PolicyRecord::name);
/// The channels that the settings made secure when they were last read.
pub(crate) const SECURE_IN_FILE: Table<(), BTreeSet<Channel>> =
    Table::single("secure-channels", V2);
/// The queues that format 1 made with no rules of their own.
pub(crate) const OPEN_QUEUES: Table<(), BTreeSet<Channel>> = Table::single("open-queues", V2);

/// Its keys start as those of their destinations do, with [`LEG_RECORDS`] or [`ENDPOINT_RECORDS`].
pub(crate) const CURSORS: Table<Target, SavedCursor> =
    Table::new("", V1, |target| format!("{}{CURSOR_SUFFIX}", target.key()));
pub(crate) const CHECKPOINTS: Table<CheckpointId, Checkpoint> =
    Table::new("checkpoint/", V2, CheckpointId::to_string);
/// Where the log stood when each of a leg's channels was linked.
pub(crate) const LINK_STARTS: Table<LegId, Starts> =
    Table::new(LEG_RECORDS, V1, |leg| format!("{leg}/start"));
/// Each is under its [`DeadLetter::id`].
pub(crate) const DEAD_LETTERS: Table<str, DeadLetter> = Table::new("dead/", V1, str::to_owned);
pub(crate) const UNREAD: Table<Target, UnreadSpans> = Table::new("unread/", V1, Target::key);

pub(crate) const INBOXES: Table<PrincipalName, InboxMarks> = Table::new("inbox/", V2, |name| {
    Digest::of(&[name.as_str().as_bytes()]).to_string()
});
pub(crate) const FLOODS: Table<Target, FloodRecord> = Table::new("flood/", V2, Target::key);

/// The history covers the events after this cursor.
pub(crate) const HISTORY_START: Table<(), Cursor> = Table::single("history/start", V2);
pub(crate) const OMISSIONS: Table<Target, Omissions> =
    Table::new("history/omissions/", V2, Target::key);
/// The terms under which each leg's cursor moves now. The settings that gave them may be gone when
/// they end.
pub(crate) const LINK_TERMS: Table<LegId, LinkTerms> =
    Table::new("history/link/", V2, LegId::to_string);
pub(crate) const ENDED_TERMS: Table<EndedTerms, EndedTerms> =
    Table::new("history/ended/", V2, EndedTerms::name);

pub(crate) const DIRECTORY_COPY: Table<(), CopyRecord> = Table::single("directory/copy", V2);
pub(crate) const DIRECTORY_REFRESH: Table<(), RefreshRecord> =
    Table::single("directory/refresh", V2);

pub const FILES: Table<FileHash, StoredFile> = Table::new("file/", V2, FileHash::to_string);
pub(crate) const UPLOADS: Table<BlobId, PendingUpload> =
    Table::new("upload/", V2, BlobId::to_string);

pub(crate) const LEASES: Table<str, Holder> = Table::new("lease/", V1, str::to_owned);
pub(crate) const MEMBERS: Table<MemberId, Arc<Member>> =
    Table::new("member/", V1, MemberId::to_string);

pub(crate) const PRESENCE: Table<(MemberId, u8), PresenceShard> =
    Table::new("presence/", V2, |(member, shard)| {
        format!("{member}/{shard}")
    });
pub(crate) const ADAPTER_IDS: Table<(), Register> = Table::single("adapter-ids", V2);
/// Signing keys, by name. A name that is in [`FORMAT_1_SIGNING_KEYS`] has no record here.
pub(crate) const SIGNING_KEYS: Table<str, [u8; 32]> =
    Table::new("", V2, |name| format!("{name}-hmac"));
pub(crate) const FORMAT_1_SIGNING_KEYS: Table<str, [u8; 32]> = Table::new("", V1, str::to_owned);
/// The name of the key that signs the gateway's codes.
pub(crate) const CODE_KEY: &str = "code-key";
/// The name of the key that signs the URLs of files.
pub(crate) const FILE_URL_KEY: &str = "file-url-key";
/// The name of each adapter's signing key, among its own records.
pub(crate) const ADAPTER_KEY: &str = "secret-key";

pub(crate) const ADAPTER_RECORDS: &str = "adapter/";
pub(crate) const LEG_RECORDS: &str = "leg/";
pub(crate) const ENDPOINT_RECORDS: &str = "endpoint/";
const CURSOR_SUFFIX: &str = "/cursor";

/// How far each leg's remote has been read. The leg's adapter chooses the value.
pub const fn bookmarks<V>() -> Table<Leg, V> {
    Table::new(LEG_RECORDS, V2, |leg| {
        // The direction counts too, since what was said while a link only sent is not news to it.
        let place = Digest::of(&[leg.remote.as_bytes(), &[leg.direction.takes_in().into()]]);
        format!("{}/bookmark/{place}", leg.id)
    })
}

pub(crate) fn is_cursor_key(key: &str) -> bool {
    let is_destination = key.starts_with(LEG_RECORDS) || key.starts_with(ENDPOINT_RECORDS);
    is_destination && key.ends_with(CURSOR_SUFFIX)
}

/// Gives the adapter's id as it is written, and the key that the adapter gave the record.
pub(crate) fn split_adapter_key(key: &str) -> Option<(Name, &str)> {
    let (adapter, name) = key.strip_prefix(ADAPTER_RECORDS)?.split_once('/')?;
    Some((adapter.parse().ok()?, name))
}
