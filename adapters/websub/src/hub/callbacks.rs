//! What WebSub knows of a subscription and the core does not. Its URLs and secret stay out of the
//! outlet's name.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};
use url::Url;
use windrose_core::adapter::Port;
use windrose_core::control::ControlError;
use windrose_core::log::store::StoreError;
use windrose_core::model::{Address, Cursor, Digest};
use windrose_core::policy::Reach;
use windrose_core::policy::{EndpointError, ParsedEndpoint};

use super::topics::key_of;

const SCHEME: &str = "websub";
const RECORDS: &str = "callback/";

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

/// The stored callbacks, cached. The cache changes only after the store has.
#[derive(Clone)]
pub(super) struct Callbacks {
    known: Arc<RwLock<HashMap<Address, Arc<Callback>>>>,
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
    pub(super) fn new() -> Self {
        Self {
            known: Arc::default(),
            locks: Arc::new(std::array::from_fn(|_| Mutex::new(()))),
        }
    }

    pub(super) async fn restore(&self, port: &Port) -> Result<(), StoreError> {
        let known = Arc::clone(&self.known);
        port.observe(RECORDS, move |[old, new]: [Option<Arc<Callback>>; 2]| {
            let mut known = known.write();
            if let Some(old) = old {
                known.remove(&old.outlet);
            }
            if let Some(new) = new {
                known.insert(new.outlet.clone(), new);
            }
        });
        let stored = port.recall_all::<Arc<Callback>>(RECORDS).await?;
        self.known.write().extend(
            stored
                .into_iter()
                .map(|callback| (callback.outlet.clone(), callback)),
        );
        Ok(())
    }

    pub(super) fn get(&self, outlet: &Address) -> Option<Arc<Callback>> {
        self.known.read().get(outlet).cloned()
    }

    /// Hold this to call [`Self::keep`] or [`Self::end`].
    pub(super) async fn lock(&self, outlet: &Address) -> MutexGuard<'_, ()> {
        self.locks[usize::from(digest_of(outlet).as_bytes()[0])]
            .lock()
            .await
    }

    pub(super) async fn keep(&self, port: &Port, callback: Callback) -> Result<(), StoreError> {
        port.remember(&record_of(&callback.outlet), &callback)
            .await?;
        self.known
            .write()
            .insert(callback.outlet.clone(), Arc::new(callback));
        Ok(())
    }

    pub(super) async fn end(&self, port: &Port, outlet: &Address) -> Result<(), ControlError> {
        port.close_outlet(outlet).await?;
        Ok(self.forget(port, outlet).await?)
    }

    pub(super) async fn forget_ended(&self, port: &Port, now: Timestamp) -> Result<(), StoreError> {
        let ended: Vec<Address> = self
            .known
            .read()
            .values()
            .filter(|it| it.ends <= now)
            .map(|it| it.outlet.clone())
            .collect();
        for outlet in ended {
            let _guard = self.lock(&outlet).await;
            if self
                .get(&outlet)
                .is_some_and(|callback| callback.ends <= now)
            {
                self.forget(port, &outlet).await?;
            }
        }
        Ok(())
    }

    async fn forget(&self, port: &Port, outlet: &Address) -> Result<(), StoreError> {
        port.forget(&record_of(outlet)).await?;
        self.known.write().remove(outlet);
        Ok(())
    }
}

fn digest_of(outlet: &Address) -> Digest {
    Digest::of(&[outlet.as_str().as_bytes()])
}

fn record_of(outlet: &Address) -> String {
    format!("{RECORDS}{}", digest_of(outlet))
}
