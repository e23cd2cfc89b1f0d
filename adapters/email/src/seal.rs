//! Tokens that only this gateway can make. They are hexadecimal, so that they survive case folding.

use windrose_core::{Digest, SubscriptionId};

use crate::Link;
use crate::local::Purpose;

/// In every token.
const LEAST_DIGITS: usize = 32;

pub(crate) struct Seal(pub(crate) [u8; 32]);

impl Seal {
    /// A token that says nothing of its subject.
    pub(crate) fn mark(&self, purpose: Purpose, subject: &str) -> String {
        Digest::of(&[&self.0, purpose.prefix().as_bytes(), subject.as_bytes()]).to_string()
    }

    /// It changes when the link's name or remote does.
    pub(crate) fn mark_link(&self, purpose: Purpose, link: &Link) -> String {
        self.mark(purpose, &format!("{} {}", link.leg.id(), link.remote))
    }

    /// Short enough for a local part.
    pub(crate) fn sign(&self, purpose: Purpose, subscription: SubscriptionId) -> String {
        format!("{subscription}{:.20}", self.mark(purpose, &subscription.to_string()))
    }

    pub(crate) fn open(&self, purpose: Purpose, token: &str) -> Option<SubscriptionId> {
        token.get(..LEAST_DIGITS)?.parse().ok().filter(|id| is_same(&self.sign(purpose, *id), token))
    }
}

/// Comparing digests keeps the time that it takes from telling anything.
pub(crate) fn is_same(ours: &str, shown: &str) -> bool {
    Digest::of(&[ours.as_bytes()]) == Digest::of(&[shown.as_bytes()])
}

/// Where the first token stands that is part of an address, or of a link to one of our pages.
fn find_token(text: &[u8]) -> Option<std::ops::Range<usize>> {
    let leads = [Purpose::Post, Purpose::Link, Purpose::Confirm, Purpose::Leave].map(Purpose::prefix);
    let token_at = |start: usize| {
        let follows = |lead: &&str| {
            start.checked_sub(lead.len()).is_some_and(|at| text[at..start].eq_ignore_ascii_case(lead.as_bytes()))
        };
        leads.iter().chain(&["/mail/confirm/", "/mail/unsubscribe/"]).find(|lead| follows(lead))?;
        let digits = text[start..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        (digits >= LEAST_DIGITS).then_some(start..start + digits)
    };
    (1..text.len()).filter(|start| matches!(text[start - 1], b'-' | b'/')).find_map(token_at)
}

pub(crate) fn holds_token(bytes: &[u8]) -> bool {
    find_token(bytes).is_some()
}

/// For text that others will read.
pub(crate) fn without_tokens(mut text: &str) -> String {
    let mut cleaned = String::new();
    while let Some(token) = find_token(text.as_bytes()) {
        cleaned.extend([&text[..token.start], "…"]);
        text = &text[token.end..];
    }
    cleaned + text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::local::Local;

    #[test]
    fn a_token_opens_only_for_its_own_purpose_and_key() {
        let (seal, id) = (Seal([1; 32]), "00112233445566778899aabbccddeeff".parse().unwrap());
        let token = seal.sign(Purpose::Bounce, id);
        assert!(Local::Keyed(Purpose::Bounce, token.clone()).fits());
        assert_eq!(seal.open(Purpose::Bounce, &token), Some(id));
        assert_eq!(seal.open(Purpose::Leave, &token), None);
        assert_eq!(seal.open(Purpose::Bounce, &token[..32]), None);
        assert_eq!(Seal([2; 32]).open(Purpose::Bounce, &token), None);
    }

    #[test]
    fn tokens_are_taken_out_of_text_and_other_digits_stay() {
        let digits = "0123456789abcdef".repeat(2);
        let text = format!("To: POST--{digits}@x, https://x/mail/confirm/{digits}. --{digits} post--abc");
        assert_eq!(without_tokens(&text), format!("To: POST--…@x, https://x/mail/confirm/…. --{digits} post--abc"));
    }
}
