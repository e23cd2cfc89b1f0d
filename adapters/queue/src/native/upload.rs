//! The bodies of `POST /api/v1/events/CHANNEL` that are files, or hold some.

use schemars::JsonSchema;
use url::form_urlencoded;
use windrose_core::control::{Session, files};
use windrose_core::ingest::{Draft, MAX_EVENT_BYTES, Uploader};
use windrose_core::model::{Channel, Payload};
use windrose_core::policy::Action;
use windrose_http::{Problem, UploadBody, read_multipart};

use super::TagList;
use crate::event_fields::{Fields, draft, draft_with};

/// Any field of the query may be a part too.
#[derive(JsonSchema)]
#[expect(
    dead_code,
    reason = "It only describes the form in the OpenAPI document."
)]
pub(super) struct FormParts {
    text: Option<String>,
    subject: Option<String>,
    /// With commas between.
    tags: Option<String>,
    #[schemars(extend("items" = {"type": "string", "format": "binary"}))]
    file: Option<Vec<String>>,
}

/// One request's event, and whether its sender has asked not to wait for the sync.
pub(super) struct Uploaded {
    pub(super) draft: Draft,
    pub(super) is_ephemeral: bool,
}

/// Reads a form, whose parts are taken together with the fields of the query.
pub(super) async fn read_form(
    session: &Session,
    channel: &Channel,
    query: &str,
    body: UploadBody,
) -> Result<Uploaded, Problem> {
    let mut uploader = uploader(session, channel)?;
    let form = read_multipart(body, &mut uploader).await?;
    let tags: Vec<&str> = form.all("tags").collect();
    let mut all = form_urlencoded::Serializer::for_suffix(query.to_owned(), 0);
    all.extend_pairs(form.iter().filter(|(name, _)| *name != "tags"));
    if !tags.is_empty() {
        all.append_pair("tags", &tags.join(","));
    }
    let fields: Fields<TagList> = serde_urlencoded::from_str(&all.finish())
        .map_err(|error| Problem::bad_request(format!("the form is not valid: {error}")))?;
    Ok(Uploaded {
        is_ephemeral: fields.ephemeral,
        draft: draft_with(fields.into_body_fields(), uploader.finish())?,
    })
}

/// Reads a body of any other type. It is the payload if it fits an event, and is stored as a file if it does not or has
/// a name.
pub(super) async fn read_bytes(
    session: &Session,
    channel: &Channel,
    mut fields: Fields,
    mut body: UploadBody,
) -> Result<Uploaded, Problem> {
    let is_ephemeral = fields.ephemeral;
    let name = fields.filename.take();
    let mut as_payload = None;
    if let Some(short) = body.read_if_short().await? {
        let payload = Payload {
            media_type: short.media_type.to_string(),
            bytes: short.bytes.to_vec(),
        };
        let with_payload = draft(Fields {
            payload: Some(payload),
            ..fields.clone()
        })?;
        as_payload = Some(with_payload).filter(|draft| draft.content.size() <= MAX_EVENT_BYTES);
    }
    if name.is_none()
        && let Some(draft) = as_payload
    {
        return Ok(Uploaded {
            draft,
            is_ephemeral,
        });
    }
    let mut uploader = uploader(session, channel)?;
    body.store(name.as_deref(), &mut uploader).await?;
    Ok(Uploaded {
        draft: draft_with(fields, uploader.finish())?,
        is_ephemeral,
    })
}

/// The rules are asked first, so that one who may not publish is refused before they send.
fn uploader(session: &Session, channel: &Channel) -> Result<Uploader, Problem> {
    session.require_action(Action::Publish, channel)?;
    Ok(files::uploader(session))
}
