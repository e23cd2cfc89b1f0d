//! A group of alerts, as something that a person can read.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use windrose_core::model::{Content, Digest, Payload};
use windrose_core::text::{one_line, shorten};

/// This limit on the whole text leaves an event room for the original too.
const MAX_TEXT_BYTES: usize = 128 * 1024;
const MAX_PAYLOAD_BYTES: usize = 768 * 1024;
const MAX_LINE_BYTES: usize = 400;
const MAX_DETAIL_BYTES: usize = 2000;
const MAX_TAGS: usize = 60;
/// These labels come first, since they say how severe an alert is and where.
const FIRST_LABELS: [&str; 9] = [
    "severity",
    "instance",
    "host",
    "hostname",
    "node",
    "cluster",
    "namespace",
    "pod",
    "service",
];

type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Firing,
    Resolved,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Group {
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
    #[serde(default, rename = "generatorURL")]
    generator_url: String,
}

/// These annotations are shown without their names.
const TEXTS: [&str; 3] = ["summary", "description", "message"];

impl Status {
    fn word(self) -> &'static str {
        if self == Self::Firing {
            "firing"
        } else {
            "resolved"
        }
    }
}

impl Group {
    /// Both Alertmanagers of a pair give the same digest. Annotations are left out, since they
    /// often hold a changing value.
    pub(crate) fn digest(&self) -> Digest {
        let alerts: BTreeSet<_> = self
            .alerts
            .iter()
            .map(|alert| (&alert.labels, alert.status.word(), &alert.starts_at))
            .collect();
        let identity = json!([self.group_key, self.status.word(), alerts]).to_string();
        Digest::of(&[identity.as_bytes()])
    }

    pub(crate) fn thread(&self) -> String {
        let identity = json!([self.group_key, self.group_labels]).to_string();
        format!("alert-{}", Digest::of(&[identity.as_bytes()]))
    }

    pub(crate) fn source(&self) -> Digest {
        Digest::of(&[self.external_url.as_bytes()])
    }

    pub(crate) fn content(mut self, original: &[u8]) -> Content {
        self.alerts.sort_by_key(|alert| alert.status);
        let heading = one_line(&self.heading());
        let mut tags = vec![self.status.word().to_owned()];
        for (name, value) in self.common_labels.iter().take(MAX_TAGS) {
            tags.push(as_line(&format!("{name}={value}")));
        }
        let further = self.severities().into_iter();
        let further: Vec<String> = further.filter(|tag| !tags.contains(tag)).collect();
        let room = Content::MAX_TAGS - tags.len();
        tags.extend(further.into_iter().take(room));
        Content {
            text: self.text(&heading),
            subject: Some(as_line(&heading)),
            tags,
            thread: Some(self.thread()),
            payload: (original.len() <= MAX_PAYLOAD_BYTES).then(|| Payload {
                media_type: "application/json".into(),
                bytes: original.into(),
            }),
            ..Content::default()
        }
    }

    /// A group of mixed severities has none in common, and must still pass a filter for each.
    fn severities(&self) -> BTreeSet<String> {
        self.alerts
            .iter()
            .filter(|alert| alert.status == self.status)
            .filter_map(|alert| alert.labels.get("severity"))
            .map(|severity| as_line(&format!("severity={severity}")))
            .collect()
    }

    fn heading(&self) -> String {
        let firing = self
            .alerts
            .iter()
            .filter(|alert| alert.status == Status::Firing)
            .count();
        let state = match self.status {
            Status::Firing => format!("FIRING:{}", firing + self.truncated_alerts as usize),
            Status::Resolved => "RESOLVED".into(),
        };
        let name = self
            .common_labels
            .get("alertname")
            .map_or("Alerts", String::as_str);
        let labels = listed(
            self.common_labels
                .iter()
                .filter(|(label, _)| *label != "alertname"),
        );
        let name = as_line(name);
        if labels.is_empty() {
            format!("[{state}] {name}")
        } else {
            format!("[{state}] {name} ({labels})")
        }
    }

