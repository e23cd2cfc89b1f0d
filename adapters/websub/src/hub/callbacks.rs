//! What WebSub knows of a subscription and the core does not. Its URLs and secret stay out of the
//! outlet's name.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};
use url::Url;
use windrose_core::adapter::{Mirror, Port};
use windrose_core::control::ControlError;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Address, Cursor, Digest};
use windrose_core::policy::{EndpointError, ParsedEndpoint, Reach};

use super::topics::key_of;

const SCHEME: &str = "websub";
const CALLBACKS: Table<Address, Callback> = Table::new("callback/", Format::V1, |outlet| {
    digest_of(outlet).to_string()
});

/// The serde form is the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Callback {
    pub(super) outlet: Address,
    pub(super) url: String,
    /// The topic is kept as the subscriber spelled it.
    pub(super) topic: String,
    pub(super) hub: String,
    pub(super) secret: Option<String>,
    /// The log had this head when the callback was last verified.
    pub(super) asked: Cursor,
    pub(super) ends: Timestamp,
}

#[derive(Clone)]
pub(super) struct Callbacks {
    stored: Arc<Mirror<Address, Callback>>,
    /// Changes to one outlet take turns.
    locks: Arc<[Mutex<()>; 256]>,
}

pub(crate) fn reach() -> Reach {
    Reach::new(SCHEME, parse_outlet).hosted()
}

/// All callbacks on one host count as the outlets of one person.
fn parse_outlet(name: &str) -> Result<ParsedEndpoint, EndpointError> {
    Ok(ParsedEndpoint {
        person: name.rsplit_once('/').map(|(host, _)| host.to_owned()),
        ..ParsedEndpoint::plain(name)
    })
}

pub(super) fn outlet_for(topic: &Url, callback: &Url) -> Address {
    let key = Digest::of(&[key_of(topic).as_bytes(), key_of(callback).as_bytes()]);
    Address::new(
        SCHEME,
        &format!("//{}/{key}", callback.host_str().unwrap_or_default()),
    )
}

impl Callbacks {
    pub(super) fn new(port: &Port) -> Self {
        Self {
            stored: Arc::new(Mirror::new(port, &CALLBACKS, |callback| &callback.outlet)),
            locks: Arc::new(std::array::from_fn(|_| Mutex::new(()))),
        }
    }

    pub(super) async fn restore(&self) -> Result<(), StoreError> {
        self.stored.load().await
    }

    pub(super) fn get(&self, outlet: &Address) -> Option<Arc<Callback>> {
        self.stored.get(outlet)
    }

    /// Hold this to call [`Self::keep`] or [`Self::end`].
    pub(super) async fn lock(&self, outlet: &Address) -> MutexGuard<'_, ()> {
        self.locks[usize::from(digest_of(outlet).as_bytes()[0])]
            .lock()
            .await
    }

    pub(super) async fn keep(&self, callback: Callback) -> Result<(), StoreError> {
        self.stored.put(callback).await
    }

    pub(super) async fn end(&self, port: &Port, outlet: &Address) -> Result<(), ControlError> {
        port.close_outlet(outlet).await?;
        Ok(self.stored.delete(outlet).await?)
    }

    pub(super) async fn forget_ended(&self, now: Timestamp) -> Result<(), StoreError> {
        let has_ended = |callback: &Callback| callback.ends <= now;
        for outlet in self.stored.keys_where(has_ended) {
            let _guard = self.lock(&outlet).await;
            // It may have been renewed meanwhile.
            if self.get(&outlet).as_deref().is_some_and(has_ended) {
                self.stored.delete(&outlet).await?;
            }
        }
        Ok(())
    }
}

fn digest_of(outlet: &Address) -> Digest {
    Digest::of(&[outlet.as_str().as_bytes()])
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            CALLBACKS
                .key(
                    &"websub://127.0.0.1/47ad8fa244039b8b57d5d05bf3bfae9c"
                        .parse()
                        .unwrap()
                )
                .as_str(),
            "callback/828c3138f66eb824d37103e4977717fa"
        );
        assert_golden("callbacks", &CALLBACKS);
    }
}
