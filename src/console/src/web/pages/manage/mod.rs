//! `/new`, `/manage/PATH` and `/manage-hooks/PATH`: creating a channel, and an owner's say over it.

mod effective;
mod form;
mod frame;
mod hooks;
mod members;
mod rules;

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use serde_json::json;
use windrose_core::control;
use windrose_core::control::listing::{ChannelView, Source};
use windrose_core::model::Channel;
use windrose_http::Form;

use self::frame::Tab;
use super::{conflict, for_channels};
use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::paths::{HOOKS, MANAGE};
use crate::web::visitor::Visitor;
use crate::web::widgets::{confirm_button, quoted};

pub(super) fn routes() -> Router {
    for_channels(MANAGE, &get(show).post(rules::configure))
        .merge(for_channels(HOOKS, &get(hooks::show).post(hooks::issue)))
        .route(hooks::REVOKE, post(hooks::revoke))
        .route("/new", get(rules::offer).post(rules::create))
        .route("/delete", post(delete))
        .route(members::REVOKE, post(members::revoke))
}

async fn show(visitor: Visitor, query: Form) -> Reply {
    let view = rules::owned(&visitor)?;
    let channel = &view.channel;
    let effective = control::review::current(&visitor.session, channel)?;
    let keys = json!(view.rules);
    let content = html! {
        section {
            h2 { "What holds now" }
            (effective::caveats(&effective))
            (effective::table(&effective, &visitor))
        }
        section {
            h2 { "Rules" }
            @match view.source {
                Some(Source::Created) => (rules::editor(channel, view.version, &keys)),
                Some(Source::File) => div.card {
                    p { "These are in the settings file. Ask the operator to change them." }
                    (form::fixed(&keys))
                },
                None => p.card { "It has no rules of its own. Change those of the channel above." },
            }
        }
        (members::grants(&visitor, &view)?)
        (members::subscribers(&visitor, channel, &query)?)
        @if matches!(view.source, Some(Source::Created)) { (deletion(&view)) }
    };
    Ok(frame::render(&visitor, channel, Tab::Rules, content))
}

fn deletion(view: &ChannelView) -> Markup {
    let version = view.version.map(|it| it.to_string()).unwrap_or_default();
    let question = format!("Delete {} and all below it?", quoted(&view.channel));
    let channel = view.channel.to_string();
    let fields = [("channel", &*channel), ("version", &*version)];
    html! {
        section {
            h2 { "Delete" }
            div.card.toolbar {
                p.about {
                    "This hides all messages here and below, and ends their subscriptions. A private channel's name "
                    "takes no posts until an owner creates it again."
                }
                (confirm_button("Delete the channel", &question, "/delete", &fields))
            }
        }
    }
}

async fn delete(visitor: Visitor, form: Form) -> Reply {
    let expected = rules::expected_version(&form)?;
    let channel: Channel = form.require("channel")?;
    let cancelled = control::deletion::delete(&visitor.session, channel, None, expected)
        .await
        .map_err(conflict)?;
    let flash = if cancelled == 0 {
        Flash::Deleted
    } else {
        Flash::DeletedEarly
    };
    Ok(flash.redirect("/"))
}
