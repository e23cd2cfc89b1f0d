//! A feed reader's export, as links.

use std::collections::HashSet;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use serde_json::json;
use windrose_core::model::{Channel, Name};

use crate::document;
use crate::urls::web_url;

const MAX_NAME_CHARS: usize = 40;

/// The settings, and remarks on what was left out.
pub fn import_opml(export: &[u8], adapter: &Name, top: &Channel) -> Result<(String, Vec<String>), String> {
    let text = document::decode(export, None);
    let (mut reader, mut links, mut remarks) = (Reader::from_str(&text), String::new(), Vec::new());
    reader.config_mut().allow_dangling_amp = true;
    let (mut urls, mut names) = (HashSet::new(), HashSet::new());
    loop {
        let line = |at: u64| text.bytes().take(at as usize).filter(|byte| *byte == b'\n').count() + 1;
        let tag = match reader
            .read_event()
            .map_err(|error| format!("line {}: {error}", line(reader.error_position())))?
        {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof if urls.is_empty() => return Err("it lists no feed; export your subscriptions as OPML".into()),
            Event::Eof => return Ok((links, remarks)),
            _ => continue,
        };
        let unreadable = tag
            .to_ascii_lowercase()
            .contains("xmlurl=")
            .then_some(Err("its attributes are not valid XML; mend the quotes"));
        let url =
            match attribute(&tag, "xmlUrl").map(|url| web_url(&url.replacen("feed://", "http://", 1))).or(unreadable) {
                Some(Ok(url)) if urls.insert(url.clone()) => url,
                Some(Err(why)) => {
                    remarks.push(format!("line {}: left out: {why}", line(reader.buffer_position())));
                    continue;
                }
                _ => continue,
            };
        let titles = [attribute(&tag, "title"), attribute(&tag, "text"), url.host_str().map(str::to_owned)];
        let stem =
            titles.iter().flatten().map(|title| name_for(title)).find(|name| !name.is_empty()).unwrap_or_default();
        let mut candidates = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
        let channel =
            Channel::from_segments(top.segments().chain([name.as_str()])).map_err(|error| error.to_string())?;
        let [adapter, channels, remote] = [json!(adapter), json!([channel]), json!(url.as_str())];
        links += &format!(
            "\n[link.feed-{name}]\nadapter = {adapter}\nchannels = {channels}\nremote = {remote}\ndirection = \"in\"\n"
        );
    }
}

/// Readers differ in letter case, and some leave a `&` bare.
fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let found = tag.attributes().map_while(Result::ok).find(|it| it.key.0.eq_ignore_ascii_case(name))?;
    Some(unescape(&found.value).as_deref().unwrap_or(&found.value).trim().to_owned())
}

fn name_for(title: &str) -> String {
    let words: Vec<&str> =
        title.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!("{:.MAX_NAME_CHARS$}", words.join("-")).trim_end_matches('-').to_ascii_lowercase()
}
