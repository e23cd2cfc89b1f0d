//! How far each destination has got, as it is stored.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::log::store::{Expect, StoreError};
use crate::log::{Log, Records};
use crate::model::{Cursor, Target};

const SUFFIX: &str = "/cursor";

/// The serde form is the stored format.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedCursor(pub(crate) Target, pub(crate) Cursor);

impl SavedCursor {
    pub(crate) fn key(target: &Target) -> String {
        format!("{}{SUFFIX}", target.key())
    }

    pub(crate) fn is_named_by(key: &str) -> bool {
        key.ends_with(SUFFIX) && (key.starts_with("leg/") || key.starts_with("endpoint/"))
    }

    pub(crate) async fn of_endpoints(
        records: &Records,
    ) -> Result<HashMap<Target, Cursor>, StoreError> {
        Ok(records
            .list("endpoint/")
            .await?
            .into_iter()
            .map(|Self(target, cursor)| (target, cursor))
            .collect())
    }

    pub(crate) async fn save(self, log: &Log) -> Result<(), StoreError> {
        let key = Self::key(&self.0);
        if log.is_alone() {
            return log
                .records
                .put(&key, Expect::Anything, &self)
                .await
                .map(drop);
        }
        // A write that was on its way when the lease ended must not undo the next holder's.
        let advance = |saved: &mut Option<Self>| {
            *saved = Some(Self(
                self.0.clone(),
                saved.as_ref().map_or(self.1, |saved| saved.1.max(self.1)),
            ));
        };
        log.records.update(&key, advance).await
    }
}
