//! What surrounds every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use windrose_core::control;
use windrose_core::model::{Cursor, Event};
use windrose_core::text::one_line;

use super::flash::Flash;
use super::visitor::Visitor;
use super::{assets, counts, live, paths};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    None,
    Channels,
    Search,
    Inbox,
    Unread,
    Subscriptions,
    Requests,
    Account,
    Gateway,
    Destinations,
    Dead,
    People,
    Orphans,
    Trace,
    Explain,
    Audit,
}

const OWN: [(Section, &str, &str); 4] = [
    (Section::Inbox, paths::INBOX, "Inbox"),
    (Section::Unread, "/unread", "Unread"),
    (Section::Subscriptions, "/subscriptions", "Subscriptions"),
    (Section::Requests, "/requests", "Requests"),
];
const ADMINISTRATION: [(Section, &str, &str); 8] = [
    (Section::Gateway, "/admin", "Overview"),
    (Section::Destinations, "/admin/destinations", "Destinations"),
    (Section::Dead, "/admin/dead", "Dead letters"),
    (Section::People, "/admin/people", "People"),
    (Section::Orphans, "/admin/orphans", "Ownerless channels"),
    (Section::Trace, "/admin/trace", "Trace"),
    (Section::Explain, "/admin/explain", "Explain rules"),
    (Section::Audit, "/admin/audit", "Audit"),
];

/// When the script fetches a page's regions anew.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refresh {
    Never,
    OnRequests,
    /// It follows the visitor's personal messages and unread news.
    OnOwnChanges,
    Often,
}

pub(super) struct Page {
    pub(super) section: Section,
    pub(super) title: String,
    /// The page shows this in place of the title.
    pub(super) heading: Option<Markup>,
    pub(super) content: Markup,
    /// The page's new messages come from this URL.
    pub(super) live: Option<String>,
    pub(super) refresh: Refresh,
}

impl Page {
    pub(super) fn new(section: Section, title: &str, content: Markup) -> Self {
        Self {
            section,
            title: one_line(title),
            heading: None,
            content,
            live: None,
            refresh: Refresh::Never,
        }
    }

    pub(super) fn headed(self, heading: Markup) -> Self {
        Self {
            heading: Some(heading),
            ..self
        }
    }

    /// Has the page fetched anew when something becomes of a message, or of the thread that it starts.
    pub(super) fn following(self, visitor: &Visitor, event: &Event, after: Cursor) -> Self {
        if !event.is_broadcast() {
            return Self {
                refresh: Refresh::OnOwnChanges,
                ..self
            };
        }
        Self {
            live: Some(live::following(&visitor.session, event, after)),
            ..self
        }
    }

    pub(super) fn render(self, visitor: &Visitor) -> Response {
        let Self {
            section,
            title,
            heading,
            content,
            live,
            refresh,
        } = self;
        let principal = visitor.principal().map(|name| name.as_str());
        let own = if refresh == Refresh::OnOwnChanges {
            "yes"
        } else {
            ""
        };
        let reader = [("as", principal.unwrap_or_default()), ("own", own)];
        let live = match live {
            // The answer to a form cannot be fetched again.
            _ if !visitor.is_reading => None,
            Some(url) => Some(paths::with(&url, &reader)),
            None if principal.is_some() => Some(paths::with(live::PATH, &reader)),
            None => None,
        };
        let refresh = match refresh {
            Refresh::Never | Refresh::OnOwnChanges => None,
            Refresh::OnRequests => Some("requests"),
            Refresh::Often => Some("often"),
        };
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · Windrose" }
                    link rel="icon" href=(assets::url("icon.svg"));
                    link rel="stylesheet" href=(assets::url("console.css"));
                    script type="module" src=(assets::url("console.js")) {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    (banner(visitor, section))
                    main #main data-live=[live] data-refresh=[refresh] data-reader=[principal] {
                        @if ADMINISTRATION.iter().any(|(listed, ..)| *listed == section) {
                            nav.tabs aria-label="Administration" {
                                @for (listed, path, name) in ADMINISTRATION {
                                    (link(listed == section, path, html! { (name) }))
                                }
                            }
                        }
                        @if let Some(done) = Flash::named_in(&visitor.uri) {
                            p #flash .notice.warning[done.is_warning()].good[!done.is_warning()] role="status" { (done.words()) }
                        }
                        @if let Some(heading) = heading { (heading) } @else { h1 { (title) } }
                        (content)
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}

fn link(is_current: bool, path: &str, label: Markup) -> Markup {
    html! { a href=(path) aria-current=[is_current.then_some("page")] { (label) } }
}

fn count_beside(visitor: &Visitor, section: Section) -> Markup {
    let (id, count) = match section {
        Section::Inbox => ("inbox-count", counts::in_words(visitor.counts.inbox)),
        Section::Unread => ("unread-count", visitor.counts.unread_in_words()),
        Section::Requests => {
            let waiting = control::subscriptions::applications(&visitor.session);
            ("request-count", counts::in_words(waiting.len()))
        }
        _ => return Markup::default(),
    };
    html! { " " span id=(id) .count hidden[count == "0"] { (count) } }
}

fn banner(visitor: &Visitor, section: Section) -> Markup {
    let is_administering = ADMINISTRATION.iter().any(|(listed, ..)| *listed == section);
    let is_signed_in = visitor.principal().is_some();
    html! {
        header.banner {
            a.brand href="/" {
                img src=(assets::url("icon.svg")) alt="" width="28" height="28"; "Windrose"
            }
            nav aria-label="Main" {
                (link(section == Section::Channels, "/", html! { "Channels" }))
                @if is_signed_in {
                    @for (listed, path, name) in OWN {
                        (link(listed == section, path, html! {
                            (name)
                            (count_beside(visitor, listed))
                        }))
                    }
                }
                @if visitor.session.caller().is_admin() {
                    (link(is_administering, "/admin", html! { "Gateway" }))
                }
            }
            @if section != Section::Search {
                form.find role="search" aria-label="Messages" action="/search" {
                    input type="search" name="q" aria-label="Search messages" placeholder="Search";
                }
            }
            @if let Some(name) = visitor.principal() {
                @let is_current = section == Section::Account;
                a.who href="/account" aria-current=[is_current.then_some("page")] {
                    span.unseen { "Account of " } bdi { (name) }
                }
            } @else {
                a.who href=(paths::sign_in(&visitor.here())) { "Sign in" }
            }
        }
    }
}
