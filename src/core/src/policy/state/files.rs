//! Whether a file's URL still holds.

use jiff::Timestamp;

use super::PolicyState;
use super::conversations::Actor;
use crate::model::{Digest, Entry, Leg, SubscriptionId};
use crate::policy::directory::Caller;
use crate::policy::files::{FileReader, ReaderIdentity};

impl PolicyState {
    /// Whom the URLs of a delivery stand for. Nobody is given a path alone, since only HTTP's readers can use that.
    pub(crate) fn file_reader_at(
        &self,
        leg: Option<&Leg>,
        subscription: Option<SubscriptionId>,
    ) -> Option<FileReader> {
        self.setup.files.public_url.as_ref()?;
        if let Some(leg) = leg {
            return Some(FileReader::of_leg(leg));
        }
        let subscription = self.subscriptions.get(subscription?)?;
        Some(FileReader::of_caller(&self.caller_of(subscription)))
    }

    /// Whether the one for whom a URL was signed may read its event now.
    pub(crate) fn may_fetch(&self, reader: &FileReader, entry: &Entry) -> bool {
        match reader {
            FileReader::Leg(number) => self
                .legs
                .above(&entry.event.channel)
                .filter(|route| FileReader::number_of(&route.leg) == *number)
                .any(|route| self.may_quote_at(&route.target, entry)),
            FileReader::Exporter(identity) => {
                self.identify_reader(identity).is_some_and(|caller| {
                    let event = &entry.event;
                    let is_theirs = [&event.sender.party(), &event.recipient]
                        .contains(&&caller.party())
                        && !caller.is_disabled;
                    (caller.admin || is_theirs) && !self.erasures.hide(event)
                })
            }
            FileReader::Caller {
                expires: Some(expires),
                ..
            } if *expires <= Timestamp::now().as_second() => false,
            FileReader::Caller {
                identity,
                network_address,
                via,
                is_on_trust,
                ..
            } => self.identify_reader(identity).is_some_and(|known| {
                let caller = Caller {
                    network_address: *network_address,
                    via: via
                        .as_ref()
                        .and_then(|via| self.directory.scheme_named(via).ok()),
                    is_on_trust: *is_on_trust,
                    ..known
                };
                self.may_see(&Actor::direct(caller), entry)
            }),
        }
    }

    fn identify_reader(&self, identity: &ReaderIdentity) -> Option<Caller> {
        match identity {
            ReaderIdentity::Anonymous => Some(Caller::anonymous()),
            ReaderIdentity::Party(party) => Some(self.directory.caller_for(party)),
            ReaderIdentity::Token(digest) => {
                let holder = self
                    .directory
                    .holder_of_digest(Digest::starting(digest), Timestamp::now())?;
                Some(self.directory.member(holder))
            }
        }
    }
}
