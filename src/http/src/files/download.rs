//! `GET /files/TOKEN/NAME`.

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use mime::Mime;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use windrose_core::control::files::{self, Download};
use windrose_core::control::{Control, ControlError};
use windrose_core::log::FILES_PATH;
use windrose_core::model::FileInfo;
use windrose_core::policy::Caller;
use windrose_core::text::is_word;

use super::range::Selection;
use crate::bearer::Bearer;
use crate::problem::Problem;

const GONE: &str =
    "there is no such file, or this URL has ended with its message or its reader's right";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Every answer has these, a refusal too.
const HEADERS: [(HeaderName, &str); 6] = [
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (
        CONTENT_SECURITY_POLICY,
        "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    ),
    // No proxy keeps it, and a browser asks again each time, so a URL that has ended shows nothing more.
    (CACHE_CONTROL, "private, no-cache"),
    (REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("x-robots-tag"), "noindex"),
    // nginx would otherwise copy the file to its own disk.
    (HeaderName::from_static("x-accel-buffering"), "no"),
];

pub fn routes(control: Control) -> Router {
    let route = get(async |State(control): State<Control>, request: Request| {
        let (parts, _) = request.into_parts();
        (HEADERS, serve(&control, &parts).await)
    });
    Router::new()
        .route(&format!("{FILES_PATH}{{*file}}"), route)
        .with_state(control)
}

async fn serve(control: &Control, request: &Parts) -> Result<Response, Problem> {
    // The URL is the proof, and its holder counts under `rate_limit` as any stranger does.
    Bearer::admit(request, control, Some(Caller::anonymous()))?;
    let path = request
        .uri
        .path()
        .strip_prefix(FILES_PATH)
        .unwrap_or_default();
    let (token, name) = path.split_once('/').unwrap_or_default();
    let name = percent_decode_str(name).decode_utf8_lossy();
    let found = files::download(control, token, &name)
        .await
        .map_err(ControlError::from)?;
    let download = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, GONE))?;
    let size = download.size();
    let etag = format!("\"{}\"", download.hash());
    let answer = match Selection::of(&request.headers, &etag, size) {
        Selection::Whole => content(download, 0..size),
        Selection::Part(range) => {
            let part = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (
                StatusCode::PARTIAL_CONTENT,
                [(CONTENT_RANGE, part)],
                content(download, range),
            )
                .into_response()
        }
        Selection::NotModified => StatusCode::NOT_MODIFIED.into_response(),
        Selection::PreconditionFailed => Problem::new(
            StatusCode::PRECONDITION_FAILED,
            "the file has another ETag; fetch it anew",
        )
        .into_response(),
        Selection::Unsatisfiable => {
            let why = format!("the file has {size} bytes; ask for a range within it");
            let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
            ([(CONTENT_RANGE, format!("bytes */{size}"))], problem).into_response()
        }
    };
    Ok(([(ETAG, etag.as_str()), (ACCEPT_RANGES, "bytes")], answer).into_response())
}

fn content(download: Download, range: std::ops::Range<u64>) -> Response {
    let headers = [
        (CONTENT_TYPE, harmless_type(&download.info)),
        (CONTENT_DISPOSITION, disposition(&download.info)),
        (CONTENT_LENGTH, (range.end - range.start).to_string()),
    ];
    (headers, Body::from_stream(download.read(range))).into_response()
}

/// A sandbox holds only a page. A script or a style sheet would still count as our origin's own where another page
/// loads it, so no type that a browser runs is given out.
fn harmless_type(file: &FileInfo) -> String {
    let essence = file.essence();
    let is_active = essence.starts_with("multipart/")
        || ["script", "html", "xsl"]
            .iter()
            .any(|part| essence.contains(part))
        || ["/xml", "+xml", "/css", "/wasm"]
            .iter()
            .any(|end| essence.ends_with(end));
    if is_active {
        return mime::APPLICATION_OCTET_STREAM.to_string();
    }
    match charset_of(file) {
        Some(charset) => format!("{essence}; charset={charset}"),
        None => essence.to_owned(),
    }
}

/// No other parameter is served, since a browser can find a second type within a quoted one.
fn charset_of(file: &FileInfo) -> Option<String> {
    let media_type: Mime = file.media_type().parse().ok()?;
    let charset = media_type.get_param(mime::CHARSET)?.to_string();
    is_word(&charset).then_some(charset)
}

/// RFC 6266. The first name is for clients that cannot read the second.
fn disposition(file: &FileInfo) -> String {
    let kind = if file.is_plain_image() {
        "inline"
    } else {
        "attachment"
    };
    let name = file.safe_name();
    let is_unfit = |character: char| !character.is_ascii() || "\"%;".contains(character);
    let plain = name.replace(is_unfit, "_");
    let escaped = utf8_percent_encode(&name, ESCAPED);
    format!("{kind}; filename=\"{plain}\"; filename*=UTF-8''{escaped}")
}
