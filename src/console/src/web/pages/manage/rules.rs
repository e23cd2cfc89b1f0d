//! Setting a channel's rules, and asking first if they would not do what they seem to.
//!
//! The answer to these forms can be a page, so the script leaves them alone.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde_json::Value;
use windrose_core::control;
use windrose_core::control::listing::ChannelView;
use windrose_core::control::review::{self, Concern, Review};
use windrose_core::model::{Channel, Precondition, Version};
use windrose_core::policy::{Action, Caveat};
use windrose_http::{Form, Problem, channel_in};

use super::effective;
use super::form::{fields, rules_in, settings_of};
use super::frame::{self, Tab};
use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::pages::conflict;
use crate::web::paths::{self, MANAGE};
use crate::web::visitor::Visitor;
use crate::web::widgets::{field, hidden, name, sentence};

const NEW: &str = "/new";
/// The field that says which button was pressed, if it was not the usual one.
const STEP: &str = "step";
const PREVIEW: &str = "preview";
const CONFIRM: &str = "confirm";

/// What came of a form that was not refused.
enum Outcome {
    Saved {
        is_owner: bool,
    },
    /// Nothing is saved yet.
    Reviewed(Review),
}

pub(super) fn owned(visitor: &Visitor) -> Result<ChannelView, Problem> {
    visitor.signed_in()?;
    let channel = channel_in(&visitor.uri, MANAGE)?;
    visitor.session.require_action(Action::Own, &channel)?;
    Ok(control::listing::outline(&visitor.session, channel)?)
}

/// A form that names no version matches none.
pub(super) fn expected_version(form: &Form) -> Result<Precondition, Problem> {
    let version = form.parse("version")?;
    Ok(Precondition::Versions(version.into_iter().collect()))
}

pub(super) fn editor(channel: &Channel, version: Option<Version>, rules: &Value) -> Markup {
    html! {
        form.card method="post" action=(paths::manage(channel)) data-plain {
            @if let Some(version) = version { (hidden(&[("version", &version.to_string())])) }
            (fields(rules))
            (buttons("Save"))
        }
    }
}

fn buttons(label: &str) -> Markup {
    html! {
        div.actions {
            button.primary { (label) }
            button name=(STEP) value=(PREVIEW) { "Show what would hold" }
        }
    }
}

pub(super) async fn offer(visitor: Visitor) -> Reply {
    visitor.signed_in()?;
    Ok(creation_page(&visitor, html! {}, "", &Value::Null))
}

fn creation_page(visitor: &Visitor, remarks: Markup, typed_name: &str, rules: &Value) -> Response {
    let content = html! {
        p.lead {
            "Anybody who may post can start a channel by posting. Create one to own it, and to give it rules."
        }
        (remarks)
        form.card method="post" action=(NEW) data-plain {
            (field("Name", "channel", typed_name, "Its whole path, such as food/fruit/bananas"))
            (fields(rules))
            (buttons("Create"))
        }
    };
    Page::new(Section::Channels, "Create a channel", content).render(visitor)
}

pub(super) async fn create(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let rules = rules_in(&form, None)?;
    let typed_name = form.get("channel").unwrap_or_default();
    let page = |remarks| creation_page(&visitor, remarks, typed_name, &rules);
    let channel: Channel = match form.require("channel") {
        Ok(channel) => channel,
        Err(problem) => return Ok((problem.status, page(refusal(&problem))).into_response()),
    };
    Ok(
        match try_to_create(&visitor, &form, &channel, &rules).await {
            Ok(Outcome::Saved { is_owner: true }) => {
                Flash::Created.redirect(&paths::channel(&channel))
            }
            Ok(Outcome::Saved { is_owner: false }) => Flash::GivenAway.redirect("/"),
            Ok(Outcome::Reviewed(review)) => {
                let question = question(&review, &channel, &form, NEW, "Create it anyway");
                let remarks = html! { (question) (prospect(&review, &visitor)) };
                (status_of(&review, &form), page(remarks)).into_response()
            }
            Err(problem) => (problem.status, page(refusal(&problem))).into_response(),
        },
    )
}

async fn try_to_create(
    visitor: &Visitor,
    form: &Form,
    channel: &Channel,
    rules: &Value,
) -> Result<Outcome, Problem> {
    let session = &visitor.session;
    let settings = settings_of(rules)?;
    let review = review::of_creation(session, channel, settings.clone())?;
    if must_be_shown(&review, form) {
        return Ok(Outcome::Reviewed(review));
    }
    let is_owner = match control::channels::create(session, channel.clone(), settings.clone()).await
    {
        Ok(created) => created.owner,
        Err(_) if review::is_in_effect(session, channel, &settings) => true,
        Err(error) => return Err(error.into()),
    };
    Ok(Outcome::Saved { is_owner })
}

