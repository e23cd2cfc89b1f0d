//! Proving that one can read what is sent to an address.
//!
//! A code is a keyed digest of its purpose and the hour, so none needs storing.

use std::time::Duration;

use hashlink::LruCache;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::notices::Notice;
use super::{Answer, Desk, Objection};
use crate::records::Records;
use crate::store::StoreError;
use crate::subscription::Subscription;
use crate::{Address, Digest, Party, PrincipalName};

const HOUR: Duration = Duration::from_secs(3600);
/// A code holds in its own hour and the next.
pub(super) const LONGEST_LIFE: Duration = HOUR.saturating_mul(2);
/// So that nobody can use the gateway to pester a stranger, or many.
const HOURLY_TO_ONE_ADDRESS: u32 = 5;
const HOURLY_FOR_ONE_CALLER: u32 = 60;
const COUNTED: usize = 16 * 1024;

pub(super) enum Purpose<'a> {
    Subscription(&'a Subscription),
    Joining(&'a Address, &'a PrincipalName),
}

pub(crate) struct Codes {
    key: [u8; 32],
    /// By hour and by address or caller.
    sent: Mutex<LruCache<(i64, Digest), u32>>,
}

impl Codes {
    pub(crate) async fn open(records: &Records) -> Result<Self, StoreError> {
        Ok(Self {
            key: records.get_or_put("code-key", rand::random()).await?,
            sent: Mutex::new(LruCache::new(COUNTED)),
        })
    }

    pub(super) fn is_right(&self, typed: &str, purpose: &Purpose<'_>) -> bool {
        self.is_right_at(typed, purpose, Timestamp::now())
    }

    fn is_right_at(&self, typed: &str, purpose: &Purpose<'_>, now: Timestamp) -> bool {
        // Comparing digests keeps the time that it takes from telling anything.
        let digest = |code: &str| Digest::of(&[code.trim().to_ascii_lowercase().as_bytes()]);
        [hour_of(now), hour_of(now) - 1].into_iter().any(|hour| digest(&self.code(purpose, hour)) == digest(typed))
    }

    fn code(&self, purpose: &Purpose<'_>, hour: i64) -> String {
        let purpose = match purpose {
            Purpose::Subscription(subscription) => format!("subscription {}", subscription.id),
            Purpose::Joining(address, principal) => format!("join {principal} {address}"),
        };
        format!("{:016x}", Digest::of(&[&self.key, purpose.as_bytes(), &hour.to_be_bytes()]).short())
    }

    /// Counts one message to an address that has not asked for it provably.
    pub(super) fn ration(&self, asker: &str, to: &Address) -> Answer<()> {
        let hour = hour_of(Timestamp::now());
        self.count("codes an hour are sent for one caller", asker, hour, HOURLY_FOR_ONE_CALLER)?;
        self.count("codes an hour are sent to one address", to.as_str(), hour, HOURLY_TO_ONE_ADDRESS)
    }

    pub(super) fn ration_links(&self, asker: &str, to: &Address) -> Answer<()> {
        let hour = hour_of(Timestamp::now());
        self.count("links an hour are sent for one caller", asker, hour, HOURLY_FOR_ONE_CALLER)?;
        self.count("links an hour are sent to one address", to.as_str(), hour, HOURLY_TO_ONE_ADDRESS)
    }

    pub(super) fn ration_own(&self, to: &Address) -> Answer<()> {
        self.count(
            "codes an hour are sent on its own request",
            to.as_str(),
            hour_of(Timestamp::now()),
            HOURLY_FOR_ONE_CALLER,
        )
    }

    fn count(&self, what: &str, name: &str, hour: i64, most: u32) -> Answer<()> {
        let mut sent = self.sent.lock();
        let key = (hour, Digest::of(&[what.as_bytes(), name.as_bytes()]));
        let count = sent.get(&key).copied().unwrap_or(0);
        if count >= most {
            return Err(Objection::TooMany(format!("{most} {what}; use the last one, or wait")));
        }
        sent.insert(key, count + 1);
        Ok(())
    }
}

impl Desk {
    pub(super) fn asker(&self) -> String {
        self.caller.party().map_or_else(|| format!("{:?}", self.caller.network_address), |party| party.to_string())
    }

    pub(super) async fn send_code(&self, to: &Address, purpose: &Purpose<'_>) -> Answer<()> {
        let (codes, hour) = (&self.core.codes, hour_of(Timestamp::now()));
        codes.ration(&self.asker(), to)?;
        let code = codes.code(purpose, hour);
        let (subject, command, details) = match purpose {
            Purpose::Subscription(Subscription { id, terms, .. }) => (
                format!("{} asks to have a channel's messages sent to this address", terms.holder_in_words()),
                format!("subscription confirm {id} {code}"),
                json!({"subscription": id, "code": code}),
            ),
            Purpose::Joining(address, principal) => (
                format!("{principal} says that this address is theirs"),
                format!("address confirm {address} {code}"),
                json!({"address": address, "principal": principal, "code": code}),
            ),
        };
        let advice = format!(
            "If that is you, enter the code {code} within the hour, or run: windrose {command}\nIf not, give the code to nobody."
        );
        self.core.open_endpoint(to).await?;
        let notice = Notice { tag: "code", subject, advice, details, ttl: Some(HOUR), ..Notice::default() };
        Ok(self.core.tell(Party::Outsider(to.clone()), &notice).await?)
    }
}

pub(super) fn wrong_code() -> Objection {
    Objection::Invalid("that code is wrong or too old; ask again for a new one".into())
}

fn hour_of(time: Timestamp) -> i64 {
    time.as_second() / HOUR.as_secs().cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_holds_for_its_own_purpose_and_an_hour_or_two() {
        let codes = Codes { key: [7; 32], sent: Mutex::new(LruCache::new(1)) };
        let (address, alice, bob) = ("chat:a@b".parse().unwrap(), "alice".parse().unwrap(), "bob".parse().unwrap());
        let sent: Timestamp = "2030-01-01T12:59:59Z".parse().unwrap();
        let typed = format!(" {}\n", codes.code(&Purpose::Joining(&address, &alice), hour_of(sent)).to_uppercase());
        let holds = |principal, after| codes.is_right_at(&typed, &Purpose::Joining(&address, principal), sent + after);
        assert!(holds(&alice, HOUR) && !holds(&alice, LONGEST_LIFE) && !holds(&bob, Duration::ZERO));
    }
}