    /// Every alert gets its line before any gets its details. What all have in common is said once,
    /// at the end.
    fn text(&self, heading: &str) -> String {
        let mut room = MAX_TEXT_BYTES.saturating_sub(heading.len());
        let mut fits = |text: &str| {
            let Some(left) = room.checked_sub(text.len() + 1) else {
                return false;
            };
            room = left;
            true
        };
        let mut lines: Vec<String> = self
            .alerts
            .iter()
            .map(|alert| self.line(alert))
            .take_while(|line| fits(line))
            .collect();
        let more = self.alerts.len() - lines.len() + self.truncated_alerts as usize;

        let details: Vec<Vec<String>> = self.alerts.iter().map(Alert::details).collect();
        let mut common = match &details[..] {
            [first, _, ..] => first.clone(),
            _ => Vec::new(),
        };
        common.retain(|detail| details.iter().all(|others| others.contains(detail)));
        let mut without_details: usize = 0;
        for (line, details) in lines.iter_mut().zip(&details) {
            let own = details.iter().filter(|detail| !common.contains(detail));
            let own: String = own.map(|detail| format!("\n  {detail}")).collect();
            if own.is_empty() || fits(&own) {
                line.push_str(&own);
            } else {
                without_details += 1;
            }
        }
        lines.insert(0, shorten(heading, MAX_TEXT_BYTES));
        if more > 0 {
            lines.push(format!("and {more} more"));
        }
        if without_details > 0 {
            lines.push(format!(
                "The details of {without_details} alerts do not fit."
            ));
        }
        lines.extend(common);
        lines.join("\n")
    }

    fn line(&self, alert: &Alert) -> String {
        let is_own = |(name, _): &(&String, &String)| !self.common_labels.contains_key(*name);
        let own = one_line(&listed(alert.labels.iter().filter(is_own)));
        let mark = if alert.status == self.status {
            ""
        } else {
            "resolved: "
        };
        let text = alert.texts().next().or(alert.labels.get("alertname"));
        let said = as_line(text.map_or("", String::as_str));
        if own.is_empty() {
            format!("- {mark}{said}")
        } else {
            format!("- {mark}({own}) {said}")
        }
    }
}

impl Alert {
    fn texts(&self) -> impl Iterator<Item = &String> {
        TEXTS
            .into_iter()
            .filter_map(|name| self.annotations.get(name))
    }

    /// Returns what the alert's line has not shown whole.
    fn details(&self) -> Vec<String> {
        let texts = self
            .texts()
            .enumerate()
            .filter(|(place, text)| *place > 0 || text.len() > MAX_LINE_BYTES);
        let texts = texts.map(|(_, text)| shorten(text.trim(), MAX_DETAIL_BYTES));
        let named = self
            .annotations
            .iter()
            .filter(|(name, _)| !TEXTS.contains(&name.as_str()));
        let named = named
            .map(|(name, text)| (name.trim_end_matches("_url"), text))
            .chain([("graph", &self.generator_url)]);
        let named = named.filter(|(_, text)| !text.is_empty()).take(MAX_TAGS);
        let named =
            named.map(|(name, text)| shorten(&format!("{name}: {text}"), 2 * MAX_DETAIL_BYTES));
        texts.chain(named).map(|detail| one_line(&detail)).collect()
    }
}

fn listed<'a>(labels: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let mut labels: Vec<_> = labels.collect();
    labels.sort_by_key(|(name, _)| {
        FIRST_LABELS
            .iter()
            .position(|first| first == name)
            .unwrap_or(FIRST_LABELS.len())
    });
    let pairs: Vec<String> = labels
        .into_iter()
        .map(|(name, value)| format!("{name}={}", shorten(value, MAX_LINE_BYTES)))
        .collect();
    pairs.join(", ")
}

fn as_line(line: &str) -> String {
    one_line(&shorten(line, MAX_LINE_BYTES))
}