pub(super) async fn configure(visitor: Visitor, form: Form) -> Reply {
    let view = owned(&visitor)?;
    let channel = &view.channel;
    let path = paths::manage(channel);
    let rules = rules_in(&form, view.rules.as_ref())?;
    let (status, remarks) = match try_to_configure(&visitor, &form, channel, &rules).await {
        Ok(Outcome::Saved { is_owner: true }) => return Ok(Flash::Saved.redirect(&path)),
        Ok(Outcome::Saved { is_owner: false }) => return Ok(Flash::GivenAway.redirect("/")),
        Ok(Outcome::Reviewed(review)) => {
            let question = question(&review, channel, &form, &path, "Save anyway");
            let remarks = html! { (question) (prospect(&review, &visitor)) };
            (status_of(&review, &form), remarks)
        }
        Err(problem) => (problem.status, refusal(&problem)),
    };
    // The form keeps the version that its owner has read, so it never overwrites what they have not.
    let content = html! {
        (remarks)
        section {
            div.heading { h2 { "Rules" } a href=(path) { "Start again from the saved rules" } }
            (editor(channel, form.parse("version")?, &rules))
        }
    };
    Ok((
        status,
        frame::render(&visitor, channel, Tab::Rules, content),
    )
        .into_response())
}

async fn try_to_configure(
    visitor: &Visitor,
    form: &Form,
    channel: &Channel,
    rules: &Value,
) -> Result<Outcome, Problem> {
    let session = &visitor.session;
    let settings = settings_of(rules)?;
    let expected = expected_version(form)?;
    let saved = match review::of_change(session, channel, settings.clone(), &expected) {
        Ok(review) if must_be_shown(&review, form) => return Ok(Outcome::Reviewed(review)),
        Ok(_) => {
            control::channels::configure(session, channel.clone(), settings.clone(), expected).await
        }
        Err(error) => Err(error),
    };
    let is_owner = match saved {
        Ok(changed) => changed.owner,
        Err(_) if review::is_in_effect(session, channel, &settings) => true,
        Err(error) => return Err(conflict(error)),
    };
    Ok(Outcome::Saved { is_owner })
}

fn must_be_shown(review: &Review, form: &Form) -> bool {
    match form.get(STEP) {
        Some(PREVIEW) => true,
        Some(CONFIRM) => false,
        _ => !review.concerns.is_empty(),
    }
}

fn status_of(review: &Review, form: &Form) -> StatusCode {
    if form.get(STEP) == Some(PREVIEW) || review.concerns.is_empty() {
        StatusCode::OK
    } else {
        StatusCode::CONFLICT
    }
}

fn refusal(problem: &Problem) -> Markup {
    html! { p.notice.bad role="alert" { (sentence(&problem.detail)) } }
}

fn prospect(review: &Review, visitor: &Visitor) -> Markup {
    html! {
        section {
            h2 { "What would hold" }
            @if review.concerns.is_empty() { p.lead { "Nothing is saved yet." } }
            (effective::table(&review.effective, visitor))
        }
    }
}

/// Its forms hold exactly what was reviewed, whatever is typed below them afterwards.
fn question(review: &Review, channel: &Channel, form: &Form, path: &str, label: &str) -> Markup {
    let typed: Vec<(&str, &str)> = form.iter().filter(|(key, _)| *key != STEP).collect();
    let lists_to_widen: Vec<&str> = review.concerns.iter().filter_map(list_to_widen).collect();
    html! {
        @if !review.concerns.is_empty() {
            div.card.question role="alert" {
                h2 { "Nothing is saved yet. Do you mean this for " (name(channel)) "?" }
                ul { @for it in &review.concerns { li { (concern(it, channel)) } } }
                div.actions {
                    @if !lists_to_widen.is_empty() {
                        form.act method="post" action=(path) data-plain {
                            @for (key, value) in &typed {
                                @let start = if lists_to_widen.contains(key) { "anyone, " } else { "" };
                                (hidden(&[(key, &format!("{start}{value}"))]))
                            }
                            button.primary { "Shut out only those named" }
                        }
                    }
                    form.act method="post" action=(path) data-plain {
                        (hidden(&typed))
                        (hidden(&[(STEP, CONFIRM)]))
                        button.danger { (label) }
                    }
                }
            }
        }
    }
}

/// Adding `anyone` to the owners would give the channel to everybody, so that is not offered.
fn list_to_widen(concern: &Concern) -> Option<&'static str> {
    match concern {
        Concern::Caveat(Caveat::OnlyDenials(key)) if *key != "owners" => Some(key),
        _ => None,
    }
}

fn concern(concern: &Concern, channel: &Channel) -> Markup {
    html! {
        @match concern {
            Concern::LosesOwnership => {
                "You would not be an owner of " (name(channel)) ", and could not undo this."
            },
            Concern::LosesPosting => { "You could not post to " (name(channel)) "." },
            Concern::NoOwnerLeft => "Nobody would own it. Only an administrator could give it an owner again.",
            Concern::EverybodyOwns => "Everybody at this site would own it, and could read it and change its rules.",
            Concern::Caveat(caveat) => (effective::caveat(caveat)),
        }
    }
}
