//! `windrose delete`.

use serde_json::Value;
use windrose_core::model::EventId;

use super::api::Api;
use super::output::{Column, Output, items, plain_text, table};

const RECEIVED: &[Column] = &[
    ("link", &["/link"]),
    ("subscriber", &["/principal"]),
    ("destination", &["/remote", "/endpoint"]),
];

pub(super) fn run(id: EventId, api: &Api, output: Output) -> anyhow::Result<()> {
    output.show(&api.delete(&format!("messages/{id}"), &[])?, report)
}

fn report(answer: &Value) -> String {
    let mut parts = Vec::new();
    parts.push(if answer["erased"] == true {
        "Deleted, and erased from the store.".to_owned()
    } else {
        "Deleted. The store has yet to erase it; the gateway's log says why.".to_owned()
    });
    let received = table(&answer["received"], RECEIVED);
    let others = answer["others"].as_u64().unwrap_or_default();
    match received {
        Some(received) => parts.push(format!("These had it already:\n{received}")),
        None if others == 0 => parts.push(
            "No link or subscriber's endpoint has accepted it. Somebody may still have read it."
                .into(),
        ),
        None => {}
    }
    if others > 0 {
        parts.push(format!(
            "Destinations that had it, and that you may not see: {others}"
        ));
    }
    let lists = [
        (
            "quoted_by",
            "These replies may hold its words, and need deleting too:",
        ),
        (
            "replies",
            "These replies may have been delivered with a line of it:",
        ),
    ];
    for (field, heading) in lists {
        let ids: Vec<String> = items(&answer[field]).iter().map(plain_text).collect();
        if !ids.is_empty() {
            parts.push(format!("{heading}\n{}", ids.join("\n")));
        }
    }
    parts.join("\n")
}
