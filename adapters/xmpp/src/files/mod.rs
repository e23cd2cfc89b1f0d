//! Shared files in stanzas, for the client and the component alike. Nothing is ever fetched.

mod layout;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::layout::{FIRST_FILE_PART, Layout, outdated_parts};
pub(crate) use self::read::{SharedFiles, attachment_at};
pub(crate) use self::write::{FileMessage, elements_for};

/// XEP-0066 gives a URL, and perhaps a description.
pub(crate) const OOB: &str = "jabber:x:oob";
/// XEP-0447 gives a file's metadata and its sources.
pub(crate) const SFS: &str = "urn:xmpp:sfs:0";
/// XEP-0385 came before XEP-0447, and has the same parts.
pub(crate) const SIMS: &str = "urn:xmpp:sims:1";

const METADATA: &str = "urn:xmpp:file:metadata:0";
const URL_DATA: &str = "http://jabber.org/protocol/url-data";
/// A body that is only a URL has no room for `[instance]`, so another gateway reads that from this element of ours.
const INSTANCE: &str = "instance";
