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
const LONGEST: Duration = Duration::from_secs(600);
/// Nothing marks the moment at which a token expires.
const LOOK_EVERY: Duration = Duration::from_secs(15);
/// A busy gateway costs an open page no more than a look this often.
const REST: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 50;

enum News {
    Message(String),
    Requests(usize),
    /// The page must be fetched anew, to show what its reader may now see.
    Stale,
}

/// What a page says of its channel.
struct Shown {
    scope: Option<Scope>,
    is_applying: bool,
    privacy: Option<Privacy>,
}

impl Shown {
    fn is_true_for(&self, session: &Session) -> bool {
        let Some(Scope { channel, depth }) = &self.scope else { return true };
        session.may(Action::Subscribe(*depth), channel) != self.is_applying
            && self.privacy.is_none_or(|shown| control::policies::privacy(session, channel) == Some(shown))
    }
}

pub(super) async fn serve(visitor: Visitor, form: Form) -> Reply {
    let Selection { depth, audience, filter } = Selection::of(&form);
    let scope = form.parse::<Channel>("channel")?.map(|channel| Scope { channel, depth });
    let query = scope.clone().zip(form.parse("after")?).map(|(scope, after)| Query {
        scope,
        audience,
        filter,
        after: Some(after),
        limit: AT_ONCE,
        wait: LOOK_EVERY,
    });
    let is_same_reader = form.get("as") == visitor.principal().map(|name| name.as_str());
    let shown = Shown { scope, is_applying: form.get("applying").is_some(), privacy: form.parse("privacy")? };
    let news = stream::select(messages(visitor.session.clone(), query), standing(visitor, shown));
    let events = news.take_until(sleep(LONGEST)).scan(is_same_reader, |goes_on, news| {
        *goes_on &= !matches!(news, News::Stale);
        std::future::ready(match news {
            News::Message(article) if *goes_on => Some(Event::default().event("message").data(article)),
            News::Requests(count) if *goes_on => Some(Event::default().event("requests").data(count.to_string())),
            _ => None,
        })
    });
    let events = events.chain(stream::iter([Event::default().event("stale").data("now")])).map(Ok::<_, Infallible>);
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

fn messages(session: Session, query: Option<Query>) -> impl Stream<Item = News> {
    let pages = stream::unfold((session, query), async |(session, query)| {
        let mut query = query?;
        let reading = match session.renewed() {
            Some(session) => control::history::read(&session, &query).await.ok(),
            None => None,
        };
        let Some(reading) = reading else { return Some((vec![News::Stale], (session, None))) };
        let articles = reading.entries.iter().map(|entry| message::brief(&entry.event, &query.scope.channel));
        let news = articles.map(|article| News::Message(article.into_string())).collect();
        query.after = Some(reading.next);
        Some((news, (session, Some(query))))
    });
    pages.flat_map(stream::iter)
}

/// For a page that shows no new messages, but changes with the right to read a channel.
pub(super) fn watching(channel: &Channel, is_applying: bool) -> String {
    let applying = if is_applying { "yes" } else { "" };
    paths::with(PATH, &[("channel", &channel.to_string()), ("exact", "yes"), ("applying", applying)])
}

/// Watches what the reader may do.
fn standing(visitor: Visitor, shown: Shown) -> impl Stream<Item = News> {
    let start = (visitor.console.control.changes(), visitor.session, shown, None::<Vec<SubscriptionId>>);
    stream::unfold(start, async |(mut changes, session, shown, known)| {
        loop {
            let Some(renewed) = session.renewed().filter(|renewed| shown.is_true_for(renewed)) else {
                return Some((News::Stale, (changes, session, shown, known)));
            };
            let applications = || control::subscriptions::applications(&renewed).iter().map(|view| view.id).collect();
            let waiting: Option<Vec<_>> = renewed.caller().principal().is_some().then(applications);
            if waiting != known {
                let count = waiting.as_ref().map_or(0, Vec::len);
                return Some((News::Requests(count), (changes, session, shown, waiting)));
            }
            let _ = timeout(LOOK_EVERY, changes.changed()).await;
            sleep(REST).await;
        }
    })
}
