//! A channel's keys, as the fields of a form.

use maud::{Markup, html};
use serde_json::{Value, json};
use windrose_core::policy::ChannelSettings;
use windrose_http::{Form, Problem};

use crate::web::selection::list_in;
use crate::web::widgets::{check, field, name};

/// A key of a channel's settings, with its label and its hint.
type Key = (&'static str, &'static str, &'static str);

const TEXTS: [Key; 3] = [
    ("title", "Title", ""),
    ("description", "Description", ""),
    (
        "retain",
        "Keep messages for",
        "Such as 12h. No longer than the channel above.",
    ),
];
const LISTS: [Key; 6] = [
    (
        "owners",
        "Owners",
        "They always read, and decide who else may.",
    ),
    ("publish", "Who may post", ""),
    ("subscribe", "Who may read or apply", ""),
    ("create", "Who may create channels below", ""),
    ("subscribe_tree", "Who may read the whole tree", ""),
    (
        "publish_anywhere",
        "Who may post to any child",
        "Others post only to the child named after them.",
    ),
];

fn written(value: &Value) -> String {
    match value {
        Value::Array(entries) => {
            let entries: Vec<&str> = entries.iter().filter_map(Value::as_str).collect();
            entries.join(", ")
        }
        other => other.as_str().unwrap_or_default().into(),
    }
}

pub(super) fn fields(rules: &Value) -> Markup {
    let input = |(key, label, hint): Key| {
        let hint = if rules[key] == json!([]) {
            "It lists nobody, until you add somebody."
        } else {
            hint
        };
        field(label, key, &written(&rules[key]), hint)
    };
    html! {
        (check(
            "Secure: reading needs an owner's approval",
            "secure",
            "yes",
            rules["secure"] == true,
        ))
        (check(
            "Unlisted: only those who know its name find it",
            "unlisted",
            "yes",
            rules["listed"] == false,
        ))
        div.fields { @for key in TEXTS { (input(key)) } }
        p.quiet {
            "Put commas between names, such as " code { "alice, group:ops, !bob" }
            ". To shut out only bob, write " code { "anyone, !bob" }
            ". A list can only narrow what the channel above allows, and an empty one leaves that as it is."
        }
        div.fields { @for key in LISTS { (input(key)) } }
    }
}

pub(super) fn fixed(rules: &Value) -> Markup {
    html! {
        dl.facts {
            dt { "Secure" } dd { @if rules["secure"] == true { "Yes" } @else { "No" } }
            @if let Some(is_listed) = rules["listed"].as_bool() {
                dt { "Listed" } dd { @if is_listed { "Yes" } @else { "No" } }
            }
            @for (key, label, _) in TEXTS.into_iter().chain(LISTS) {
                @if !rules[key].is_null() {
                    dt { (label) }
                    dd {
                        @if rules[key] == json!([]) {
                            "Nobody"
                        } @else {
                            (name(written(&rules[key])))
                        }
                    }
                }
            }
        }
    }
}

/// Gives the keys as they were typed. Those that the form does not show stay as they were.
pub(super) fn rules_in(form: &Form, earlier: Option<&ChannelSettings>) -> Result<Value, Problem> {
    let mut rules = json!(earlier.cloned().unwrap_or_default());
    rules["secure"] = form.get("secure").is_some().into();
    rules["listed"] = json!(form.get("unlisted").map(|_| false));
    for (key, ..) in TEXTS {
        rules[key] = json!(form.parse::<String>(key)?);
    }
    for (key, ..) in LISTS {
        let listed_nobody = rules[key] == json!([]);
        let list = list_in(form, key);
        rules[key] = if list.is_empty() && !listed_nobody {
            Value::Null
        } else {
            json!(list)
        };
    }
    Ok(rules)
}

pub(super) fn settings_of(rules: &Value) -> Result<ChannelSettings, Problem> {
    serde_json::from_value(rules.clone()).map_err(Problem::bad_request)
}
