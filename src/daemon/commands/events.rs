//! `windrose publish` and `windrose tail`.

use std::io;
use std::path::{Path, PathBuf};
use std::thread::sleep;

use anyhow::{Context, ensure};
use clap::Args;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};
use windrose_core::format::{fallback, files};
use windrose_core::model::{Channel, Content, EventId, PrincipalName, Sender};
use windrose_core::runtime::Backoff;
use windrose_core::text::one_line;
use windrose_http::path_of;
use windrose_queue::{Jwks, attachments_in};

use super::api::{Api, Unavailable, json_in};
use super::form::Form;
use super::output::{Output, items, plain_text};
use super::{Selection, keys, seconds};

const LONG_POLL_SECONDS: u64 = 30;

#[derive(Args)]
pub(crate) struct Publish {
    channel: Channel,
    /// What to say. It is read from standard input if it is `-`, or is left out and there is no file
    text: Vec<String>,
    /// Send this file with it. Repeat this for more files
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    #[arg(long, short)]
    subject: Option<String>,
    #[arg(
        long = "tag",
        alias = "tags",
        value_name = "TAG",
        value_delimiter = ','
    )]
    tags: Vec<String>,
    /// Make it personal: only this principal can read it
    #[arg(long, alias = "recipient", value_name = "PRINCIPAL")]
    to: Option<PrincipalName>,
    /// Replace the earlier event with this key, where state is shown
    #[arg(long)]
    key: Option<String>,
    #[arg(long)]
    thread: Option<String>,
    /// Answer this message
    #[arg(long, value_name = "EVENT_ID", conflicts_with = "replaces")]
    reply_to: Option<EventId>,
    /// Give this message of yours a whole new text
    #[arg(long, value_name = "EVENT_ID")]
    replaces: Option<EventId>,
    /// The text says what you do, as after /me
    #[arg(long)]
    action: bool,
    /// Neither deliver nor show it after this long, such as 10m
    #[arg(long, value_parser = seconds)]
    ttl: Option<u64>,
    /// Do not wait for the sync. A crash may lose it
    #[arg(long)]
    ephemeral: bool,
    /// Sign it with this key, from `windrose keygen`
    #[arg(long, value_name = "KEY_FILE")]
    sign: Option<PathBuf>,
}

impl Publish {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let Self {
            channel,
            text,
            attach,
            subject,
            tags,
            to,
            key,
            thread,
            reply_to,
            replaces,
            action,
            ttl,
            ephemeral,
            sign,
        } = self;
        ensure!(
            attach.is_empty() || sign.is_none(),
            "a signature cannot cover files; leave out --sign or --attach"
        );
        let text = match &*text.join(" ") {
            "" if !attach.is_empty() => String::new(),
            "" | "-" => {
                let read = io::read_to_string(io::stdin())
                    .context("cannot read the text; give it in UTF-8")?;
                read.trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n'])
                    .to_owned()
            }
            typed => typed.to_owned(),
        };
        let mut event = json!({
            "text": text,
            "subject": subject,
            "tags": tags,
            "recipient": to,
            "key": key,
            "thread": thread,
            "ttl": ttl,
            "ephemeral": ephemeral,
        });
        // These are left out unless they are used, since a gateway of an earlier release refuses them.
        for (name, id) in [("reply_to", reply_to), ("replaces", replaces)] {
            if let Some(id) = id {
                event[name] = json!(id);
            }
        }
        if action {
            event["action"] = json!(true);
        }
        let path = format!("events/{}", path_of(&channel));
        let request = api.request(Method::POST, &path);
        let receipt = match sign {
            None if attach.is_empty() => api.call(request.json(&event))?,
            // Release 0.1 would store a form as one payload. It refuses this query.
            None => api.upload(
                &format!("{path}?action={action}"),
                form_of(&event, &attach)?,
            )?,
            Some(file) => {
                event["channel"] = json!(channel);
                let signed = keys::read(&file)?.sign(&event);
                api.call(
                    request
                        .header(CONTENT_TYPE, "application/jose")
                        .body(signed),
                )?
            }
        };
        output.show(&receipt, |receipt| plain_text(&receipt["id"]))
    }
}

/// `action` is left for the query.
fn form_of(event: &Value, files: &[PathBuf]) -> anyhow::Result<Form> {
    let mut form = Form::new();
    let fields = event.as_object().into_iter().flatten();
    for (name, value) in fields.filter(|(name, _)| *name != "action") {
        match value {
            Value::Null => {}
            Value::String(text) => form.add_field(name, text),
            Value::Array(tags) => {
                for tag in tags.iter().filter_map(Value::as_str) {
                    form.add_field(name, tag);
                }
            }
            other => form.add_field(name, &other.to_string()),
        }
    }
    for file in files {
        form.add_file(file)?;
    }
    Ok(form)
}

