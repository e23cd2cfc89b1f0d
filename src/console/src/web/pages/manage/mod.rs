//! `/new` and `/manage/PATH`: creating a channel, and an owner's say over it.

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use serde_json::{Value, json};
use windrose_core::control;
use windrose_core::control::listing::{ChannelView, Source};
use windrose_core::control::{ListPage, SubscriptionView};
use windrose_core::model::{Channel, Precondition};
use windrose_core::policy::{Action, ChannelSettings, Grant};
use windrose_http::{Form, Problem, channel_in};

use super::subscriptions::{destination, state_badge};
use super::{conflict, for_channels};
use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::paths::{self, MANAGE};
use crate::web::selection::list_in;
use crate::web::visitor::Visitor;
use crate::web::widgets::{channel_link, check, confirm_button, field, hidden, more, name, time};

/// A key of a channel's settings, with its label and its hint.
type Key = (&'static str, &'static str, &'static str);

const TEXTS: [Key; 3] = [
    ("title", "Title", ""),
    ("description", "Description", ""),
    (
        "retain",
        "Keep messages for",
        "Such as 12h. The channel above may set less.",
    ),
];
const LISTS: [Key; 6] = [
    (
        "owners",
        "Owners",
        "They read, approve, revoke and change these rules.",
    ),
    ("publish", "Who may post", ""),
    ("subscribe", "Who may read or apply", ""),
    ("create", "Who may create channels below", ""),
    ("subscribe_tree", "Who may read the whole tree", ""),
    (
        "publish_anywhere",
        "Who may post to any child",
        "Others post only to the child named after them.",
    ),
];

pub(super) fn routes() -> Router {
    for_channels(MANAGE, &get(show).post(configure))
        .route("/new", get(offer).post(create))
        .route("/delete", post(delete))
        .route("/revoke", post(revoke))
}

async fn offer(visitor: Visitor) -> Reply {
    visitor.signed_in()?;
    let content = html! {
        p.lead {
            "Anybody who may post can start a channel by posting. Create one to own it, and to give it rules."
        }
        form.card method="post" action="/new" {
            (field("Name", "channel", "", "Its whole path, such as food/fruit/bananas"))
            (fields(&Value::Null))
            button.primary { "Create" }
        }
    };
    Ok(Page::new(Section::Channels, "Create a channel", content).render(&visitor))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    let session = &visitor.session;
    let ChannelView {
        channel,
        source,
        rules,
        secure,
        version,
        ..
    } = owned(&visitor)?;
    let grants = control::approvals::grants(session, &channel)?.items;
    let rules = json!(rules);
    let ListPage {
        items: subscribers,
        next,
    } = control::subscriptions::list(session, &channel, None, form.parse("after")?)?;
    let content = html! {
        section {
            h2 { "Rules" }
            @match source {
                Some(Source::Created) => form.card method="post" action=(paths::manage(&channel)) {
                    @if let Some(version) = version {
                        (hidden(&[("version", &version.to_string())]))
                    }
                    (fields(&rules))
                    button.primary { "Save" }
                },
                Some(Source::File) => div.card {
                    p { "These are in the settings file. Ask the operator to change them." }
                    (fixed(&rules))
                },
                None => p.card { "It has no rules of its own. Change those of the channel above." },
            }
        }
        @if secure || !grants.is_empty() {
            section {
                h2 { "Who has been let in" }
                @if grants.is_empty() {
                    p.card {
                        "Nobody yet. Applications come under " a href="/requests" { "Requests" } "."
                    }
                } @else {
                    ul.rows.card { @for granted in &grants { (grant(granted, &visitor.here())) } }
                }
            }
        }
        section {
            h2 { "Subscribers" }
            @if subscribers.is_empty() { p.card { "Nobody has subscribed yet." } }
            @else {
                ul.rows.card {
                    @for subscription in &subscribers {
                        (subscriber(subscription, &visitor.here()))
                    }
                }
            }
            (more("More subscribers", &visitor.here(), "after", next))
        }
        @if matches!(source, Some(Source::Created)) {
            section {
                h2 { "Delete" }
                div.card.toolbar {
                    p {
                        "This hides all messages here and below, and ends their subscriptions. A private channel's name takes no posts until an owner creates it again."
                    }
                    @let version = version.map(|version| version.to_string()).unwrap_or_default();
                    (confirm_button(
                        "Delete the channel",
                        "Delete this channel and all below it?",
                        "/delete",
                        &[("channel", &channel.to_string()), ("version", &version)],
                    ))
                }
            }
        }
    };
    let heading = html! { h1 { "Manage " (channel_link(&channel)) } };
    let page = Page::new(Section::Channels, &format!("Manage {channel}"), content);
    Ok(page.headed(heading).render(&visitor))
}

fn owned(visitor: &Visitor) -> Result<ChannelView, Problem> {
    visitor.signed_in()?;
    let channel = channel_in(&visitor.uri, MANAGE)?;
    visitor.session.require_action(Action::Own, &channel)?;
    Ok(control::listing::outline(&visitor.session, channel)?)
}

fn written(value: &Value) -> String {
    match value {
        Value::Array(entries) => {
            let entries: Vec<&str> = entries.iter().filter_map(Value::as_str).collect();
            entries.join(", ")
        }
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn fields(rules: &Value) -> Markup {
    let input = |(key, label, hint): Key| {
        let hint = if rules[key] == json!([]) {
            "It lists nobody, until you add somebody."
        } else {
            hint
        };
        field(label, key, &written(&rules[key]), hint)
    };
    html! {
        (check(
            "Secure: reading needs an owner's approval",
            "secure",
            "yes",
            rules["secure"] == true,
        ))
        (check(
            "Unlisted: only those who know its name find it",
            "unlisted",
            "yes",
            rules["listed"] == false,
        ))
        div.fields { @for key in TEXTS { (input(key)) } }
        p.quiet {
            "Put commas between names, such as " code { "alice, group:ops, !bob" }
            ". A list can only narrow what the channel above allows, and an empty one leaves that as it is."
        }
        div.fields { @for key in LISTS { (input(key)) } }
    }
}

fn fixed(rules: &Value) -> Markup {
    html! {
        dl.facts {
            dt { "Secure" } dd { @if rules["secure"] == true { "Yes" } @else { "No" } }
            @if let Some(is_listed) = rules["listed"].as_bool() {
                dt { "Listed" } dd { @if is_listed { "Yes" } @else { "No" } }
            }
            @for (key, label, _) in TEXTS.into_iter().chain(LISTS) {
                @if !rules[key].is_null() {
                    dt { (label) }
                    dd {
                        @if rules[key] == json!([]) {
                            "Nobody"
                        } @else {
                            (name(written(&rules[key])))
                        }
                    }
                }
            }
        }
    }
}

fn grant(grant: &Grant, back: &str) -> Markup {
    let Grant {
        channel,
        principal,
        by,
        time: given,
    } = grant;
    let fields = [
        ("channel", &*channel.to_string()),
        ("principal", &*principal.to_string()),
        ("back", back),
    ];
    html! {
        li {
            div.about {
                p { strong { (name(principal)) } " may read " (name(channel)) }
                p.quiet { "Approved by " (name(by)) ", " (time(*given)) }
            }
            (confirm_button("Revoke", "Shut them out of this channel?", "/revoke", &fields))
        }
    }
}

fn subscriber(subscription: &SubscriptionView, back: &str) -> Markup {
    let who = match &subscription.principal {
        Some(principal) => principal.to_string(),
        None => "Nameless".into(),
    };
    html! {
        li {
            div.about {
                p { strong { (name(who)) } " " (state_badge(subscription)) }
                p.quiet {
                    (name(&subscription.scope.channel)) " · "
                    (name(destination(subscription.endpoint.as_ref())))
                }
            }
            (confirm_button(
                "Remove",
                "End this subscription?",
                &format!("/subscriptions/{}/remove", subscription.id),
                &[("back", back)],
            ))
        }
    }
}

/// The keys that the form does not show stay as they were.
fn settings_in(form: &Form, earlier: Option<ChannelSettings>) -> Result<ChannelSettings, Problem> {
    let mut rules = json!(earlier.unwrap_or_default());
    rules["secure"] = form.get("secure").is_some().into();
    rules["listed"] = json!(form.get("unlisted").map(|_| false));
    for (key, ..) in TEXTS {
        rules[key] = json!(form.parse::<String>(key)?);
    }
    for (key, ..) in LISTS {
        let listed_nobody = rules[key] == json!([]);
        let list = list_in(form, key);
        rules[key] = if list.is_empty() && !listed_nobody {
            Value::Null
        } else {
            json!(list)
        };
    }
    serde_json::from_value(rules).map_err(Problem::bad_request)
}

/// A form that names no version matches none.
fn expected_version(form: &Form) -> Result<Precondition, Problem> {
    let version = form.parse("version")?;
    Ok(Precondition::Versions(version.into_iter().collect()))
}

async fn create(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let channel = form.require("channel")?;
    let settings = settings_in(&form, None)?;
    let created = control::channels::create(&visitor.session, channel, settings).await?;
    Ok(Flash::Created.redirect(&paths::channel(&created.channel)))
}

async fn configure(visitor: Visitor, form: Form) -> Reply {
    let ChannelView { channel, rules, .. } = owned(&visitor)?;
    let expected = expected_version(&form)?;
    let settings = settings_in(&form, rules)?;
    let changed = control::channels::configure(&visitor.session, channel, settings, expected)
        .await
        .map_err(conflict)?;
    let next = if changed.owner {
        paths::manage(&changed.channel)
    } else {
        "/".into()
    };
    Ok(Flash::Saved.redirect(&next))
}

async fn delete(visitor: Visitor, form: Form) -> Reply {
    let expected = expected_version(&form)?;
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

async fn revoke(visitor: Visitor, form: Form) -> Reply {
    let channel = form.require("channel")?;
    let principal = form.require("principal")?;
    control::approvals::revoke(&visitor.session, channel, principal).await?;
    Ok(Flash::Revoked.redirect(paths::back(&form, "/")))
}
