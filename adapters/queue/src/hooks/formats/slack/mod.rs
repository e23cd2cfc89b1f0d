//! What tools send to Slack's incoming webhooks.

mod blocks;
mod markup;

use serde_json::Value;
use windrose_core::model::Content;

use self::markup::{labelled, plain};
use super::fields::{as_line, items, scalar, text};
use crate::hooks::error::FormatError;
use crate::hooks::post::Post;

pub(in crate::hooks) fn read(post: &Post) -> Result<Content, FormatError> {
    let body = post.object()?;
    let attachments = items(&body["attachments"]);
    let mut lines = blocks::lines_of(&body["blocks"]);
    // Beside blocks, `text` is for notifications, and often only repeats them.
    if let Some(summary) = marked_up(&body["text"])
        && !format!("\n{}\n", lines.join("\n")).contains(&format!("\n{summary}\n"))
    {
        lines.insert(0, summary);
    }
    lines.extend(attachments.iter().flat_map(lines_of_attachment));
    let whole = lines.join("\n");
    if whole.trim().is_empty() {
        return Err(FormatError::new(
            "the body has no words in `text`, `blocks` or `attachments`; check the hook's `format`",
        ));
    }
    Ok(Content {
        subject: heading(&body)
            .map(|heading| as_line(&heading))
            .filter(|heading| whole.starts_with(heading)),
        tags: colors(attachments),
        thread: scalar(&body["thread_ts"]).as_deref().map(as_line),
        text: whole,
        ..Content::default()
    })
}

fn marked_up(value: &Value) -> Option<String> {
    Some(plain(scalar(value)?.trim()))
}

fn heading(body: &Value) -> Option<String> {
    let first = &body["blocks"][0];
    if first["type"] == "header" {
        return Some(blocks::words_of(&first["text"]));
    }
    marked_up(&body["attachments"][0]["title"])
}

/// Tools give an alert's severity as its color.
fn colors(attachments: &[Value]) -> Vec<String> {
    let mut tags = Vec::new();
    for color in attachments.iter().filter_map(|it| text(&it["color"])) {
        let tag = as_line(&format!("color={color}"));
        if tags.len() < Content::MAX_TAGS && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tags
}

fn lines_of_attachment(attachment: &Value) -> Vec<String> {
    let linked = |label: &Value, url: &Value| match (marked_up(label), text(url)) {
        (label, Some(url)) => Some(labelled(&label.unwrap_or_default(), url)),
        (label, None) => label,
    };
    let mut main = Vec::new();
    main.extend(linked(&attachment["title"], &attachment["title_link"]));
    main.extend(marked_up(&attachment["text"]));
    for field in items(&attachment["fields"]) {
        let parts = [&field["title"], &field["value"]].map(marked_up);
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        main.extend((!parts.is_empty()).then(|| parts.join(": ")));
    }
    main.extend(blocks::lines_of(&attachment["blocks"]));
    if main.is_empty() {
        main.extend(marked_up(&attachment["fallback"]));
    }

    let mut lines = Vec::new();
    lines.extend(marked_up(&attachment["pretext"]));
    lines.extend(marked_up(&attachment["author_name"]));
    lines.extend(main);
    lines.extend(text(&attachment["image_url"]).map(str::to_owned));
    let buttons = items(&attachment["actions"]).iter();
    let links = buttons.filter(|button| button["url"].is_string());
    lines.extend(links.filter_map(|button| linked(&button["text"], &button["url"])));
    lines.extend(marked_up(&attachment["footer"]));
    lines
}
