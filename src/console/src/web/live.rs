//! What an open page is told: new messages, a change in the requests, and that it has ended.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::stream::{self, Stream, StreamExt};
use tokio::time::{sleep, timeout};
use windrose_core::control;
use windrose_core::control::Session;
use windrose_core::log::Query;
use windrose_core::model::{Channel, Scope, SubscriptionId};
use windrose_core::policy::{Action, Privacy};
use windrose_http::Form;

use super::selection::Selection;
use super::visitor::Visitor;
use super::{Reply, message, paths};

pub(super) const PATH: &str = "/live";
/// The page then asks again, so that a proxy's sign-on is asked again too.
const MAX_STREAM_TIME: Duration = Duration::from_secs(600);
/// Nothing marks the moment at which a token expires.
const CHECK_EVERY: Duration = Duration::from_secs(15);
/// A busy gateway costs an open page no more than a look this often.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const PAGE_SIZE: usize = 50;

enum Update {
    Message(String),
    Requests(usize),
    /// The page must be fetched anew, to show what its reader may now see.
    Stale,
}

impl Update {
    /// Returns `None` for an update that ends the stream.
    fn into_event(self) -> Option<Event> {
        match self {
            Self::Message(article) => Some(Event::default().event("message").data(article)),
            Self::Requests(count) => {
                Some(Event::default().event("requests").data(count.to_string()))
            }
            Self::Stale => None,
        }
    }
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

pub(super) async fn serve(visitor: Visitor, form: Form) -> Reply {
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
            with_changes: false,
            scope: scope.clone(),
            audience,
            filter,
            after: Some(after),
            limit: PAGE_SIZE,
            wait: CHECK_EVERY,
        }),
        _ => None,
    };
    let is_same_reader = form.get("as") == visitor.principal().map(|name| name.as_str());
    let page = PageState {
        scope,
        is_applying: form.get("applying").is_some(),
        privacy: form.parse("privacy")?,
    };
    let updates = stream::select(
        messages(visitor.session.clone(), query),
        watch_permissions(visitor, page),
    );
    // The stream ends at the first update that makes the page stale, and then says so.
    let events = updates
        .take_until(sleep(MAX_STREAM_TIME))
        .scan((), move |(), update| {
            let event = if is_same_reader {
                update.into_event()
            } else {
                None
            };
            std::future::ready(event)
        });
    let stale = Event::default().event("stale").data("now");
    let events = events.chain(stream::iter([stale])).map(Ok::<_, Infallible>);
    let body = Sse::new(events).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], body).into_response())
}

fn messages(session: Session, query: Option<Query>) -> impl Stream<Item = Update> {
    let pages = stream::unfold((session, query), async |(session, query)| {
        let mut query = query?;
        let reading = match session.renewed() {
            Some(session) => control::history::read(&session, &query).await.ok(),
            None => None,
        };
        let Some(reading) = reading else {
            return Some((vec![Update::Stale], (session, None)));
        };
        let articles = reading
            .entries
            .iter()
            .map(|entry| message::brief(&entry.event, &query.scope.channel));
        let updates = articles
            .map(|article| Update::Message(article.into_string()))
            .collect();
        query.after = Some(reading.next);
        Some((updates, (session, Some(query))))
    });
    pages.flat_map(stream::iter)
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
                let count = waiting.as_ref().map_or(0, Vec::len);
                return Some((Update::Requests(count), (changes, session, page, waiting)));
            }
            let _ = timeout(CHECK_EVERY, changes.changed()).await;
            sleep(MIN_CHECK_INTERVAL).await;
        }
    })
}
