//! Queues themselves: listing, metadata, statistics, purging and deleting.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use windrose_core::control;
use windrose_core::model::{AuditAction, Channel, Cursor, Entry};
use windrose_core::policy::Action;

use super::call::{Call, READ, Sent, Visitor, is_queue_name};
use super::fault::Fault;
use super::metadata::{DEFAULT_TTL, POST_SIZE, Patch, apply, checked, setting};
use super::states::MessageStates;
use super::store::Profile;
use super::{Reply, done, links, reply, subscriptions};

#[derive(Default, Deserialize)]
struct Purge {
    resource_types: Option<Vec<Resource>>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Resource {
    Messages,
    Subscriptions,
}

pub(super) async fn list(by: Visitor) -> Reply {
    let limit = by.count("limit")?;
    let is_detailed = by.switch("detailed")?;
    let with_count = by.switch("with_count")?;
    let project = Channel::from_segments([&by.project])?;
    let marker = by.parameter("marker").map(|name| Channel::from_segments([&by.project, name])).transpose()?;
    let mut page = Vec::new();
    let mut count = 0;
    let mut last = None;
    for channel in candidates(&by, &project).await? {
        let Some(name) = channel.segments().next_back().filter(|name| is_queue_name(name)) else { continue };
        let is_wanted = page.len() < limit && Some(&channel) > marker.as_ref();
        if (is_wanted || with_count)
            && is_asked_for(&by, name, &channel)
            && by.session.may(READ, &channel)
            && exists(&by, &channel).await?
        {
            count += 1;
            if is_wanted {
                let mut entry = json!({"name": name, "href": format!("/v2/queues/{name}")});
                if is_detailed {
                    entry["metadata"] = with_defaults(&by, &channel).into();
                }
                page.push(entry);
                last = Some(by.next_page("/v2/queues", name));
            }
        }
    }
    let mut answer = json!({"queues": page, "links": links(last)});
    if with_count {
        answer["count"] = count.into();
    }
    reply(StatusCode::OK, answer)
}

/// By a part of its name, and by its metadata, which any other parameter stands for.
fn is_asked_for(by: &Visitor, name: &str, channel: &Channel) -> bool {
    let metadata = &by.shown_profile(channel).metadata;
    let has = |(key, wanted): &(String, String)| {
        metadata
            .get(key)
            .is_some_and(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned) == *wanted)
    };
    by.parameter("name").is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()))
        && by.other_parameters(&["marker", "limit", "detailed", "name", "with_count"]).into_iter().all(has)
}

async fn candidates(by: &Visitor, project: &Channel) -> Result<BTreeSet<Channel>, Fault> {
    let mut found = BTreeSet::from_iter(by.shared.queues.created_in(project));
    let mut after = None;
    loop {
        let page = control::listing::list(&by.session, project.clone(), after).await?;
        after = page.items.last().map(|view| view.channel.clone());
        found.extend(page.items.into_iter().map(|view| view.channel).filter(|channel| channel.depth() == 2));
        if page.next.is_none() {
            return Ok(found);
        }
    }
}

/// It was created, or has had a message since it was last deleted.
async fn exists(by: &Visitor, channel: &Channel) -> Result<bool, Fault> {
    let profile = by.shown_profile(channel);
    let head = by.shared.port.control().head();
    let mut after = profile.deleted_through;
    while !profile.is_created && by.session.may(READ, channel) && after < head {
        let (page, _) = control::scan::read(&by.session, channel, after, 16).await?;
        if !page.entries.is_empty() {
            return Ok(true);
        }
        after = page.next;
    }
    Ok(profile.is_created)
}

