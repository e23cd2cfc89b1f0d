//! `windrose search`.

use clap::Args;
use reqwest::Method;
use serde_json::{Value, json};
use windrose_core::control::search::TimeOrDay;
use windrose_core::model::Channel;
use windrose_core::text::one_line;
use windrose_core::text::search::SearchWords;

use super::api::Api;
use super::events::line;
use super::output::{Output, items, plain_text};

#[derive(Args)]
pub(crate) struct Search {
    /// Each must be in a message's text, subject, sender or file names
    #[arg(required = true)]
    words: Vec<String>,
    /// Search only this channel and those below it
    #[arg(long)]
    channel: Option<Channel>,
    /// A principal or an address. Only a verified sender matches
    #[arg(long)]
    sender: Option<String>,
    /// The earliest day in UTC or time, such as 2026-03-01 or 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<TimeOrDay>,
    /// The latest day or time
    #[arg(long, value_name = "TIME")]
    until: Option<TimeOrDay>,
    /// Go on from where an earlier search has ended
    #[arg(long, value_name = "CURSOR")]
    before: Option<String>,
    /// End after this many messages
    #[arg(long, short = 'n', default_value = "20")]
    count: std::num::NonZeroUsize,
}

impl Search {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let answer = self.fetch(api)?;
        let words = SearchWords::new(&self.words.join(" "));
        output.show(&answer, |answer| {
            let events = items(&answer["events"]);
            if events.is_empty() {
                return "No message is found.".into();
            }
            let lines: Vec<String> = events.iter().map(|it| describe(it, &words, api)).collect();
            lines.join("\n")
        })?;
        if answer["behind"] == true {
            eprintln!(
                "windrose: the search index is still catching up, so messages may be missing"
            );
        }
        if output == Output::Text && answer["next"].is_string() {
            let next = plain_text(&answer["next"]);
            eprintln!("windrose: there may be more; go on with --before {next}");
        }
        Ok(())
    }

    /// Joins as many pages as are wanted into one answer.
    fn fetch(&self, api: &Api) -> anyhow::Result<Value> {
        let query = [
            ("q", Some(self.words.join(" "))),
            ("channel", self.channel.as_ref().map(Channel::to_string)),
            ("sender", self.sender.clone()),
            ("since", self.since.map(|since| since.to_string())),
            ("until", self.until.map(|until| until.to_string())),
        ];
        let count = self.count.get();
        let mut events = Vec::new();
        let mut next = self.before.clone();
        let mut is_behind = false;
        loop {
            let request = api.request(Method::GET, "search").query(&query);
            let page = api.call(request.query(&[("before", &next)]))?;
            events.extend_from_slice(items(&page["events"]));
            is_behind |= page["behind"] == true;
            next = page["next"].as_str().map(str::to_owned);
            if next.is_none() || events.len() >= count {
                break;
            }
        }
        if events.len() > count {
            events.truncate(count);
            next = events.last().map(|last| plain_text(&last["cursor"]));
        }
        let mut answer = json!({"events": events});
        if let Some(next) = next {
            answer["next"] = next.into();
        }
        if is_behind {
            answer["behind"] = true.into();
        }
        Ok(answer)
    }
}

fn describe(event: &Value, words: &SearchWords, api: &Api) -> String {
    let excerpt = words.excerpt(event["text"].as_str().unwrap_or_default());
    let mut brief = event.clone();
    brief["text"] = one_line(&excerpt.to_string()).into();
    format!("{} {}", plain_text(&event["id"]), line(&brief, api))
}
