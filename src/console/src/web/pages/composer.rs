//! The form that posts a message, a reply or a personal message.

use axum::Extension;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::ingest::{Draft, Reference};
use windrose_core::log::Upload;
use windrose_core::model::{Channel, Content, Digest, EventId, MessageName, Party};
use windrose_core::policy::Action;
use windrose_http::{
    Form, Problem, UploadBody, channel_in, media_type_of, peek_multipart, read_multipart,
};

use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::paths::{self, CHANNELS};
use crate::web::refusal::Typed;
use crate::web::selection::tags_in;
use crate::web::visitor::Visitor;
use crate::web::widgets::{field, hidden};

const MULTIPART: &str = "multipart/form-data";
pub(super) const ACTION_PREFIX: &str = "/me ";

pub(super) struct Composer<'a> {
    pub(super) channel: &'a Channel,
    pub(super) label: String,
    pub(super) reply_to: Option<EventId>,
    pub(super) recipient: Option<&'a Party>,
    /// The page that shows the new message.
    pub(super) back: String,
    /// This page is that one, so the script need not leave it.
    pub(super) shows_result: bool,
}

impl<'a> Composer<'a> {
    pub(super) fn on(channel: &'a Channel) -> Self {
        Self {
            channel,
            label: "Message".into(),
            reply_to: None,
            recipient: None,
            back: paths::channel(channel),
            shows_result: true,
        }
    }

    /// The files come last, so that a refusal of them finds all that was typed before them.
    pub(super) fn form(&self, visitor: &Visitor) -> Markup {
        let privacy = control::policies::privacy(&visitor.session, self.channel);
        html! {
            form #composer .card method="post" enctype=(MULTIPART) action=(paths::channel(self.channel))
                data-stays=[self.shows_result.then_some("silently")] {
                (identity_fields(visitor))
                (hidden(&[("back", &self.back), ("takes_files", "yes")]))
                @if let Some(privacy) = privacy { (hidden(&[("privacy", privacy.as_str())])) }
                @if let Some(id) = self.reply_to { (hidden(&[("reply_to", &id.to_string())])) }
                @if let Some(party) = self.recipient { (hidden(&[("recipient", &party.to_string())])) }
                label.field { span { bdi { (self.label) } } textarea name="text" rows="2" {} }
                div.toolbar {
                    details {
                        summary { "Subject and tags" }
                        div.fields {
                            (field("Subject", "subject", "", "")) (field("Tags", "tags", "", "With commas between them"))
                        }
                    }
                    label.attach { span { "Attach" } input type="file" name="file" multiple; }
                    button.primary { @if self.recipient.is_some() { "Send" } @else { "Post" } }
                }
            }
        }
    }
}

/// These make a form count once, and only in the name under which it was filled in.
pub(super) fn identity_fields(visitor: &Visitor) -> Markup {
    let once = format!("{:x}", rand::random::<u128>());
    let author = visitor.principal().map_or("", |name| name.as_str());
    hidden(&[("once", &once), ("author", author)])
}

/// Somebody whose sign-in has ended must not find their words posted without their name.
pub(super) fn require_same_author(visitor: &Visitor, form: &Form) -> Result<(), Problem> {
    match form.get("author") {
        Some(author)
            if visitor
                .principal()
                .is_none_or(|name| name.as_str() != author) =>
        {
            let why = format!("you are no longer signed in as {author}, so nothing was posted");
            Err(Problem::new(StatusCode::UNAUTHORIZED, why))
        }
        _ => Ok(()),
    }
}

/// Reads a text as chat programs do.
pub(super) fn content_in(form: &Form) -> Content {
    let typed = form.get("text").filter(|text| !text.trim().is_empty());
    let typed = typed.unwrap_or_default().replace("\r\n", "\n");
    let action = typed.strip_prefix(ACTION_PREFIX);
    Content {
        action: action.is_some(),
        text: action.unwrap_or(&typed).into(),
        ..Content::default()
    }
}

pub(super) async fn publish(visitor: Visitor, request: Request) -> Reply {
    let channel = channel_in(&visitor.uri, CHANNELS)?;
    if media_type_of(request.headers())?.essence_str() != MULTIPART {
        let form = Form::from_request(request, &()).await?;
        return post(&visitor, &channel, &form, Vec::new()).await;
    }
    let mut body = UploadBody::from_request(request, &()).await?;
    let typed = peek_multipart(&mut body).await?;
    let reply = post_with_files(&visitor, &channel, &typed, body).await;
    Ok((Extension(Typed(typed)), reply).into_response())
}

/// The rules are asked before any file is stored.
async fn post_with_files(
    visitor: &Visitor,
    channel: &Channel,
    typed: &Form,
    body: UploadBody,
) -> Reply {
    require_same_author(visitor, typed)?;
    visitor.session.require_action(Action::Publish, channel)?;
    let mut uploader = control::files::uploader(&visitor.session);
    let form = read_multipart(body, &mut uploader).await?;
    post(visitor, channel, &form, uploader.finish()).await
}

async fn post(visitor: &Visitor, channel: &Channel, form: &Form, uploads: Vec<Upload>) -> Reply {
    require_same_author(visitor, form)?;
    let content = Content {
        subject: form.parse("subject")?,
        tags: tags_in(form),
        ..content_in(form)
    };
    if content.text.is_empty() && uploads.is_empty() {
        return Err(Problem::bad_request(
            "the message is empty; write something, or choose a file",
        ));
    }
    // A page without the script, or with no connection, goes on saying what it said.
    let shown_privacy = form.parse("privacy").unwrap_or_default();
    let privacy = control::policies::privacy(&visitor.session, channel);
    if privacy.is_some() && privacy < shown_privacy {
        let why = "more people can now read this channel than when you opened the page, so nothing was posted; reload it to see who";
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    let key = idempotency_key(form, &uploads)?;
    let parent = form.parse("reply_to")?.map(MessageName::Id);
    let draft = Draft {
        content,
        uploads,
        recipient: form.parse("recipient")?,
        reference: parent.map(Reference::ReplyTo),
        ..Draft::default()
    };
    control::history::publish(&visitor.session, channel, draft, key.as_bytes()).await?;
    Ok(Flash::Posted.redirect(paths::back(form, &paths::channel(channel))))
}

/// A form that is sent twice is stored once, but one that was gone back to and rewritten is news.
pub(super) fn idempotency_key(form: &Form, uploads: &[Upload]) -> Result<Digest, Problem> {
    let fields = ["text", "subject", "tags"].map(|name| form.get(name).unwrap_or_default());
    let mut parts = Vec::from(fields.map(str::to_owned));
    parts.push(form.require("once")?);
    for file in uploads.iter().map(Upload::attachment) {
        parts.extend([file.info.name(), file.info.media_type()].map(str::to_owned));
        parts.extend(file.hash().map(|hash| hash.to_string()));
    }
    Ok(Digest::of(&Vec::from_iter(
        parts.iter().map(String::as_bytes),
    )))
}
