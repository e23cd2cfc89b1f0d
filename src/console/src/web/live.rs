//! What an open page is told: new and changed messages, the banner's counts, and that it has ended.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures::future::select_all;
use futures::stream::{self, Stream, StreamExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use windrose_core::control;
use windrose_core::control::Session;
use windrose_core::control::threads::ThreadUpdate;
use windrose_core::log::Query;
use windrose_core::model::{self, Channel, Cursor, Entry, EventId, Scope, SubscriptionId};
use windrose_core::policy::{Action, Privacy};
use windrose_http::{Form, ReaderSlots};

use super::counts::{self, Counts};
use super::message::{self, Length, Setting};
use super::selection::Selection;
use super::visitor::Visitor;
use super::{Reply, paths, thread};

pub(super) const PATH: &str = "/live";
/// The page then asks again, so that a proxy's sign-on is asked again too.
const MAX_STREAM_TIME: Duration = Duration::from_secs(600);
/// Nothing marks the moment at which a token expires. A page that hears nothing for much longer says so.
const CHECK_EVERY: Duration = Duration::from_secs(15);
/// A busy gateway costs an open page no more than a look this often.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const WAIT_WHILE_BEHIND: Duration = Duration::from_secs(3);
const PAGE_SIZE: usize = 50;

enum Update {
    /// The script knows each kind of these by its name.
    Event(Event),
    /// The page must be fetched anew, to show what its reader may now see.
    Stale,
}

impl Update {
    fn named(name: &str, data: impl AsRef<str>) -> Self {
        Self::Event(Event::default().event(name).data(data))
    }
}

/// Which of a channel's news a page takes.
#[derive(Clone, Copy)]
enum Interest {
    All,
    /// It takes what becomes of messages, and no new ones.
    Changes,
    /// It is fetched anew for each reply in this thread, and for each change of a message that it shows.
    Thread(EventId),
}

/// What a page says of its channel.
struct PageState {
    scope: Option<Scope>,
    is_applying: bool,
    privacy: Option<Privacy>,
}

impl PageState {
    fn is_true_for(&self, session: &Session) -> bool {
        let Some(Scope { channel, depth }) = &self.scope else {
            return true;
        };
        let may_read = session.may(Action::Subscribe(*depth), channel);
        if may_read == self.is_applying {
            return false;
        }
        self.privacy
            .is_none_or(|shown| control::policies::privacy(session, channel) == Some(shown))
    }
}

/// Returns the stream's URL for a page that shows no new messages, but changes with the right to
/// read a channel.
pub(super) fn watching(channel: &Channel, is_applying: bool) -> String {
    let applying = if is_applying { "yes" } else { "" };
    paths::with(
        PATH,
        &[
            ("channel", &channel.to_string()),
            ("exact", "yes"),
            ("applying", applying),
        ],
    )
}

/// Returns the stream's URL for a page about one message or thread.
pub(super) fn following(session: &Session, first: &model::Event, after: Cursor) -> String {
    let privacy = control::policies::privacy(session, &first.channel);
    let fields = [
        ("privacy", privacy.map_or("", Privacy::as_str)),
        ("thread", &first.message_id().to_string()),
        ("after", &after.to_string()),
    ];
    paths::with(&watching(&first.channel, false), &fields)
}

pub(super) async fn serve(visitor: Visitor, slots: ReaderSlots, form: Form) -> Reply {
    let slot = slots.take()?;
    let Selection {
        depth,
        audience,
        filter,
    } = Selection::of(&form);
    let scope = form
        .parse::<Channel>("channel")?
        .map(|channel| Scope { channel, depth });
    let query = match (&scope, form.parse("after")?) {
        (Some(scope), Some(after)) => Some(Query {
            with_changes: true,
            scope: scope.clone(),
            audience,
            filter,
            after: Some(after),
            limit: PAGE_SIZE,
            wait: Duration::ZERO,
        }),
        _ => None,
    };
    let interest = match (form.parse("thread")?, form.get("only")) {
        (Some(first), _) => Interest::Thread(first),
        (None, Some(_)) => Interest::Changes,
        (None, None) => Interest::All,
    };
    let is_same_reader = form.get("as") == visitor.principal().map(|name| name.as_str());
    let page = PageState {
        scope,
        is_applying: form.get("applying").is_some(),
        privacy: form.parse("privacy")?,
    };
    let updates = stream::select_all([
        messages(visitor.clone(), query, interest).boxed(),
        watch_own(visitor.session.clone(), form.get("own").is_some()).boxed(),
        watch_permissions(visitor, page).boxed(),
    ]);
    // The stream ends at the first update that makes the page stale, or in time. Its last word says which.
    let start = (
        Box::pin(updates.take_until(sleep(MAX_STREAM_TIME))),
        slot,
        false,
    );
    let events = stream::unfold(start, move |(mut updates, slot, has_ended)| async move {
        if has_ended {
            return None;
        }
        let last_word = match updates.next().await {
            Some(Update::Event(event)) if is_same_reader => {
                return Some((event, (updates, slot, false)));
            }
            Some(_) => "stale",
            None => "renew",
        };
        Some((
            Event::default().event(last_word).data("now"),
            (updates, slot, true),
        ))
    });
    let body = Sse::new(events.map(Ok::<_, Infallible>));
    Ok(([("x-accel-buffering", "no")], body).into_response())
}

fn messages(
    visitor: Visitor,
    query: Option<Query>,
    interest: Interest,
) -> impl Stream<Item = Update> {
    let pages = stream::unfold(query.zip(Some(visitor)), move |reader| async move {
        let (mut query, visitor) = reader?;
        // A page that reads nothing stops this stream, which must not then keep its turn.
        let reading = tokio::spawn(async move {
            let updates = next_updates(&visitor, &mut query, interest).await?;
            Some((updates, Some((query, visitor))))
        });
        let read = AbortOnDropHandle::new(reading).await.ok().flatten();
        Some(read.unwrap_or_else(|| (vec![Update::Stale], None)))
    });
    pages.flat_map(stream::iter)
}

/// Gives nothing if the reader may no longer read, or the store fails.
async fn next_updates(
    visitor: &Visitor,
    query: &mut Query,
    interest: Interest,
) -> Option<Vec<Update>> {
    let Visitor {
        console, session, ..
    } = visitor;
    // Older events are read in a turn, since each page gets its own copy. New ones are shared by all.
    let mut turn = console.take_turn().await;
    query.wait = Duration::ZERO;
    let mut reading = control::history::read(&session.renewed()?, query)
        .await
        .ok()?;
    if !reading.has_news() {
        drop(turn);
        query.after = Some(reading.next);
        query.wait = CHECK_EVERY;
        reading = control::history::read(&session.renewed()?, query)
            .await
            .ok()?;
        turn = console.take_turn().await;
    }
    let session = session.renewed()?;
    query.after = Some(reading.next);
    let is_wanted = |entry: &&Entry| match interest {
        _ if entry.event.change().is_some() => true,
        Interest::All => true,
        Interest::Changes => false,
        Interest::Thread(_) => entry.event.reply_to.is_some(),
    };
    let mut updates = Vec::new();
    for entry in reading.entries.iter().filter(is_wanted) {
        let update = control::threads::update_for(&session, entry, &query.filter)
            .await
            .ok()?;
        let event = update.and_then(|update| event_for(update, &query.scope.channel, interest));
        updates.extend(event.map(|event| Update::Event(event.id(entry.cursor.to_string()))));
    }
    drop(turn);
    Some(updates)
}

fn event_for(update: ThreadUpdate, within: &Channel, interest: Interest) -> Option<Event> {
    let (name, data) = match (update, interest) {
        (ThreadUpdate::Added(added), Interest::Thread(first)) if added.first.id != first => {
            return None;
        }
        (ThreadUpdate::Added(_), Interest::Thread(_)) => ("refresh", "now".into()),
        (ThreadUpdate::Changed(changed), Interest::Thread(_)) => {
            ("outdated", message::element_id(changed.id))
        }
        (ThreadUpdate::Deleted(id), Interest::Thread(_)) => ("outdated", message::element_id(id)),
        (ThreadUpdate::Added(added), _) => ("thread", thread::brief(&added, within).into_string()),
        (ThreadUpdate::Changed(changed), _) => {
            let article = message::standing(&changed, Setting::Alone, Length::Brief);
            ("change", article.into_string())
        }
        (ThreadUpdate::Deleted(id), _) => ("deletion", message::element_id(id)),
    };
    Some(Event::default().event(name).data(data))
}

/// Follows the visitor's counts.
struct OwnWatch {
    session: Session,
    changes: Vec<watch::Receiver<()>>,
    /// The page shows the visitor's own messages, and so is fetched anew when those change.
    is_page_own: bool,
    /// The counts that the page was last given. There are none while the index has yet to catch up.
    known: Option<Counts>,
}

impl OwnWatch {
    /// Gives the counts at each change, and at each check as a sign of life.
    async fn next(&mut self) -> Option<Vec<Update>> {
        let mut has_changed = true;
        if self.known.is_some() {
            has_changed = timeout(CHECK_EVERY, any_change(&mut self.changes))
                .await
                .is_ok();
            sleep(MIN_CHECK_INTERVAL).await;
        }
        let session = self.session.renewed()?;
        let must_catch_up = has_changed && session.caller().principal().is_some();
        let is_current = !must_catch_up || control::inbox::catch_up(&session).await;
        if !is_current {
            sleep(WAIT_WHILE_BEHIND).await;
        }
        let counts = Counts::exactly(&session).await;
        let shown = json!({
            "inbox-count": counts::in_words(counts.inbox),
            "unread-count": counts.unread_in_words(),
        });
        let mut updates = vec![Update::named("counts", shown.to_string())];
        if self.is_page_own && (has_changed || self.known != Some(counts)) {
            updates.push(Update::named("refresh", "now"));
        }
        self.known = is_current.then_some(counts);
        Some(updates)
    }
}

fn watch_own(session: Session, is_page_own: bool) -> impl Stream<Item = Update> {
    let start = OwnWatch {
        changes: session.own_changes(),
        session,
        is_page_own,
        known: None,
    };
    let rounds = stream::unfold(start, async |mut own| Some((own.next().await?, own)));
    rounds.flat_map(stream::iter)
}

async fn any_change(changes: &mut [watch::Receiver<()>]) {
    if changes.is_empty() {
        return pending().await;
    }
    let waits = changes.iter_mut().map(|it| Box::pin(it.changed()));
    let _ = select_all(waits).await;
}

/// Watches what the reader may do.
fn watch_permissions(visitor: Visitor, page: PageState) -> impl Stream<Item = Update> {
    let start = (
        visitor.console.control.changes(),
        visitor.session,
        page,
        None::<Vec<SubscriptionId>>,
    );
    stream::unfold(start, async |(mut changes, session, page, known)| {
        loop {
            let Some(renewed) = session
                .renewed()
                .filter(|renewed| page.is_true_for(renewed))
            else {
                return Some((Update::Stale, (changes, session, page, known)));
            };
            let waiting: Option<Vec<SubscriptionId>> = if renewed.caller().principal().is_some() {
                let applications = control::subscriptions::applications(&renewed);
                Some(applications.iter().map(|view| view.id).collect())
            } else {
                None
            };
            if waiting != known {
                let count = counts::in_words(waiting.as_ref().map_or(0, Vec::len));
                return Some((
                    Update::named("requests", count),
                    (changes, session, page, waiting),
                ));
            }
            let _ = timeout(CHECK_EVERY, changes.changed()).await;
            sleep(MIN_CHECK_INTERVAL).await;
        }
    })
}
