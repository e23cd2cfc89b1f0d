//! A group of alerts, as something that a person can read.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use windrose_core::text::{one_line, shorten};
use windrose_core::{Content, Digest, Payload};

const MAX_LISTED: usize = 20;
const MAX_LINE_BYTES: usize = 400;
const MAX_TAGS: usize = 60;
const MAX_PAYLOAD_BYTES: usize = 64 * 1024;

type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Firing,
    Resolved,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    status: Status,
    alerts: Vec<Alert>,
    #[serde(default)]
    group_key: String,
    #[serde(default)]
    group_labels: Labels,
    #[serde(default)]
    common_labels: Labels,
    /// Those that Alertmanager itself left out.
    #[serde(default)]
    truncated_alerts: u32,
    #[serde(default, rename = "externalURL")]
    external_url: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Alert {
    status: Status,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    annotations: Labels,
    #[serde(default)]
    starts_at: String,
}

impl Status {
    fn word(self) -> &'static str {
        if self == Self::Firing { "firing" } else { "resolved" }
    }
}

impl Group {
    /// The same from both of a pair. Annotations are left out, since they often hold a changing value.
    pub(super) fn digest(&self) -> Digest {
        let alerts = self.alerts.iter().map(|it| (&it.labels, it.status.word(), &it.starts_at));
        Digest::of(&[json!([self.group_key, self.status.word(), BTreeSet::from_iter(alerts)]).to_string().as_bytes()])
    }

    pub(super) fn thread(&self) -> String {
        format!("alert-{}", Digest::of(&[json!([self.group_key, self.group_labels]).to_string().as_bytes()]))
    }

    pub(super) fn source(&self) -> Digest {
        Digest::of(&[self.external_url.as_bytes()])
    }

    pub(super) fn content(mut self, original: &[u8]) -> Content {
        self.alerts.sort_by_key(|alert| alert.status);
        let subject = as_line(self.heading());
        let more = self.alerts.len().saturating_sub(MAX_LISTED) + self.truncated_alerts as usize;
        let lines = self.alerts.iter().take(MAX_LISTED).map(|alert| as_line(self.line(alert)));
        let lines = [subject.clone()].into_iter().chain(lines).chain((more > 0).then(|| format!("and {more} more")));
        let labels = self.common_labels.iter().take(MAX_TAGS).map(|(name, value)| as_line(format!("{name}={value}")));
        Content {
            text: Vec::from_iter(lines).join("\n"),
            subject: Some(subject),
            tags: [self.status.word().to_owned()].into_iter().chain(labels).collect(),
            thread: Some(self.thread()),
            payload: (original.len() <= MAX_PAYLOAD_BYTES)
                .then(|| Payload { media_type: "application/json".into(), bytes: original.into() }),
            ..Content::default()
        }
    }

    fn heading(&self) -> String {
        let state = match self.status {
            Status::Firing => format!(
                "FIRING:{}",
                self.alerts.iter().filter(|it| it.status == Status::Firing).count() + self.truncated_alerts as usize
            ),
            Status::Resolved => "RESOLVED".into(),
        };
        let name = self.common_labels.get("alertname").map_or("Alerts", String::as_str);
        format!("[{state}] {name}{}", in_brackets(self.common_labels.iter().filter(|(label, _)| *label != "alertname")))
    }

    fn line(&self, Alert { status, labels, annotations, .. }: &Alert) -> String {
        let said = ["summary", "description", "message"].into_iter().find_map(|name| annotations.get(name));
        let own = labels.iter().filter(|(name, _)| !self.common_labels.contains_key(*name));
        let mark = if *status == self.status { "" } else { "resolved: " };
        format!("- {mark}{}{}", said.or(labels.get("alertname")).map_or("", String::as_str), in_brackets(own))
    }
}

fn in_brackets<'a>(labels: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let pairs: Vec<String> = labels.map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { String::new() } else { format!(" ({})", pairs.join(", ")) }
}

fn as_line(line: String) -> String {
    one_line(&shorten(&line, MAX_LINE_BYTES))
}