#[derive(Args)]
pub(crate) struct Tail {
    channel: Channel,
    #[command(flatten)]
    selection: Selection,
    /// Start with the oldest event kept, and not with the next to come
    #[arg(long, conflicts_with = "after")]
    from_start: bool,
    /// Start after this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Print what there is, from the oldest kept, and end
    #[arg(long)]
    no_follow: bool,
    /// End after this many events
    #[arg(long, short = 'n')]
    count: Option<usize>,
    /// Skip each event that its sender has not signed just so
    #[arg(long)]
    verify: bool,
    /// Take the keys to verify with from this file, and not from the gateway
    #[arg(long, value_name = "FILE", requires = "verify")]
    jwks: Option<PathBuf>,
}

impl Tail {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let keys = if self.verify {
            Some(trusted_keys(api, self.jwks.as_deref())?)
        } else {
            None
        };
        let verify = |event: &Value| {
            let Some(keys) = &keys else {
                return Some(event.clone());
            };
            let error = match keys.check(event) {
                Ok(signed) => return Some(signed),
                Err(error) => error,
            };
            eprintln!(
                "windrose: skipping {}: {}",
                plain_text(&event["id"]),
                one_line(&error.to_string())
            );
            None
        };
        let (depth, audience, filter) = self.selection.into_parts();
        let query = json!({"depth": depth, "audience": audience, "tags": filter.tags.join(",")});
        let poll = |after: &Option<String>, wait: u64| {
            let request = api
                .request(Method::GET, &format!("events/{}", path_of(&self.channel)))
                .query(&query);
            let filters = [
                ("subject", &filter.subject),
                ("text", &filter.text),
                ("sender", &filter.sender),
                ("after", after),
            ];
            let response = api.send(request.query(&filters).query(&[("wait", wait)]))?;
            let next = response
                .headers()
                .get("windrose-cursor")
                .and_then(|cursor| cursor.to_str().ok());
            let next = next
                .context("the answer is not a gateway's; check --url")?
                .to_owned();
            anyhow::Ok((next, json_in(response)?))
        };
        let mut after = self.after;
        if after.is_none() && !self.from_start && !self.no_follow {
            after = Some("now".into());
        }
        let mut left = self.count.unwrap_or(usize::MAX);
        // The first answer comes at once, so that a cursor is known before anything can go wrong.
        let mut wait = 0;
        let mut backoff = Backoff::reconnecting();
        while left > 0 {
            match poll(&after, wait) {
                Ok((_, Value::Null)) if self.no_follow => break,
                Ok((next, page)) => {
                    if page["gap"] == true {
                        eprintln!(
                            "windrose: events may have passed their `retain` time before they were read"
                        );
                    }
                    let verified = items(&page["events"]).iter().filter_map(verify);
                    for event in verified.take(left) {
                        output.show(&event, |event| line(event, api))?;
                        left -= 1;
                    }
                    after = Some(next);
                    wait = if self.no_follow { 0 } else { LONG_POLL_SECONDS };
                    backoff.reset();
                }
                Err(error) if wait > 0 && error.is::<Unavailable>() => {
                    eprintln!("windrose: the gateway does not answer; trying again");
                    sleep(backoff.next_wait());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn trusted_keys(api: &Api, file: Option<&Path>) -> anyhow::Result<Jwks> {
    let Some(file) = file else {
        return Ok(Jwks::deserialize(api.get("jwks")?)?);
    };
    let read = || {
        let text = std::fs::read_to_string(file)?;
        let keys = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        anyhow::Ok(keys)
    };
    read().with_context(|| format!("cannot use {}; save /api/v1/jwks in it", file.display()))
}

/// Later lines are indented, so that a text cannot pass for another event.
pub(super) fn line(event: &Value, api: &Api) -> String {
    let subject = event["subject"].as_str().unwrap_or_default();
    let content = Content {
        text: event["text"].as_str().unwrap_or_default().into(),
        attachments: attachments_in(&event["attachments"], Some(api.base_url())),
        ..Content::default()
    };
    let text = files::text_with_lines(&content, |_| true);
    let body = if text.starts_with(subject) {
        text
    } else {
        format!("{subject}\n{text}")
    };
    let time = plain_text(&event["time"]);
    let channel = plain_text(&event["channel"]);
    let author = author(&event["sender"]);
    let mark = if event.get("replaces").is_some() {
        fallback::CORRECTED
    } else {
        ""
    };
    let body = windrose_core::text::indented(&body);
    if event["action"] == true {
        format!("{time} [{channel}] {mark}* {author} {body}")
    } else {
        format!("{time} [{channel}] {author}: {mark}{body}")
    }
}

pub(super) fn author(sender: &Value) -> String {
    Sender::deserialize(sender)
        .map(|sender| sender.label())
        .unwrap_or_default()
}
