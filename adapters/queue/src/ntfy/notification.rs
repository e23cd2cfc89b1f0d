//! One of ntfy's notifications, and the event that it becomes.

use mime::Mime;
use serde::Serialize;
use windrose_core::ingest::{Draft, MAX_EVENT_BYTES};
use windrose_core::log::Upload;
use windrose_core::model::{Attachment, Channel, Content, Payload};
use windrose_core::text::one_line;
use windrose_http::Problem;

use super::actions::{Button, buttons_in};
use super::parameters::Parameters;

/// The names of priorities 1 to 5.
const PRIORITIES: [&str; 5] = ["min", "low", "default", "high", "urgent"];
/// ntfy says this for a request with no words.
const NO_WORDS: &str = "triggered";

/// What the gateway cannot do, and what the sender can do about it.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("delay", "send it when it is due"),
    ("email", "subscribe that address to the channel"),
    ("call", "leave it out"),
    ("template", "post to a hook with a `template`"),
    ("unifiedpush", "use a push server"),
    ("poll_id", "leave it out"),
];

/// The serde form is ntfy's JSON, and the event's payload.
#[derive(Serialize)]
pub(super) struct Notification {
    pub(super) topic: Channel,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    click: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    actions: Vec<Button>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) attach: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) filename: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    icon: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    markdown: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_id: Option<String>,
}

impl Notification {
    pub(super) fn new(topic: Channel, parameters: &Parameters) -> Result<Self, Problem> {
        refuse_unsupported(parameters)?;
        let text = |key: &str| parameters.get(key).map(str::to_owned);
        let tags = parameters.get("tags").unwrap_or_default().split(',');
        let tags = tags.map(str::trim).filter(|tag| !tag.is_empty());
        Ok(Self {
            topic,
            title: text("title"),
            message: text("message"),
            priority: parameters.get("priority").map(priority_of).transpose()?,
            tags: tags.map(str::to_owned).collect(),
            click: text("click"),
            actions: buttons_in(parameters.get("actions").unwrap_or_default())?,
            attach: text("attach"),
            filename: text("filename"),
            icon: text("icon"),
            markdown: parameters.is_on("markdown"),
            sequence_id: text("sequence_id"),
        })
    }

    /// Takes the body's text. A message that came in a header is kept before it.
    pub(super) fn add_text(&mut self, text: &str) {
        let text = text.trim();
        self.message = match self.message.take() {
            message if text.is_empty() => message,
            Some(message) if message != text => Some(format!("{message}\n{text}")),
            _ => Some(text.to_owned()),
        };
    }

    pub(super) fn guessed_file_type(&self) -> Mime {
        let name = self.filename.as_deref().unwrap_or_default();
        mime_guess::from_path(name).first_or_octet_stream()
    }

    pub(super) fn draft(&self, uploads: Vec<Upload>) -> Result<Draft, Problem> {
        let mut content = Content {
            subject: self.title.as_deref().map(one_line),
            text: self.text(),
            tags: self.tags.iter().map(|tag| one_line(tag)).collect(),
            key: self.sequence_id.as_deref().map(one_line),
            attachments: self.remote_file()?.into_iter().collect(),
            ..Content::default()
        };
        if content.text.is_empty() && uploads.is_empty() && content.attachments.is_empty() {
            content.text = content.subject.clone().unwrap_or(NO_WORDS.into());
        }
        if let Some(priority) = self.priority {
            let name = PRIORITIES[priority - 1];
            content.tags.push(format!("priority={name}"));
        }
        content.payload = Some(Payload {
            media_type: mime::APPLICATION_JSON.to_string(),
            bytes: serde_json::to_vec(self).map_err(Problem::bad_request)?,
        });
        // The text says all but the icon, so a long one need not be kept twice.
        if content.size() > MAX_EVENT_BYTES {
            content.payload = None;
        }
        Ok(Draft {
            content,
            uploads,
            ..Draft::default()
        })
    }

    fn text(&self) -> String {
        let mut lines: Vec<String> = self.message.iter().cloned().collect();
        lines.extend(self.click.as_deref().map(one_line));
        for Button { label, url, .. } in &self.actions {
            lines.push(one_line(&format!("{label}: {url}")));
        }
        lines.join("\n")
    }

    /// The file is only pointed to, and never fetched.
    fn remote_file(&self) -> Result<Option<Attachment>, Problem> {
        let Some(url) = &self.attach else {
            return Ok(None);
        };
        let file = Attachment::remote(url, self.filename.as_deref(), None, None);
        file.map(Some)
            .ok_or_else(|| Problem::bad_request("`attach` must be an http or https URL"))
    }
}

fn refuse_unsupported(parameters: &Parameters) -> Result<(), Problem> {
    if let Some((key, advice)) = UNSUPPORTED.iter().find(|(key, _)| parameters.is_on(key)) {
        let why = format!("ntfy's `{key}` is not supported here; {advice}");
        return Err(Problem::bad_request(why));
    }
    if parameters.get("cache").is_some() && !parameters.is_on("cache") {
        return Err(Problem::bad_request(
            "ntfy's `cache` cannot be turned off, since every event is stored; give the channel a short `retain`",
        ));
    }
    Ok(())
}

fn priority_of(written: &str) -> Result<usize, Problem> {
    let name = match written.to_lowercase() {
        name if name == "max" => "urgent".into(),
        name => name,
    };
    let named = PRIORITIES.iter().position(|known| *known == name);
    let number = named.map(|index| index + 1).or(name.parse().ok());
    number
        .filter(|number| (1..=PRIORITIES.len()).contains(number))
        .ok_or_else(|| {
            Problem::bad_request("`priority` is 1 to 5, or min, low, default, high, max or urgent")
        })
}
