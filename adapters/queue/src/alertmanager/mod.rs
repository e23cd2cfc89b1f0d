//! Alertmanager's webhook.

mod dedupe;
mod group;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use parking_lot::Mutex;
use windrose_core::adapter::Port;
use windrose_core::control::Control;
use windrose_core::ingest::{Dedupe, Draft, Submission};
use windrose_core::model::{Content, Digest};
use windrose_http::{Bearer, Body, Operation, Problem, Routes, channel_in};

pub(crate) use self::dedupe::Deduplicator;
pub(crate) use self::group::Group;
use crate::native::Published;
use crate::overload::to_be_retried;

const PATH: &str = "/api/v1/alertmanager";

#[derive(Clone)]
struct Receiver {
    port: Port,
    dedupe: Arc<Mutex<Deduplicator>>,
}

impl AsRef<Control> for Receiver {
    fn as_ref(&self) -> &Control {
        self.port.control()
    }
}

pub(crate) fn routes(port: Port) -> Routes {
    let operation = Operation::new(
        Method::POST,
        &format!("{PATH}/{{channel}}"),
        "Take Alertmanager's notification",
    );
    let operation = operation
        .takes::<Group>()
        .gives::<Published>(201, "It is synced, now or as a duplicate before");
    Routes::default()
        .on(receive, operation)
        .with_state(Receiver {
            port,
            dedupe: Arc::new(Mutex::new(Deduplicator::new())),
        })
}

async fn receive(
    State(receiver): State<Receiver>,
    bearer: Result<Bearer, Problem>,
    uri: Uri,
    body: Result<Body, Problem>,
) -> Result<Response, Problem> {
    let Receiver { port, dedupe } = receiver;
    let bearer = bearer.map_err(to_be_retried)?;
    let channel = channel_in(&uri, PATH)?;
    let publish =
        async |thread: String, content_digest: Digest, source: Digest, content: Content| {
            let sender = bearer.0.principal().map_or("", |name| name.as_str());
            let name = Digest::of(&[
                channel.key().as_bytes(),
                sender.as_bytes(),
                thread.as_bytes(),
            ]);
            let key = dedupe
                .lock()
                .key_for(name, content_digest, source, Instant::now());
            let drafts = vec![Draft {
                content,
                ..Draft::default()
            }];
            let submission = Submission {
                dedupe: Dedupe::NativeId(key.as_bytes().to_vec()),
                ..Submission::of(drafts)
            };
            let verdict = port.publish(&bearer.0, &channel, submission).await;
            verdict.map_err(|refusal| bearer.refused(refusal))
        };
    let body = match body {
        // Alertmanager only logs a refusal, and this is when people most need to know.
        Err(problem) if problem.status == StatusCode::PAYLOAD_TOO_LARGE => {
            let nothing = Digest::of(&[]);
            publish(String::new(), nothing, nothing, oversize_warning()).await?;
            return Err(problem);
        }
        body => body.map_err(to_be_retried)?,
    };
    let group: Group = body.json().inspect_err(|_| port.count_invalid())?;
    let accepted = publish(
        group.thread(),
        group.digest(),
        group.source(),
        group.content(&body.bytes),
    )
    .await?;
    Ok(Published::answer(accepted, false))
}

pub(crate) fn oversize_warning() -> Content {
    let subject = "Too many alerts to show";
    let advice = "Alertmanager sent a notification that is too large to read. Look at its alerts there, \
        and set `max_alerts` on its webhook.";
    Content {
        subject: Some(subject.into()),
        text: format!("{subject}\n{advice}"),
        // It may be either, and must pass a filter for each.
        tags: vec!["firing".into(), "resolved".into()],
        ..Content::default()
    }
}
