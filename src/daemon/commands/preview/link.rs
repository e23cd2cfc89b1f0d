//! `windrose preview --link`.

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::Value;
use windrose_core::gateway::preview_link;
use windrose_core::model::{Address, Channel, Content, Name, Sender};
use windrose_core::text::printable;

use crate::settings::Settings;

/// An event as the API gives it, or as it is posted.
#[derive(Deserialize)]
struct Input {
    channel: Option<Channel>,
    sender: Option<Sender>,
    #[serde(flatten)]
    content: Content,
}

pub(super) fn run(settings: &Settings, link: &Name, input: &[u8]) -> anyhow::Result<()> {
    let Input {
        channel,
        sender,
        content,
    } = read(input)?;
    let sender = sender.map_or_else(usual_sender, Ok)?;
    let preview = preview_link(&settings.site, link, channel, sender, content)?;
    let adapter = settings.adapters.get(&preview.adapter);
    let body = adapter.and_then(|adapter| adapter.preview(&preview, &settings.site.pages));
    let content = &preview.parcel.event.content;
    let shown = match (body, &content.subject) {
        (Some(Ok(body)), _) => body,
        (Some(Err(failure)), _) => {
            bail!("`body_template` fails on this event: {}", failure.in_full())
        }
        (None, Some(subject)) => format!("Subject: {subject}\n\n{}", content.text),
        (None, None) => content.text.clone(),
    };
    println!("{}", printable(&shown));
    match preview.failure {
        Some(failure) => bail!(
            "that is the usual text, since a template fails: {}",
            failure.in_full()
        ),
        None => Ok(()),
    }
}

/// Anything but a JSON object is the text of a message.
fn read(input: &[u8]) -> anyhow::Result<Input> {
    let (text, ..) = encoding_rs::UTF_8.decode(input);
    let event = match serde_json::from_str(&text) {
        Ok(Value::Object(fields)) => fields.into(),
        _ => serde_json::json!({"text": text.replace("\r\n", "\n").trim_end()}),
    };
    serde_json::from_value(event)
        .context("this is no event; give one as `windrose tail --json` prints it")
}

fn usual_sender() -> anyhow::Result<Sender> {
    Ok(Sender {
        address: Address::new("token", "alice"),
        principal: Some("alice".parse()?),
        name: None,
        handle: None,
        verified: true,
    })
}
