//! Proving that one can read what is sent to an address.
//!
//! A code is a keyed digest of its purpose and the hour, so none needs storing.

use std::time::Duration;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use crate::log::store::StoreError;
use crate::log::stored::tables::CODE_KEY;
use crate::log::{Records, SigningKey};
use crate::model::{Address, Digest, PrincipalName};
use crate::policy::Subscription;
use crate::runtime::RateLimit;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
/// A code holds in its own hour and the next.
pub(crate) const LONGEST_LIFE: Duration = HOUR.saturating_mul(2);
/// These limits keep anybody from using the gateway to pester a stranger, or many.
const HOURLY_TO_ONE_ADDRESS: u32 = 5;
const HOURLY_FOR_ONE_CALLER: u32 = 60;

pub(crate) enum Purpose<'a> {
    Subscription(&'a Subscription),
    Joining(&'a Address, &'a PrincipalName),
}

/// Makes and checks codes, and limits how many codes, links and answers are sent.
pub(crate) struct Codes {
    signing_key: SigningKey,
    /// Each limit is keyed by the kind of message, and by the address or the caller.
    to_one_address: RateLimit<Digest>,
    for_one_caller: RateLimit<Digest>,
}

impl Codes {
    pub(crate) async fn open(records: &Records) -> Result<Self, StoreError> {
        Ok(Self::new(SigningKey::open(records, CODE_KEY).await?))
    }

    fn new(signing_key: SigningKey) -> Self {
        Self {
            signing_key,
            to_one_address: RateLimit::new(HOURLY_TO_ONE_ADDRESS, HOUR),
            for_one_caller: RateLimit::new(HOURLY_FOR_ONE_CALLER, HOUR),
        }
    }

    /// Makes bytes that only this gateway can, and that it can make again of the same parts.
    pub(crate) fn token_bytes(&self, parts: &[&[u8]]) -> Vec<u8> {
        let subject = Digest::of(parts).to_string();
        let halves = ["token", "token's end"].map(|half| self.signing_key.mark(half, &subject));
        let bytes = halves.iter().flat_map(Digest::as_bytes);
        bytes.copied().take(24).collect()
    }

    pub(crate) fn is_right(&self, typed: &str, purpose: &Purpose<'_>) -> bool {
        self.is_right_at(typed, purpose, Timestamp::now())
    }

    fn is_right_at(&self, typed: &str, purpose: &Purpose<'_>, now: Timestamp) -> bool {
        let typed = typed.trim().to_ascii_lowercase();
        [hour_of(now), hour_of(now) - 1]
            .into_iter()
            .any(|hour| SigningKey::is_same(&self.code(purpose, hour), &typed))
    }

    pub(crate) fn code(&self, purpose: &Purpose<'_>, hour: i64) -> String {
        let purpose = match purpose {
            Purpose::Subscription(subscription) => format!("subscription {}", subscription.id),
            Purpose::Joining(address, principal) => format!("join {principal} {address}"),
        };
        let parts = [purpose.as_bytes(), &hour.to_be_bytes()];
        let mark = self.signing_key.mark_parts(&parts);
        format!("{:016x}", mark.short())
    }

    /// Gives a number that nobody else can work out from `nonce`.
    pub(crate) fn mask(&self, nonce: u64) -> u64 {
        let parts = [&b"mask"[..], &nonce.to_be_bytes()];
        self.signing_key.mark_parts(&parts).short()
    }

    /// Counts one code to an address that has not asked for it provably.
    pub(crate) fn count_code(&self, asker: &str, to: &Address) -> ControlResult<()> {
        self.count_for_caller("codes", asker)?;
        self.count_to_address("codes", to)
    }

    pub(crate) fn count_link(&self, asker: &str, to: &Address) -> ControlResult<()> {
        self.count_for_caller("links", asker)?;
        self.count_to_address("links", to)
    }

    pub(crate) fn count_for_caller(&self, what: &str, asker: &str) -> ControlResult<()> {
        let key = Digest::of(&[what.as_bytes(), asker.as_bytes()]);
        if self.for_one_caller.admits(key) {
            return Ok(());
        }
        let why = format!(
            "{HOURLY_FOR_ONE_CALLER} {what} an hour are sent for one caller; use the last one, or wait"
        );
        Err(ControlError::TooMany(why))
    }

    pub(crate) fn count_to_address(&self, what: &str, to: &Address) -> ControlResult<()> {
        let key = Digest::of(&[what.as_bytes(), to.as_str().as_bytes()]);
        if self.to_one_address.admits(key) {
            return Ok(());
        }
        let why = format!(
            "{HOURLY_TO_ONE_ADDRESS} {what} an hour are sent to one address; use the last one, or wait"
        );
        Err(ControlError::TooMany(why))
    }
}

pub(crate) fn wrong_code() -> ControlError {
    ControlError::invalid("that code is wrong or too old; ask again for a new one")
}

pub(crate) fn hour_of(time: Timestamp) -> i64 {
    time.as_second() / HOUR.as_secs().cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_holds_for_its_own_purpose_and_an_hour_or_two() {
        let codes = Codes::new(SigningKey::new(&[7; 32]));
        let address = "chat:a@b".parse().unwrap();
        let alice = "alice".parse().unwrap();
        let bob = "bob".parse().unwrap();
        let sent: Timestamp = "2030-01-01T12:59:59Z".parse().unwrap();
        let code = codes.code(&Purpose::Joining(&address, &alice), hour_of(sent));
        let typed = format!(" {}\n", code.to_uppercase());
        let holds = |principal, after| {
            codes.is_right_at(&typed, &Purpose::Joining(&address, principal), sent + after)
        };
        assert!(
            holds(&alice, HOUR) && !holds(&alice, LONGEST_LIFE) && !holds(&bob, Duration::ZERO)
        );
    }
}
