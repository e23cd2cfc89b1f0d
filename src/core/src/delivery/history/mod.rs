//! What is kept so that a trace can tell what happened, with no write for each delivery.
//!
//! A destination was sent an event if its terms selected the event, its cursor passed the event
//! under those terms, and neither an omission nor a dead letter says otherwise. Terms are written
//! down when they end. An omission is written down when it begins and when it ends.

mod periods;

pub(crate) use self::periods::{
    close_link_terms, count_selected, drop_ended_terms, drop_outlived, ended_terms_above,
    ended_terms_of, open_link_terms, save_ended_terms,
};
use crate::log::Records;
use crate::log::store::StoreError;
use crate::log::stored::tables::HISTORY_START;
use crate::model::Cursor;

/// The history covers the events after this cursor. Format 1 kept none.
pub(crate) async fn history_start(records: &Records) -> Result<Cursor, StoreError> {
    let head = *records.store.head().borrow();
    records.get_or_put(&HISTORY_START.only(), head).await
}
