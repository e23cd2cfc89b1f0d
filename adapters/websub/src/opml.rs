//! A feed reader's export, as links.

use std::collections::HashSet;
use std::fmt::Display;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use serde_json::json;
use windrose_core::model::{Channel, ChannelError, Name};

use crate::document;
use crate::urls::web_url;

const MAX_NAME_CHARS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum OpmlError {
    /// The cause is no `source`, since its own text repeats its sources and a report would show
    /// each twice.
    #[error("line {line}: {cause}")]
    Xml {
        line: usize,
        cause: quick_xml::Error,
    },
    #[error("it lists no feed; export your subscriptions as OPML")]
    NoFeeds,
    #[error(transparent)]
    Channel(#[from] ChannelError),
}

/// Returns the settings, and remarks on what was left out.
pub fn import_opml(
    export: &[u8],
    adapter: &Name,
    top: &Channel,
) -> Result<(String, Vec<String>), OpmlError> {
    let text = document::decode(export, None);
    let line = |offset: u64| {
        let before = text.bytes().take(offset as usize);
        before.filter(|byte| *byte == b'\n').count() + 1
    };
    let mut reader = Reader::from_str(&text);
    reader.config_mut().allow_dangling_amp = true;
    let mut links = String::new();
    let mut remarks = Vec::new();
    let mut urls = HashSet::new();
    let mut names = HashSet::new();
    loop {
        let tag = match reader.read_event() {
            Ok(Event::Start(tag) | Event::Empty(tag)) => tag,
            Ok(Event::Eof) if urls.is_empty() => return Err(OpmlError::NoFeeds),
            Ok(Event::Eof) => return Ok((links, remarks)),
            Ok(_) => continue,
            Err(cause) => {
                return Err(OpmlError::Xml {
                    line: line(reader.error_position()),
                    cause,
                });
            }
        };
        let left_out =
            |why: &dyn Display| format!("line {}: left out: {why}", line(reader.buffer_position()));
        let Some(written) = attribute(&tag, "xmlUrl") else {
            if tag.to_ascii_lowercase().contains("xmlurl=") {
                remarks.push(left_out(
                    &"its attributes are not valid XML; mend the quotes",
                ));
            }
            continue;
        };
        let url = match web_url(&written.replacen("feed://", "http://", 1)) {
            Ok(url) => url,
            Err(error) => {
                remarks.push(left_out(&error));
                continue;
            }
        };
        if !urls.insert(url.clone()) {
            continue;
        }
        let titles = [
            attribute(&tag, "title"),
            attribute(&tag, "text"),
            url.host_str().map(str::to_owned),
        ];
        let mut stems = titles.iter().flatten().map(|title| name_for(title));
        let stem = stems.find(|name| !name.is_empty()).unwrap_or_default();
        let mut candidates = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}-{number}")));
        let name = candidates
            .find(|name| names.insert(name.clone()))
            .unwrap_or_default();
        let channel = Channel::from_segments(top.segments().chain([name.as_str()]))?;
        let adapter = json!(adapter);
        let channels = json!([channel]);
        let remote = json!(url.as_str());
        links += &format!(
            "\n[link.feed-{name}]\nadapter = {adapter}\nchannels = {channels}\nremote = {remote}\ndirection = \"in\"\n"
        );
    }
}

/// Readers differ in letter case, and some leave a `&` bare.
fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let found = tag
        .attributes()
        .map_while(Result::ok)
        .find(|it| it.key.0.eq_ignore_ascii_case(name))?;
    let unescaped = unescape(&found.value);
    let value = unescaped.as_deref().unwrap_or(&found.value);
    Some(value.trim().to_owned())
}

fn name_for(title: &str) -> String {
    let words: Vec<&str> = title
        .split(|it: char| !it.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    format!("{:.MAX_NAME_CHARS$}", words.join("-"))
        .trim_end_matches('-')
        .to_ascii_lowercase()
}
