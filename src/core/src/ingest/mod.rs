//! The one way into the log: identity, rules, limits and loop control.

mod auto_replies;
mod copies;
mod dedupe;
mod intake;
mod notifier;
mod submission;

pub use self::auto_replies::PossibleAutoReply;
pub use self::dedupe::Dedupe;
pub(crate) use self::intake::{Ingest, Intake, IntakeSource};
pub(crate) use self::notifier::{Notice, Notifier};
pub use self::submission::{
    Accepted, Draft, Durability, Inbound, Listeners, Reachability, Refusal, Submission, Verdict,
};
