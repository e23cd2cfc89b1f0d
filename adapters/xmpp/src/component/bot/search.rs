//! The bot's `search`. Its answer goes only to the device that asked, as every command's does.

use windrose_core::control::search::{Hit, SearchRequest, search};
use windrose_core::text::one_line;

use crate::component::context::StanzaContext;
use crate::error_reply::ErrorReply;

const MAX_HITS: usize = 10;

pub(super) async fn execute(
    context: &StanzaContext,
    request: &SearchRequest,
) -> Result<String, ErrorReply> {
    let found = search(&context.session, request, MAX_HITS).await?;
    let mut lines: Vec<String> = found.hits.iter().map(describe).collect();
    match found.next {
        Some(next) => lines.push(format!("For older ones, say it again with before={next}")),
        None if lines.is_empty() => lines.push("No message is found.".into()),
        None => {}
    }
    if found.is_behind {
        lines.push("My index is still catching up, so messages may be missing.".into());
    }
    Ok(lines.join("\n"))
}

/// Each hit is one line, so that no text can pass for another hit.
fn describe(hit: &Hit) -> String {
    let event = &hit.entry.event;
    let mut parts = vec![hit.subject.to_string(), hit.text.to_string()];
    parts.extend(hit.files.iter().map(|name| format!("(file {name})")));
    parts.retain(|part| !part.is_empty());
    let place = match &event.recipient {
        Some(recipient) => format!("to {recipient} alone"),
        None => event.channel.to_string(),
    };
    one_line(&format!(
        "{} [{place}] {}: {}",
        event.time.strftime("%Y-%m-%d %H:%M UTC"),
        event.sender.label(),
        parts.join(" | ")
    ))
}
