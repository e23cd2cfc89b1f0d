//! Who wrote a mail, as far as our MTA bears it out.

use windrose_core::policy::{Claim, Proof};

use super::Transaction;
use crate::endpoint;
use crate::local::LocalPart;
use crate::mail::{Head, VerificationError, VerificationRequest};

const MAX_CLAIM_BYTES: usize = 256;

/// A mail's author, for one of its recipients: a signature proves the author only to the lists that
/// it names.
pub(crate) struct Author {
    pub(crate) claim: Claim,
    /// This is set if the MTA's word could have verified this address, and did not.
    pub(super) verification_error: Option<VerificationError>,
}

pub(super) fn author_of(
    transaction: &Transaction<'_>,
    head: &Head,
    recipient: &LocalPart,
) -> Author {
    let written = head
        .from
        .clone()
        .unwrap_or_else(|| transaction.sender.to_lowercase());
    let name = head.name.clone();
    let mut verification_error = None;
    let verified_domains = &transaction.service.settings.verified_domains;
    if let Some(authserv_id) = transaction.authserv_id()
        && let Some(mailbox) = endpoint::spell_mailbox(&written)
        && head.has_sole_author
        && verified_domains
            .iter()
            .any(|domain| domain == endpoint::domain_of(&mailbox))
    {
        let is_list = |address: &str| match transaction.local_in(address) {
            Some(Ok(local)) => local == *recipient,
            _ => false,
        };
        let request = VerificationRequest {
            authserv_id,
            domain: endpoint::domain_of(&mailbox),
            is_authors_login: &|login| is_login_of(transaction, login, &mailbox),
            is_list: &is_list,
        };
        match head.evidence.verify(&request) {
            Ok(()) => {
                return Author {
                    claim: Claim {
                        name,
                        ..endpoint::proved(&mailbox)
                    },
                    verification_error: None,
                };
            }
            Err(found) => verification_error = Some(found),
        }
    }
    let claimed = match written.as_str() {
        "" => "anonymous",
        written => &written[..written.floor_char_boundary(MAX_CLAIM_BYTES)],
    };
    Author {
        claim: Claim {
            address: endpoint::address(claimed),
            proof: Proof::None,
            name,
            handle: None,
        },
        verification_error,
    }
}

/// Returns the author of a mail whose headers have not come yet.
pub(super) fn envelope_author(transaction: &Transaction<'_>, recipient: &LocalPart) -> Author {
    author_of(transaction, &Head::default(), recipient)
}

/// A login is a whole address, or the name of the principal that has the address. A `+tag` makes no
/// difference.
fn is_login_of(transaction: &Transaction<'_>, login: &str, mailbox: &str) -> bool {
    let untagged = mailbox
        .split_once('+')
        .map(|(name, _)| format!("{name}@{}", endpoint::domain_of(mailbox)));
    has_mailbox(transaction, login, mailbox)
        || untagged.is_some_and(|untagged| has_mailbox(transaction, login, &untagged))
}

fn has_mailbox(transaction: &Transaction<'_>, login: &str, mailbox: &str) -> bool {
    if login.contains('@') {
        return endpoint::spell_mailbox(login).is_some_and(|address| address == mailbox);
    }
    let service = transaction.service;
    let holder = service.port.control().identify(endpoint::proved(mailbox));
    match (holder.principal(), &service.settings.verified_domains[..]) {
        (Some(principal), _) => principal.as_str() == login,
        // With one domain, the name can mean only one mailbox.
        (None, [domain]) => mailbox == format!("{login}@{domain}"),
        (None, _) => false,
    }
}
