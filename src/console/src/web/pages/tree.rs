//! `/`: the channel tree.

use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::ListPage;
use windrose_core::control::listing::ChannelView;
use windrose_core::model::Channel;
use windrose_core::policy::{Action, Ruling};
use windrose_http::Form;

use super::subscribing;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, channel_link, empty, hidden, more, name};
use crate::web::{Reply, paths};

const NO_MATCH: &str = "No channel that you may see has that in its name or title.";
const ROWS: usize = 100;
const DEEPEST_INDENT: usize = 5;

pub(in crate::web) async fn show(visitor: Visitor, form: Form) -> Reply {
    let top = form.parse::<Channel>("under")?.unwrap_or_default();
    let search = form.get("q").unwrap_or_default().trim();
    let ListPage { mut items, next } =
        control::listing::search(&visitor.session, &top, search, form.parse("after")?, ROWS)
            .await?;
    items.retain(|view| !view.channel.is_root());
    let heading = html! {
        div.heading {
            h1 { "Channels" @if !top.is_root() { " under " (name(&top)) } }
            div.actions {
                @if visitor.session.readable_depth(&top).is_some() {
                    a.button href=(paths::channel(&top)) { "Latest messages" }
                }
                @if visitor.principal().is_some() {
                    a.button.primary href="/new" { "Create a channel" }
                }
            }
        }
    };
    let content = html! {
        form.search role="search" aria-label="Channels" action="/" {
            @if !top.is_root() { (hidden(&[("under", &top.to_string())])) }
            input type="search" name="q" value=(search) aria-label="Find a channel"
                placeholder="Find a channel by name or title";
            button { "Search" }
        }
        @if items.is_empty() {
            (nothing(&visitor, search, form.get("after").is_some()))
        } @else {
            ul.tree.card { (rows(&visitor, &items)) }
        }
        (more("More channels", &visitor.here(), "after", next))
    };
    Ok(Page::new(Section::Channels, "Channels", content)
        .headed(heading)
        .render(&visitor))
}

/// Each channel follows those of its ancestors that the page has not shown yet.
fn rows(visitor: &Visitor, views: &[ChannelView]) -> Markup {
    let root = Channel::root();
    let previous = [&root]
        .into_iter()
        .chain(views.iter().map(|view| &view.channel));
    html! {
        @for (view, previous) in views.iter().zip(previous) {
            @for depth in 1..view.channel.depth() {
                @let above = view.channel.truncated(depth);
                @if !above.contains(previous) {
                    @let outline = control::listing::outline(&visitor.session, above.clone()).ok();
                    (row(visitor, &above, outline.as_ref()))
                }
            }
            (row(visitor, &view.channel, Some(view)))
        }
    }
}

fn row(visitor: &Visitor, channel: &Channel, view: Option<&ChannelView>) -> Markup {
    let last = match channel.segments().next_back() {
        Some(segment) if !segment.is_empty() => name(segment),
        _ => name("(no name)"),
    };
    html! {
        li class={ "depth-" (channel.depth().min(DEEPEST_INDENT)) } {
            @if let Some(view) = view {
                a href=(paths::channel(channel)) title=(channel) { (last) }
                @if view.secure || view.is_below_secure { (badge(Tone::Warning, "secure")) }
                @if view.owner { (badge(Tone::Plain, "owner")) }
                @if let Some(title) = &view.title {
                    span.quiet { (name(format_args!("{title:.200}"))) }
                }
                @if view.access == Ruling::Pending {
                    div.actions { (subscribing::application(visitor, channel)) }
                }
            } @else {
                span.quiet { (last) }
            }
        }
    }
}

fn nothing(visitor: &Visitor, search: &str, is_past_end: bool) -> Markup {
    if is_past_end {
        let next = html! { a href="/" { "Back to the start" } };
        return empty("That was all.", next);
    }
    let searched = search
        .parse::<Channel>()
        .ok()
        .filter(|channel| !channel.is_root());
    let in_messages = html! {
        a href=(paths::with("/search", &[("q", search)])) { "search the messages" }
    };
    match (searched, visitor.principal()) {
        (Some(channel), _) if !visitor.session.may(Action::Publish, &channel) => empty(
            NO_MATCH,
            html! { "Try a part of the name, or " (in_messages) "." },
        ),
        (Some(channel), _) => empty(
            NO_MATCH,
            html! {
                "A channel begins with its first message. Open " (channel_link(&channel))
                " to write one, or " (in_messages) "."
            },
        ),
        (None, _) if !search.is_empty() => empty(NO_MATCH, html! { "Try a part of the name." }),
        (None, Some(_)) => empty(
            "No channels yet.",
            html! {
                "A channel begins with its first message. Search for a name such as "
                code { "help/printers" }
                ", open it and post."
            },
        ),
        (None, None) => empty(
            "No channel is open to visitors.",
            html! { a href="/sign-in" { "Sign in" } " to see yours." },
        ),
    }
}
