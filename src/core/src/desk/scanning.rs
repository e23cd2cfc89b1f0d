//! Reading for a protocol that keeps its own account of which events are still there.

use super::{Answer, Desk};
use crate::store::{Cursor, Entry, Lookup, Page};
use crate::{Action, Channel, Depth, EventId, Scope};

impl Desk {
    /// Like [`Self::may`], but a refusal says why, and is noted.
    pub fn insist(&self, action: Action, channel: &Channel) -> Answer<()> {
        if self.may(action, channel) { Ok(()) } else { self.require(action, channel) }
    }

    /// Some of exactly one channel's broadcasts, also those past their `ttl`, and whether the rules
    /// hid none from the caller. Call [`Self::note_read`] for those that the caller is then given.
    pub async fn scan(&self, channel: &Channel, after: Cursor, limit: usize) -> Answer<(Page, bool)> {
        self.require(Action::Subscribe(Depth::Exact), channel)?;
        let scope = Scope::exact(channel.clone());
        let mut page = self.core.store.read([scope.clone()].into(), after, limit).await?;
        self.core.drop_pushed_off(&mut page.entries, Cursor::END).await?;
        let state = self.core.state.read();
        let hidden = state.rules.hidden_through(channel);
        page.entries.retain(|entry| entry.event.is_broadcast() && entry.cursor > hidden && state.stands(entry));
        let is_whole = page.entries.extract_if(.., |entry| !state.clears(&self.caller, &scope, entry)).count() == 0;
        Ok((page, is_whole))
    }

    /// One event, if [`Self::scan`] would give it.
    pub async fn look_up(&self, channel: &Channel, id: EventId) -> Answer<Option<Entry>> {
        let Some(found) = self.core.store.find(Lookup::Id(id)).await? else { return Ok(None) };
        let (page, _) = self.scan(channel, found.cursor.just_before(), 1).await?;
        Ok(page.entries.into_iter().find(|entry| entry.cursor == found.cursor))
    }

    pub fn note_read(&self, channel: &Channel, count: usize) {
        self.core.note_read(&self.caller, channel, count);
    }
}
