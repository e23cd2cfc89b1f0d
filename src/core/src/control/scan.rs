//! Reading for a protocol that keeps its own account of which events are still there.

use super::error::ControlResult;
use super::session::Session;
use crate::log::store::{Lookup, Page};
use crate::model::{Channel, Cursor, Depth, Entry, EventId, Scope};
use crate::policy::Action;

/// Some of exactly one channel's broadcasts, also those past their `ttl`, and whether the rules
/// hid none from the caller. Call [`Session::note_read`] for those that the caller is then given.
pub async fn read(
    session: &Session,
    channel: &Channel,
    after: Cursor,
    limit: usize,
) -> ControlResult<(Page, bool)> {
    let services = &session.services;
    session.require(Action::Subscribe(Depth::Exact), channel)?;
    let scope = Scope::exact(channel.clone());
    let scopes = [scope.clone()].into();
    let mut page = services.log.store.read(scopes, after, limit).await?;
    services
        .items
        .drop_pushed_off(&mut page.entries, Cursor::END)
        .await?;
    let is_whole = {
        let state = services.policy.read();
        let hidden = state.rules.hidden_through(channel);
        page.entries.retain(|entry| {
            entry.event.is_broadcast() && entry.cursor > hidden && state.stands(entry)
        });
        let standing = page.entries.len();
        page.entries
            .retain(|entry| state.clears(&session.caller, &scope, entry));
        page.entries.len() == standing
    };
    session.show_files(&mut page.entries).await?;
    Ok((page, is_whole))
}

/// One event, if [`read`] would give it.
pub async fn look_up(
    session: &Session,
    channel: &Channel,
    id: EventId,
) -> ControlResult<Option<Entry>> {
    let Some(found) = session.services.log.store.find(Lookup::Id(id)).await? else {
        return Ok(None);
    };
    let (page, _) = read(session, channel, found.cursor.just_before(), 1).await?;
    let mut entries = page.entries.into_iter();
    Ok(entries.find(|entry| entry.cursor == found.cursor))
}
