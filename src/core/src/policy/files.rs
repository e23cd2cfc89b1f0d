//! The limits on files, and whom a file's URL stands for.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::directory::Caller;
use crate::model::{Attachment, Digest, Event, Leg, Party};

/// What the settings say of files.
#[derive(Debug, Clone)]
pub struct FileSettings {
    pub max_file_size: u64,
    /// Without it, only those who read over HTTP are given URLs. It has no slash at its end.
    pub public_url: Option<String>,
    pub original_reader: Option<OriginalReader>,
}

/// Finds the files inside a protocol's original, where format 1 left them.
#[derive(Debug, Clone, Copy)]
pub struct OriginalReader {
    /// It reads only what came by this protocol, since anybody can post such a payload.
    pub protocol: &'static str,
    /// It must be quick.
    pub applies_to: fn(&Event) -> bool,
    /// It may block. URLs go by the order of its answer, so that never changes.
    pub attachments_in: fn(&Event) -> Vec<Attachment>,
}

impl FileSettings {
    /// It is 25 MB by either way of counting.
    pub const USUAL_MAX_SIZE: u64 = 25 << 20;

    pub(crate) fn reader_of(&self, event: &Event) -> Option<OriginalReader> {
        self.original_reader
            .filter(|reader| event.came_by() == Some(reader.protocol))
            .filter(|reader| (reader.applies_to)(event))
    }
}

impl Default for FileSettings {
    fn default() -> Self {
        Self {
            max_file_size: Self::USUAL_MAX_SIZE,
            public_url: None,
            original_reader: None,
        }
    }
}

/// The one for whom a URL was signed, with all that the rules may ask about them. People keep URLs, so the serde form
/// never changes, and a new variant comes last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FileReader {
    /// One link to one place, by [`FileReader::number_of`].
    Leg(u64),
    Caller {
        identity: ReaderIdentity,
        network_address: Option<IpAddr>,
        via: Option<String>,
        is_on_trust: bool,
        /// It is in seconds since the epoch.
        expires: Option<i64>,
    },
    /// One who has exported a person. They get the files of their own events and, as an administrator, any.
    Exporter(ReaderIdentity),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ReaderIdentity {
    Anonymous,
    Party(Party),
    /// The digest of a token or of a browser's session. What was got with one ends with it.
    Token([u8; 16]),
}

impl ReaderIdentity {
    fn of(caller: &Caller) -> Self {
        match (caller.token, caller.party()) {
            (Some(token), _) => Self::Token(*token.as_bytes()),
            (None, Some(party)) => Self::Party(party),
            (None, None) => Self::Anonymous,
        }
    }
}

impl FileReader {
    pub(crate) fn of_leg(leg: &Leg) -> Self {
        Self::Leg(Self::number_of(leg))
    }

    /// The remote counts too, so that a link which is pointed elsewhere ends the URLs of its old place.
    pub(crate) fn number_of(leg: &Leg) -> u64 {
        Digest::of(&[leg.id.to_string().as_bytes(), leg.remote.as_bytes()]).short()
    }

    pub(crate) fn of_exporter(caller: &Caller) -> Self {
        Self::Exporter(ReaderIdentity::of(caller))
    }

    pub(crate) fn of_caller(caller: &Caller) -> Self {
        Self::Caller {
            identity: ReaderIdentity::of(caller),
            network_address: caller.network_address,
            via: caller.via.map(str::to_owned),
            is_on_trust: caller.is_on_trust,
            expires: caller.expires.map(|time| time.as_second()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_are_written_as_the_urls_that_people_hold_have_them() {
        let written = |reader: FileReader| hex::encode(postcard::to_stdvec(&reader).unwrap());
        let caller = |identity| FileReader::Caller {
            identity,
            network_address: Some([10, 0, 0, 1].into()),
            via: Some("z".into()),
            is_on_trust: true,
            expires: Some(1),
        };
        assert_eq!(written(FileReader::Leg(300)), "00ac02");
        assert_eq!(
            written(caller(ReaderIdentity::Anonymous)),
            "010001000a00000101017a010102"
        );
        let bob = ReaderIdentity::Party("bob".parse().unwrap());
        assert!(written(caller(bob)).starts_with("010103626f6201"));
        assert!(written(caller(ReaderIdentity::Token([7; 16]))).starts_with("01020707"));
    }
}
