//! Block Kit, as lines of text. The recursion is as deep as the JSON, which its parser bounds.

use serde_json::Value;

use super::markup::{labelled, plain};
use crate::hooks::formats::fields::{items, text};

/// The fields that hold what a block shows, in the order of showing.
const SHOWN: [&str; 12] = [
    "title",
    "subtitle",
    "text",
    "body",
    "description",
    "details",
    "output",
    "fields",
    "elements",
    "tasks",
    "accessory",
    "actions",
];

pub(super) fn lines_of(blocks: &Value) -> Vec<String> {
    let line = |block: &Value| {
        let words = words_of(block);
        match (words.trim(), text(&block["type"])) {
            ("", Some("divider" | "section" | "context") | None) => None,
            ("", Some(kind)) => Some(format!("({kind} block)")),
            (words, _) => Some(words.to_owned()),
        }
    };
    items(blocks).iter().filter_map(line).collect()
}

pub(super) fn words_of(part: &Value) -> String {
    let field = |name: &str| part[name].as_str().unwrap_or_default();
    match part {
        Value::String(words) => return words.clone(),
        Value::Array(parts) => return joined(parts, "\n"),
        Value::Object(_) => {}
        _ => return String::new(),
    }
    let elements = items(&part["elements"]);
    match field("type") {
        "mrkdwn" => plain(field("text")),
        "link" | "button" if part["url"].is_string() => {
            labelled(&words_of(&part["text"]), field("url"))
        }
        // Nobody can press it here.
        "button" => format!("[{}]", words_of(&part["text"])),
        "image" if part["image_url"].is_string() => labelled(field("alt_text"), field("image_url")),
        "image" => field("alt_text").to_owned(),
        "video" => labelled(&words_of(&part["title"]), field("video_url")),
        "emoji" => format!(":{}:", field("name")),
        "user" => format!("@{}", field("user_id")),
        "usergroup" => format!("@{}", field("usergroup_id")),
        "broadcast" => format!("@{}", field("range")),
        "channel" => format!("#{}", field("channel_id")),
        "color" => field("value").to_owned(),
        "date" => text(&part["fallback"]).map_or(part["timestamp"].to_string(), str::to_owned),
        "context" | "actions" => joined(elements, " "),
        "rich_text_section" | "rich_text_preformatted" => joined(elements, ""),
        "rich_text_quote" => format!("> {}", joined(elements, "")),
        "rich_text_list" => {
            let entry = |entry: &Value| format!("- {}", words_of(entry));
            elements.iter().map(entry).collect::<Vec<_>>().join("\n")
        }
        "table" => {
            let rows = items(&part["rows"]).iter();
            let rows: Vec<String> = rows.map(|row| joined(items(row), " | ")).collect();
            rows.join("\n")
        }
        _ => joined(SHOWN.map(|name| &part[name]), "\n"),
    }
}

fn joined<'a>(parts: impl IntoIterator<Item = &'a Value>, separator: &str) -> String {
    let mut words: Vec<String> = parts.into_iter().map(words_of).collect();
    words.retain(|words| !words.is_empty());
    words.join(separator)
}
