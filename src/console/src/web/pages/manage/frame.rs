//! What the pages for a channel's owners share.

use axum::response::Response;
use maud::{Markup, html};
use windrose_core::model::Channel;
use windrose_core::policy::Action;

use crate::web::layout::{Page, Section};
use crate::web::paths;
use crate::web::visitor::Visitor;
use crate::web::widgets::channel_link;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Rules,
    Hooks,
}

pub(super) fn render(visitor: &Visitor, channel: &Channel, tab: Tab, content: Markup) -> Response {
    let tabs = [
        (Tab::Rules, paths::manage(channel), "Rules and readers"),
        (Tab::Hooks, paths::hooks(channel), "Hooks"),
    ];
    let heading = html! {
        h1 { "Manage " (channel_link(channel)) }
        // An administrator comes only for the hooks.
        @if visitor.session.may(Action::Own, channel) {
            nav.tabs.inner aria-label="Manage" {
                @for (listed, path, label) in tabs {
                    a href=(path) aria-current=[(listed == tab).then_some("page")] { (label) }
                }
            }
        }
    };
    Page::new(Section::Channels, &format!("Manage {channel}"), content)
        .headed(heading)
        .render(visitor)
}
