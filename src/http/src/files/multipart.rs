//! Forms with files (RFC 7578).

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::task::yield_now;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use mime::Mime;
use multer::Field;
use percent_encoding::percent_decode_str;
use windrose_core::ingest::{FileLimit, MAX_EVENT_BYTES, Refusal, Uploader};
use windrose_core::model::FileInfo;

use super::upload::UploadBody;
use crate::form::Form;
use crate::problem::Problem;
use crate::request::{Body, BufferedBody};

/// The name of the parts that are files.
const FILE: &str = "file";
/// This part may come from a file too, as with `curl -F text=@notes.txt`.
const TEXT: &str = "text";
/// Nobody types this much.
const PEEKED_BYTES: usize = 128 * 1024;
const MAX_PARTS: usize = 1000;
/// The parser keeps all that it is given until a part's headers end, so only this much may come without a result.
const MAX_UNPARSED_BYTES: usize = 512 * 1024;
/// What a form takes beside its files.
const MAX_FORM_BYTES: u64 = 2 * MAX_EVENT_BYTES as u64;

/// Gives the fields that stand whole before the first file, within the form's first bytes. The body stays to be read.
pub async fn peek_multipart(body: &mut UploadBody) -> Result<Form, Problem> {
    let boundary = multer::parse_boundary(body.media_type.as_ref()).map_err(problem_of)?;
    let start: Result<Bytes, Problem> = Ok(body.peek(PEEKED_BYTES).await?);
    let mut parts = multer::Multipart::new(stream::once(ready(start)), boundary);
    let mut fields = Form::default();
    while let Ok(Some(part)) = parts.next_field().await
        && let Some(name) = part.name().filter(|name| *name != FILE).map(str::to_owned)
        && let Ok(text) = part.text().await
    {
        fields.add(name, text);
    }
    Ok(fields)
}

/// Stores each part called `file`, and gives the others.
pub async fn read_multipart(body: UploadBody, uploader: &mut Uploader) -> Result<Form, Problem> {
    let boundary = multer::parse_boundary(body.media_type.as_ref()).map_err(problem_of)?;
    let length = body.length.unwrap_or_default();
    let most = uploader.max_total_size();
    if length > most.saturating_add(MAX_FORM_BYTES) {
        return Err(Refusal::from(FileLimit::TotalSize(most)).into());
    }
    uploader.require_room(length).await?;
    let unparsed = Arc::new(AtomicUsize::new(0));
    let mut parts = multer::Multipart::new(metered(body, Arc::clone(&unparsed)), boundary);
    let mut fields = Form::default();
    let mut room = MAX_EVENT_BYTES;
    for _ in 0..MAX_PARTS {
        let Some(part) = parts.next_field().await.map_err(problem_of)? else {
            return Ok(fields);
        };
        let name = part.name().unwrap_or_default().to_owned();
        let media_type = part.content_type().cloned();
        let file_name = file_name_of(&part);
        let announced_size = announced_size_of(&part);
        unparsed.store(0, Ordering::Relaxed);
        let pieces = part
            .map_err(problem_of)
            .inspect(|_| unparsed.store(0, Ordering::Relaxed));
        if name == FILE {
            if let Some(size) = announced_size {
                uploader.admit(&[size]).await?;
            }
            let mut pieces = pieces
                .try_filter(|piece| ready(!piece.is_empty()))
                .peekable();
            // A browser sends an empty part for a field in which no file was chosen.
            if file_name.as_deref() == Some("") && Pin::new(&mut pieces).peek().await.is_none() {
                continue;
            }

            let info = FileInfo::new(file_name.as_deref(), media_type.as_ref().map(Mime::as_ref));
            uploader.add(info, pieces).await?;
        } else if file_name.is_some() && name != TEXT {
            return Err(Problem::bad_request(format!(
                "the part {name:?} holds a file; call each such part `{FILE}`"
            )));
        } else {
            room = room.checked_sub(name.len()).ok_or(Refusal::TooLarge)?;
            let bytes = collect(pieces, &mut room).await?;
            let media_type = media_type.unwrap_or(mime::TEXT_PLAIN);
            let text = Body { media_type, bytes }.text()?;
            fields.add(name, text);
        }
    }
    let why = format!("a form may have {MAX_PARTS} parts; send fewer");
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why))
}

/// The parser takes all that is ready before it gives anything back, so it is made to wait after each piece.
fn metered(
    body: UploadBody,
    unparsed: Arc<AtomicUsize>,
) -> impl Stream<Item = Result<Bytes, Problem>> + Send {
    let pieces = body.into_pieces().map(move |piece| {
        let piece = piece?;
        if unparsed.fetch_add(piece.len(), Ordering::Relaxed) > MAX_UNPARSED_BYTES {
            return Err(Problem::bad_request(
                "no part begins in the form; check the `boundary` in Content-Type",
            ));
        }
        Ok(piece)
    });
    // The parser asks twice in a row before its first part, and must not come to the end in between.
    let pause = || {
        stream::once(async {
            yield_now().await;
            yield_now().await
        })
        .filter_map(|()| ready(None))
    };
    pieces.flat_map(move |piece| stream::once(ready(piece)).chain(pause()))
}

async fn collect(
    pieces: impl Stream<Item = Result<Bytes, Problem>>,
    room: &mut usize,
) -> Result<Bytes, Problem> {
    let mut pieces = std::pin::pin!(pieces);
    let mut collected = BufferedBody::default();
    while let Some(piece) = pieces.try_next().await? {
        *room = room.checked_sub(piece.len()).ok_or(Refusal::TooLarge)?;
        collected.push(&piece)?;
    }
    Ok(Bytes::from_owner(collected))
}

/// Browsers and curl escape these three characters, and no other (HTML, "multipart/form-data encoding").
fn file_name_of(part: &Field<'_>) -> Option<String> {
    if let Some(name) = extended_file_name_of(part) {
        return Some(name);
    }
    let name = part.file_name()?;
    Some(
        name.replace("%22", "\"")
            .replace("%0D", "\r")
            .replace("%0A", "\n"),
    )
}

/// Reads a last parameter `filename*` (RFC 8187), which alone can hold every name.
fn extended_file_name_of(part: &Field<'_>) -> Option<String> {
    let header = part.headers().get(CONTENT_DISPOSITION)?.to_str().ok()?;
    let (_, last) = header.rsplit_once(';')?;
    let (charset, encoded) = last.trim().strip_prefix("filename*=")?.split_once("''")?;
    // A quote shows that all this lies within an ordinary `filename`.
    let is_sound = charset.eq_ignore_ascii_case("utf-8") && !encoded.contains('"');
    is_sound.then(|| percent_decode_str(encoded).decode_utf8_lossy().into_owned())
}

fn announced_size_of(part: &Field<'_>) -> Option<u64> {
    part.headers()
        .get(CONTENT_LENGTH)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}

fn problem_of(error: multer::Error) -> Problem {
    if let multer::Error::StreamReadFailed(cause) = &error
        && let Some(problem) = cause.downcast_ref::<Problem>()
    {
        return problem.clone();
    }
    Problem::bad_request(format!(
        "the form cannot be read: {error}; send multipart/form-data as curl -F does"
    ))
}
