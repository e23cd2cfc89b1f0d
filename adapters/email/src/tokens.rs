//! Tokens that only this gateway can make. They are hexadecimal, so that they survive case folding.

use windrose_core::log::SigningKey;
use windrose_core::model::{EventId, SubscriptionId};

use crate::Link;
use crate::local::Purpose;

/// Every token has at least this many digits.
pub(crate) const LEAST_DIGITS: usize = 32;

pub(crate) struct Tokens(pub(crate) SigningKey);

impl Tokens {
    /// Makes a token that says nothing of its subject.
    pub(crate) fn mark(&self, purpose: Purpose, subject: &str) -> String {
        self.0.mark(purpose.prefix(), subject).to_string()
    }

    /// The token changes when the link's name or remote does.
    pub(crate) fn mark_link(&self, purpose: Purpose, link: &Link) -> String {
        self.mark(purpose, &format!("{} {}", link.leg.id(), link.remote))
    }

    /// The token is short enough for a local part.
    pub(crate) fn sign(&self, purpose: Purpose, subscription: SubscriptionId) -> String {
        format!(
            "{subscription}{:.20}",
            self.mark(purpose, &subscription.to_string())
        )
    }

    pub(crate) fn open(&self, purpose: Purpose, token: &str) -> Option<SubscriptionId> {
        let id = token.get(..LEAST_DIGITS)?.parse().ok()?;
        let is_ours = SigningKey::is_same(&self.sign(purpose, id), token);
        is_ours.then_some(id)
    }

    /// Names the personal message that a mail answers. It proves nothing of who wrote that mail.
    pub(crate) fn sign_reply(&self, message: EventId) -> String {
        let digits = hex::encode(message.as_bytes());
        format!("{digits}{:.20}", self.mark(Purpose::Reply, &digits))
    }

    pub(crate) fn open_reply(&self, token: &str) -> Option<EventId> {
        let id = token.get(..LEAST_DIGITS)?.parse().ok()?;
        SigningKey::is_same(&self.sign_reply(id), token).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::local::LocalPart;

    #[test]
    fn a_reply_address_fits_and_opens_for_no_other_message() {
        let tokens = Tokens(SigningKey::new(&[1; 32]));
        let id = EventId::generate();
        let token = tokens.sign_reply(id);
        assert!(LocalPart::Keyed(Purpose::Reply, token.clone()).fits());
        assert_eq!(tokens.open_reply(&token), Some(id));
        let other = hex::encode(EventId::generate().as_bytes());
        assert_eq!(tokens.open_reply(&(other + &token[LEAST_DIGITS..])), None);
    }

    #[test]
    fn a_token_opens_only_for_its_own_purpose_and_key() {
        let signing_key = Tokens(SigningKey::new(&[1; 32]));
        let id = "00112233445566778899aabbccddeeff".parse().unwrap();
        let token = signing_key.sign(Purpose::Bounce, id);
        assert!(LocalPart::Keyed(Purpose::Bounce, token.clone()).fits());
        assert_eq!(signing_key.open(Purpose::Bounce, &token), Some(id));
        assert_eq!(signing_key.open(Purpose::Leave, &token), None);
        assert_eq!(signing_key.open(Purpose::Bounce, &token[..32]), None);
        assert_eq!(
            Tokens(SigningKey::new(&[2; 32])).open(Purpose::Bounce, &token),
            None
        );
    }
}
