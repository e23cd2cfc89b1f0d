//! The notifications of Alertmanager, and those of Grafana, which adds its own words to them.

use serde::Deserialize;
use windrose_core::model::Digest;

use super::fields::as_line;
use crate::alertmanager::Group;
use crate::hooks::error::FormatError;
use crate::hooks::post::{Identity, Message, Post};

#[derive(Deserialize)]
struct GrafanaWords {
    #[serde(rename = "orgId")]
    organization: Option<u64>,
    title: Option<String>,
    message: Option<String>,
}

pub(in crate::hooks) fn read_alertmanager(post: &Post) -> Result<Message, FormatError> {
    Ok(message_of(post.parse("a notification of Alertmanager")?))
}

pub(in crate::hooks) fn read_grafana(post: &Post) -> Result<Message, FormatError> {
    const EXPECTED: &str = "a notification of Grafana";
    let mut message = message_of(post.parse(EXPECTED)?);
    let words: GrafanaWords = post.parse(EXPECTED)?;
    // Organizations that are set up alike give their alerts the same labels.
    if let Some(Identity::Alerts { content, .. }) = &mut message.identity {
        let own = format!("{:?} {:?}", words.organization, words.title);
        *content = Digest::of(&[content.as_bytes(), own.as_bytes()]);
    }
    let is_given = |text: &String| !text.trim().is_empty();
    if let Some(title) = words.title.filter(is_given) {
        message.content.subject = Some(as_line(&title));
    }
    if let Some(text) = words.message.filter(is_given) {
        message.content.text = text.trim().to_owned();
    }
    Ok(message)
}

fn message_of(group: Group) -> Message {
    let identity = Identity::Alerts {
        group: group.thread(),
        content: group.digest(),
        source: group.source(),
    };
    Message {
        identity: Some(identity),
        // The translator adds the original, as it does for every format.
        ..group.content(&[]).into()
    }
}