pub(super) async fn create(call: Call, sent: Sent) -> Reply {
    let metadata = checked(sent.read()?)?;
    // The client creates a queue whenever it opens one, whatever it means to do there.
    if !call.by.session.may(READ, &call.channel) {
        call.require(Action::Publish)?;
    }
    let is_new = !exists(&call.by, &call.channel).await?;
    if is_new && (!metadata.is_empty() || call.by.session.may(Action::Publish, &call.channel)) {
        call.ensure_private().await?;
        if !metadata.is_empty() {
            call.require_manager()?;
        }
        let held = call.hold().await?;
        let queues = &call.by.shared.queues;
        let earlier = Profile::clone(&queues.profile(&call.channel));
        // Another request may have created it meanwhile.
        if !earlier.is_created {
            let creator = call.by.session.caller().party();
            queues.set_profile(&held, Profile { is_created: true, creator, metadata, ..earlier }).await?;
        }
        held.save().await?;
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT };
    Ok((status, [(LOCATION, call.href(""))]).into_response())
}

pub(super) async fn show(call: Call) -> Reply {
    call.require(READ)?;
    reply(StatusCode::OK, with_defaults(&call.by, &call.channel))
}

pub(super) async fn patch(call: Call, sent: Sent) -> Reply {
    call.ensure_private().await?;
    call.require_manager()?;
    let patches: Vec<Patch> = sent.read()?;
    let held = call.hold().await?;
    let queues = &call.by.shared.queues;
    let profile = Profile::clone(&queues.profile(&call.channel));
    let metadata = checked(patches.into_iter().try_fold(profile.metadata, apply)?)?;
    queues.set_profile(&held, Profile { is_created: true, metadata, ..profile }).await?;
    held.save().await?;
    call.by.session.note(AuditAction::Configure, &call.channel);
    reply(StatusCode::OK, with_defaults(&call.by, &call.channel))
}

fn with_defaults(by: &Visitor, channel: &Channel) -> Map<String, Value> {
    let mut metadata = by.shown_profile(channel).metadata.clone();
    let ttl = setting(&metadata, DEFAULT_TTL).min(by.longest_ttl(channel));
    metadata.insert(DEFAULT_TTL.name.into(), ttl.into());
    metadata.entry(POST_SIZE.name).or_insert(POST_SIZE.default.into());
    metadata
}

pub(super) async fn statistics(call: Call) -> Reply {
    call.require(READ)?;
    let mut held = call.hold().await?;
    let now = Timestamp::now();
    let mut total = 0_u64;
    let mut claimed = 0;
    let mut oldest = None;
    let mut newest = None;
    let count = |states: &MessageStates, entry: Entry| {
        total += 1;
        if states.holder_of(entry.cursor, now).is_some() {
            claimed += 1;
        }
        oldest.get_or_insert_with(|| entry.clone());
        newest = Some(entry);
        false
    };
    held.walk(&call.by.session, Cursor::START, count).await?;
    held.save().await?;
    let mut counts = json!({"free": total - claimed, "claimed": claimed, "total": total});
    for (key, entry) in [("oldest", oldest), ("newest", newest)] {
        let Some(Entry { event, .. }) = entry else { continue };
        let href = call.href(&format!("/messages/{}", event.id));
        let age = now.duration_since(event.time).as_secs();
        counts[key] = json!({"href": href, "age": age, "created": format!("{:.0}", event.time)});
    }
    reply(StatusCode::OK, json!({"messages": counts}))
}

pub(super) async fn purge(call: Call, sent: Sent) -> Reply {
    call.require_manager()?;
    let Purge { resource_types } = sent.read()?;
    let includes = |resource| resource_types.as_ref().is_none_or(|types| types.contains(&resource));
    let mut held = call.hold().await?;
    call.by.session.note(AuditAction::Purge, &call.channel);
    if includes(Resource::Subscriptions) {
        subscriptions::end_all(&call, &held).await?;
    }
    if includes(Resource::Messages) {
        held.states.purge(call.by.shared.port.control().head(), Timestamp::now());
    }
    held.save().await?;
    done()
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require_manager()?;
    let mut held = call.hold().await?;
    let head = call.by.shared.port.control().head();
    if exists(&call.by, &call.channel).await? {
        subscriptions::end_all(&call, &held).await?;
        call.by.shared.queues.set_profile(&held, Profile { deleted_through: head, ..Profile::default() }).await?;
        call.by.session.note(AuditAction::Purge, &call.channel);
        held.states.tidy(Timestamp::MAX);
        held.states.remove_stretch(Cursor::START, head);
    }
    held.save().await?;
    done()
}
