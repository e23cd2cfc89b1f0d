//! The form that posts to a channel.

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use maud::{Markup, html};
use windrose_core::control::{self, Session};
use windrose_core::ingest::Draft;
use windrose_core::log::Upload;
use windrose_core::model::{Channel, Content, Digest};
use windrose_core::policy::{Action, Privacy};
use windrose_http::{Form, Problem, UploadBody, channel_in, media_type_of, read_multipart};

use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::paths::{self, CHANNELS};
use crate::web::selection::list_in;
use crate::web::visitor::Visitor;
use crate::web::widgets::{field, hidden};

const MULTIPART: &str = "multipart/form-data";

pub(super) fn form(channel: &Channel, privacy: Option<Privacy>) -> Markup {
    html! {
        form #composer .card method="post" enctype=(MULTIPART) action=(paths::channel(channel)) {
            (hidden(&[("once", &format!("{:x}", rand::random::<u128>()))]))
            @if let Some(privacy) = privacy { (hidden(&[("privacy", privacy.as_str())])) }
            label.field { span { "Message" } textarea name="text" rows="2" {} }
            label.attach { span { "Files" } input type="file" name="file" multiple; }
            div.toolbar {
                details {
                    summary { "Subject and tags" }
                    div.fields {
                        (field("Subject", "subject", "", "")) (field("Tags", "tags", "", ""))
                    }
                }
                button.primary { "Post" }
            }
        }
    }
}

pub(super) async fn publish(visitor: Visitor, request: Request) -> Reply {
    let channel = channel_in(&visitor.uri, CHANNELS)?;
    let (form, uploads) = read(&visitor.session, &channel, request).await?;
    let text = form.get("text").filter(|text| !text.trim().is_empty());
    if text.is_none() && uploads.is_empty() {
        return Err(Problem::bad_request(
            "the message is empty; write something, or choose a file",
        ));
    }
    let text = text.unwrap_or_default().replace("\r\n", "\n");
    let key = idempotency_key(&form, &uploads);
    let content = Content {
        text,
        subject: form.parse("subject")?,
        tags: list_in(&form, "tags"),
        ..Content::default()
    };
    form.require::<String>("once")?;
    // A page without the script, or with no connection, goes on saying what it said.
    let shown_privacy = form.parse("privacy").unwrap_or_default();
    let privacy = control::policies::privacy(&visitor.session, &channel);
    if privacy.is_some() && privacy < shown_privacy {
        let why = "more people can now read this channel than when you opened the page, so nothing was posted; reload it";
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    let draft = Draft {
        content,
        uploads,
        ..Draft::default()
    };
    control::history::publish(&visitor.session, &channel, draft, key.as_bytes()).await?;
    Ok(Flash::Posted.redirect(&paths::channel(&channel)))
}

/// The rules are asked before any file is stored.
async fn read(
    session: &Session,
    channel: &Channel,
    request: Request,
) -> Result<(Form, Vec<Upload>), Problem> {
    if media_type_of(request.headers())?.essence_str() != MULTIPART {
        return Ok((Form::from_request(request, &()).await?, Vec::new()));
    }
    let body = UploadBody::from_request(request, &()).await?;
    session.require_action(Action::Publish, channel)?;
    let mut uploader = control::files::uploader(session);
    let form = read_multipart(body, &mut uploader).await?;
    Ok((form, uploader.finish()))
}

/// A form that is sent twice is stored once, but one that was gone back to and rewritten is news.
fn idempotency_key(form: &Form, uploads: &[Upload]) -> Digest {
    let fields = ["once", "text", "subject", "tags"].map(|name| form.get(name).unwrap_or_default());
    let mut parts = Vec::from(fields.map(str::to_owned));
    for file in uploads.iter().map(Upload::attachment) {
        parts.extend([file.info.name(), file.info.media_type()].map(str::to_owned));
        parts.extend(file.hash().map(|hash| hash.to_string()));
    }
    Digest::of(&Vec::from_iter(parts.iter().map(String::as_bytes)))
}
