//! Answers in the form that ntfy's clients read.

use axum::Json;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};
use windrose_core::ingest::Accepted;
use windrose_http::Problem;

use super::notification::Notification;
use crate::overload::to_be_retried;

/// ntfy's own client reads 4 KiB of an answer, and fails on one that is longer.
const MAX_REPEATED_BYTES: usize = 3800;

pub(super) fn published(notification: &Notification, accepted: &Accepted) -> Response {
    let mut answer: Value = json!(notification);
    if answer.to_string().len() > MAX_REPEATED_BYTES {
        answer = json!({"topic": notification.topic});
    }
    answer["id"] = json!(accepted.first_id());
    answer["time"] = Timestamp::now().as_second().into();
    answer["event"] = "message".into();
    Json(answer).into_response()
}

pub(super) fn refusal(problem: Problem) -> Response {
    let problem = to_be_retried(problem);
    let status = problem.status.as_u16();
    let body = json!({"code": u32::from(status) * 100, "http": status, "error": problem.detail});
    let (mut head, _) = problem.into_response().into_parts();
    head.headers.remove(CONTENT_LENGTH);
    let json = HeaderValue::from_static("application/json");
    head.headers.insert(CONTENT_TYPE, json);
    Response::from_parts(head, format!("{body}\n").into())
}
