//! ntfy's publishing API.

mod actions;
mod answer;
mod notification;
mod parameters;

use axum::Router;
use axum::extract::{FromRequest, Request, State};
use axum::http::Uri;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use windrose_core::adapter::Port;
use windrose_core::control::files;
use windrose_core::ingest::{Draft, Refusal, Submission};
use windrose_core::log::Upload;
use windrose_core::model::Channel;
use windrose_core::policy::{Action, Caller};
use windrose_http::{
    Bearer, Body, Form, Problem, Root, Routes, UploadBody, channel_in, read_multipart,
};

use self::notification::Notification;
use self::parameters::Parameters;
use crate::authorization::secret_in;

const PATH: &str = "/ntfy";
/// A longer text becomes a file, as one of over 4 KiB does in ntfy.
const MAX_TEXT_BYTES: usize = 256 * 1024;

/// Apprise cannot put a path before ntfy's own. It posts JSON to `/`, and files to `/TOPIC?filename=…`.
pub(crate) fn routes(port: Port) -> Routes {
    let publishing = post(publish).put(publish);
    let router = Router::new()
        .route("/", post(publish))
        .route(PATH, publishing.clone())
        .route(&format!("{PATH}/"), publishing.clone())
        .route(&format!("{PATH}/{{*channel}}"), publishing)
        .with_state(port.clone());
    let root = Root {
        for_uploads: Some(post(publish).with_state(port)),
        ..Root::default()
    };
    Routes::from(router)
        .merge(root)
        .publishing_at(|path| path.starts_with(PATH))
}

async fn publish(State(port): State<Port>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head.clone(), body);
    let bearer = match bearer_of(&port, &head) {
        Ok(bearer) => bearer,
        Err(problem) => {
            UploadBody::discard(request);
            return answer::refusal(problem);
        }
    };
    let published = async {
        let (notification, draft) = read(&port, &bearer.0, &head, request)
            .await
            .inspect_err(|_| port.count_invalid())?;
        let submission = Submission::of(vec![draft]);
        let accepted = port.publish(&bearer.0, &notification.topic, submission);
        Ok::<_, Problem>(answer::published(&notification, &accepted.await?))
    };
    match published.await {
        Ok(response) => response,
        Err(problem) => answer::refusal(bearer.refused(problem)),
    }
}

/// A client that cannot set a header gives its value in the query, in base64.
fn bearer_of(port: &Port, head: &Parts) -> Result<Bearer, Problem> {
    let query = Form::read(head.uri.query().unwrap_or_default().as_bytes());
    let header = match query.get("authorization").or(query.get("auth")) {
        Some(encoded) => {
            let decoded = BASE64_URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('='));
            Some(decoded.unwrap_or_default())
        }
        None => {
            let header = head.headers.get(AUTHORIZATION);
            header.map(|header| header.as_bytes().to_vec())
        }
    };
    let shown = match header {
        Some(header) => secret_in(&header).and_then(|token| port.control().bearer_of(&token)),
        None => Some(Caller::anonymous()),
    };
    Bearer::admit(head, port.control(), shown)
}

async fn read(
    port: &Port,
    caller: &Caller,
    head: &Parts,
    request: Request,
) -> Result<(Notification, Draft), Problem> {
    let mut body = UploadBody::from_request(request, &()).await?;
    let mut parameters = Parameters::of(head);
    let topic = topic_in(&head.uri)?;
    let mut uploads = Vec::new();
    let notification = if topic.is_root() {
        let json = whole(&mut body).await?;
        let topic = parameters.add_json(json.json()?)?;
        Notification::new(topic, &parameters)?
    } else {
        let mut notification = Notification::new(topic, &parameters)?;
        match text_in(&mut body, &notification).await? {
            Some(text) => notification.add_text(&text),
            None => {
                if !has_file_type(head) {
                    body.media_type = notification.guessed_file_type();
                }
                uploads = store(port, caller, &notification, body).await?;
            }
        }
        notification
    };
    let draft = notification.draft(uploads)?;
    Ok((notification, draft))
}

/// It is the root where the body names the topic.
fn topic_in(uri: &Uri) -> Result<Channel, Problem> {
    let rest = uri.path().strip_prefix(PATH);
    let is_below_path = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let topic = channel_in(uri, if is_below_path { PATH } else { "" })?;
    // To ntfy, this is no channel but an order about the notification with a sequence id.
    if let [_, _, "clear" | "read"] = topic.segments().collect::<Vec<_>>()[..] {
        return Err(Problem::bad_request(
            "a notification cannot be cleared here; publish one with the tag `resolved` and its `sequence_id`",
        ));
    }
    Ok(topic)
}

async fn whole(body: &mut UploadBody) -> Result<Body, Problem> {
    let short = body.read_if_short().await?;
    short.ok_or_else(|| Refusal::TooLarge.into())
}

/// Gives nothing if the body is a file.
async fn text_in(
    body: &mut UploadBody,
    notification: &Notification,
) -> Result<Option<String>, Problem> {
    if notification.attach.is_some() {
        return whole(body).await?.text().map(Some);
    }
    if notification.filename.is_some() || is_form(body) {
        return Ok(None);
    }
    let short = body.read_if_short().await?;
    let text = short.and_then(|short| short.text().ok());
    Ok(text.filter(|text| text.len() <= MAX_TEXT_BYTES && !text.contains('\0')))
}

fn is_form(body: &UploadBody) -> bool {
    body.media_type.essence_str() == mime::MULTIPART_FORM_DATA
}

/// `curl -T` names no type, and `curl -d` calls anything a form.
fn has_file_type(head: &Parts) -> bool {
    let given = head.headers.get(CONTENT_TYPE);
    given.is_some_and(|given| given != mime::APPLICATION_WWW_FORM_URLENCODED.as_ref())
}

/// Apprise 1.2 wraps its file in a form.
async fn store(
    port: &Port,
    caller: &Caller,
    notification: &Notification,
    body: UploadBody,
) -> Result<Vec<Upload>, Problem> {
    let session = port.control().session(caller.clone());
    session.require_action(Action::Publish, &notification.topic)?;
    let mut uploader = files::uploader(&session);
    if !is_form(&body) {
        let name = notification.filename.as_deref();
        body.store(name, &mut uploader).await?;
    } else if read_multipart(body, &mut uploader).await?.iter().count() > 0 {
        return Err(Problem::bad_request(
            "a form may hold only parts called `file`; give the rest in headers or in the query",
        ));
    }
    Ok(uploader.finish())
}
