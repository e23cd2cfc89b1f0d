//! `windrose preview --hook`.

use anyhow::{Context, anyhow};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};
use windrose_core::model::Name;
use windrose_http::{Body, media_type_of};
use windrose_queue::ConfiguredHook;

use crate::commands::output::{Column, Output, record};
use crate::settings::Settings;

const FIELDS: &[Column] = &[
    ("channel", &["/channel"]),
    ("subject", &["/subject"]),
    ("tags", &["/tags"]),
    ("key", &["/key"]),
    ("thread", &["/thread"]),
];

pub(super) fn header(written: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = written
        .split_once(':')
        .context("write it as 'NAME: VALUE'")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

pub(super) fn named<'a>(name: &Name, settings: &'a Settings) -> anyhow::Result<&'a ConfiguredHook> {
    let hook = settings.hooks.get(name);
    hook.with_context(|| format!("there is no [hook.{name}] in the settings; name another"))
}

pub(super) fn show(
    hook: &ConfiguredHook,
    headers: &HeaderMap,
    body: Vec<u8>,
    output: Output,
) -> anyhow::Result<()> {
    let body = Body {
        media_type: media_type_of(headers)?,
        bytes: body.into(),
    };
    let previewed = hook
        .preview(headers, &body)
        .map_err(|error| anyhow!("the hook would answer 400: {}", error.in_full()))?;
    let Some((channel, content)) = previewed else {
        let answer = json!({"skipped": true});
        return output.show(&answer, |_| "The template skips this request.".into());
    };
    let mut event = json!(content);
    event["channel"] = json!(channel);
    output.show(&event, |event: &Value| {
        format!("{}\n{}", record(event, FIELDS), content.text)
    })
}
