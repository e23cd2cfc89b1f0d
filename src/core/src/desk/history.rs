//! Reading and writing a channel as a person does: the newest first, a page at a time.

use std::sync::Arc;

use super::{Answer, Desk, Objection, PAGE};
use crate::intake::Intake;
use crate::store::{Cursor, Entry, Lookup};
use crate::{
    Action, Audience, Channel, Depth, Draft, Durability, Event, EventId, Filter, Query, ReadError, Reading, Scope,
    Verdict,
};

/// How far one call looks for what the caller may see, among much that they may not.
const PAGES_BACK: usize = 16;

/// Part of the log, the newest first.
#[derive(Debug)]
pub struct History<T = Entry> {
    pub entries: Vec<T>,
    /// Where to read back from, if there may be more.
    pub older: Option<Cursor>,
}

impl Desk {
    /// Up to `limit` events up to a cursor or to now.
    pub async fn history(
        &self,
        scope: &Scope,
        audience: Audience,
        filter: &Filter,
        through: Option<Cursor>,
        limit: usize,
    ) -> Answer<History> {
        self.require(Action::Subscribe(scope.depth), &scope.channel)?;
        let show = |entry: Entry| {
            let is_selected =
                entry.event.is_broadcast() == (audience == Audience::Broadcast) && filter.passes(&entry.event);
            (is_selected && self.core.state.read().shows(&self.caller, scope, &entry)).then_some(entry)
        };
        let found = self.look_back(Some(scope), through, limit, show).await?;
        self.note_read(&scope.channel, found.entries.len());
        Ok(found)
    }

    /// The last broadcasts in a scope up to a cursor or to now, oldest first.
    pub async fn latest(&self, scope: &Scope, through: Option<Cursor>, limit: usize) -> Answer<Vec<Arc<Event>>> {
        let found = self.history(scope, Audience::Broadcast, &Filter::default(), through, limit).await?;
        Ok(found.entries.into_iter().rev().map(|entry| entry.event).collect())
    }

    pub async fn read(&self, query: &Query) -> Result<Reading, ReadError> {
        self.core.read(&self.caller, query).await
    }

    pub async fn event(&self, id: EventId) -> Answer<Entry> {
        let mut found = Vec::from_iter(self.core.store.find(Lookup::Id(id)).await?);
        self.core.drop_pushed_off(&mut found, Cursor::END).await?;
        let entry = found.pop().filter(|entry| self.core.state.read().may_read(&self.caller, entry));
        let entry =
            entry.ok_or(Objection::NotFound("event, or it has passed its `retain` time, or it is not yours to see"))?;
        self.note_read(&entry.event.channel, 1);
        Ok(entry)
    }

    /// For the console, which is no adapter. A repeated key is answered as its first use was.
    pub fn publish(&self, channel: &Channel, draft: Draft, key: &[u8]) -> Verdict {
        let intake = Intake { core: &self.core, adapter: &self.core.console };
        intake.publish(&self.caller, channel, vec![draft], Some(key), Durability::Synced)
    }

    /// The widest that the caller may read now, if any.
    pub fn readable_depth(&self, channel: &Channel) -> Option<Depth> {
        [Depth::Tree, Depth::Exact].into_iter().find(|depth| self.may(Action::Subscribe(*depth), channel))
    }

    /// With no scope, it sees the whole log, and also what item limits hide.
    pub(crate) async fn look_back<T>(
        &self,
        scope: Option<&Scope>,
        through: Option<Cursor>,
        limit: usize,
        show: impl Fn(Entry) -> Option<T>,
    ) -> Answer<History<T>> {
        let (mut entries, mut through) = (Vec::new(), through.unwrap_or(Cursor::END));
        for wanted in [limit.saturating_add(1)].into_iter().chain([PAGE; PAGES_BACK]) {
            let within = scope.cloned().unwrap_or_else(|| Scope::tree(Channel::root()));
            let mut page = self.core.store.newest(within, through, wanted).await?;
            let Some(oldest) = page.first() else { return Ok(History { entries, older: None }) };
            through = oldest.cursor.just_before();
            if scope.is_some() {
                self.core.drop_pushed_off(&mut page, Cursor::END).await?;
            }
            for (cursor, shown) in page.into_iter().rev().filter_map(|entry| Some((entry.cursor, show(entry)?))) {
                if entries.len() == limit {
                    return Ok(History { entries, older: Some(cursor) });
                }
                entries.push(shown);
            }
            // Whether more lies behind a full page is not worth a long search.
            if entries.len() == limit {
                break;
            }
        }
        Ok(History { entries, older: Some(through) })
    }
}
