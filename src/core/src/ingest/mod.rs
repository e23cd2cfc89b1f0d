//! The one way into the log: identity, rules, limits and loop control.

mod auto_replies;
mod copies;
mod dedupe;
mod draft;
mod intake;
mod not_carried;
mod notifier;
mod references;
mod submission;
mod uploader;

pub use self::auto_replies::PossibleAutoReply;
pub use self::dedupe::Dedupe;
pub use self::draft::{Draft, Inbound, InboundChange, InboundChangeKind, Reference};
pub use self::intake::MAX_REACTIONS;
pub(crate) use self::intake::{Ingest, Intake, IntakeSource};
pub(crate) use self::notifier::{Notice, Notifier};
pub(crate) use self::references::{Finder, inherit_privacy, other_party, require_same_readers};

pub use self::submission::{
    Accepted, Durability, FileLimit, Listeners, MAX_EVENT_BYTES, Reachability, Refusal, Submission,
    Verdict,
};
pub use self::uploader::Uploader;
