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

use super::error::ZaqarError;
use super::metadata::{DEFAULT_TTL, POST_SIZE, Patch, apply, checked, setting};
use super::request::{Client, JsonBody, QueueRequest, READ, is_queue_name};
use super::states::MessageStates;
use super::store::Profile;
use super::{Reply, links, no_content, reply, subscriptions};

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

pub(super) async fn list(client: Client) -> Reply {
    let limit = client.count("limit")?;
    let is_detailed = client.flag("detailed")?;
    let with_count = client.flag("with_count")?;
    let project = Channel::from_segments([&client.project])?;
    let marker = client
        .parameter("marker")
        .map(|name| Channel::from_segments([&client.project, name]))
        .transpose()?;
    let mut page = Vec::new();
    let mut count = 0;
    let mut last = None;
    for channel in candidates(&client, &project).await? {
        let name = channel.segments().next_back();
        let Some(name) = name.filter(|name| is_queue_name(name)) else {
            continue;
        };
        let is_wanted = page.len() < limit && Some(&channel) > marker.as_ref();
        if (is_wanted || with_count)
            && is_asked_for(&client, name, &channel)
            && client.session.may(READ, &channel)
            && exists(&client, &channel).await?
        {
            count += 1;
            if is_wanted {
                let mut entry = json!({"name": name, "href": format!("/v2/queues/{name}")});
                if is_detailed {
                    entry["metadata"] = with_defaults(&client, &channel).into();
                }
                page.push(entry);
                last = Some(client.next_page("/v2/queues", name));
            }
        }
    }
    let mut answer = json!({"queues": page, "links": links(last)});
    if with_count {
        answer["count"] = count.into();
    }
    reply(StatusCode::OK, answer)
}

/// A listing can filter a queue by a part of its name, and by its metadata, which any other
/// parameter stands for.
fn is_asked_for(client: &Client, name: &str, channel: &Channel) -> bool {
    let metadata = &client.shown_profile(channel).metadata;
    let has = |(key, wanted): &(String, String)| match metadata.get(key) {
        Some(Value::String(text)) => text == wanted,
        Some(other) => {
            let written = other.to_string();
            written == *wanted
        }
        None => false,
    };
    if let Some(part) = client.parameter("name")
        && !name.to_lowercase().contains(&part.to_lowercase())
    {
        return false;
    }
    let filters = client.other_parameters(&["marker", "limit", "detailed", "name", "with_count"]);
    filters.into_iter().all(has)
}

async fn candidates(client: &Client, project: &Channel) -> Result<BTreeSet<Channel>, ZaqarError> {
    let created = client.shared.queues.created_in(project);
    let mut found: BTreeSet<Channel> = created.into_iter().collect();
    let mut after = None;
    loop {
        let page = control::listing::list(&client.session, project.clone(), after).await?;
        after = page.items.last().map(|view| view.channel.clone());
        found.extend(
            page.items
                .into_iter()
                .map(|view| view.channel)
                .filter(|channel| channel.depth() == 2),
        );
        if page.next.is_none() {
            return Ok(found);
        }
    }
}

/// A queue exists if it was created, or has had a message since it was last deleted.
async fn exists(client: &Client, channel: &Channel) -> Result<bool, ZaqarError> {
    let profile = client.shown_profile(channel);
    let head = client.shared.port.control().head();
    let mut after = profile.deleted_through;
    while !profile.is_created && client.session.may(READ, channel) && after < head {
        let (page, _) = control::scan::read(&client.session, channel, after, 16).await?;
        if !page.entries.is_empty() {
            return Ok(true);
        }
        after = page.next;
    }
    Ok(profile.is_created)
}

pub(super) async fn create(request: QueueRequest, body: JsonBody) -> Reply {
    let metadata = checked(body.read()?)?;
    // The client creates a queue whenever it opens one, whatever it means to do there.
    let session = &request.client.session;
    if !session.may(READ, &request.channel) {
        request.require(Action::Publish)?;
    }
    let is_new = !exists(&request.client, &request.channel).await?;
    if is_new && (!metadata.is_empty() || session.may(Action::Publish, &request.channel)) {
        request.ensure_private().await?;
        if !metadata.is_empty() {
            request.require_manager()?;
        }
        let queue = request.lock_queue().await?;
        let queues = &request.client.shared.queues;
        let earlier = Profile::clone(&queues.profile(&request.channel));
        // Another request may have created it meanwhile.
        if !earlier.is_created {
            let profile = Profile {
                is_created: true,
                creator: session.caller().party(),
                metadata,
                ..earlier
            };
            queues.set_profile(&queue, profile).await?;
        }
        queue.save().await?;
    }
    let status = if is_new {
        StatusCode::CREATED
    } else {
        StatusCode::NO_CONTENT
    };
    Ok((status, [(LOCATION, request.href(""))]).into_response())
}

pub(super) async fn show(request: QueueRequest) -> Reply {
    request.require(READ)?;
    reply(
        StatusCode::OK,
        with_defaults(&request.client, &request.channel),
    )
}

pub(super) async fn patch(request: QueueRequest, body: JsonBody) -> Reply {
    request.ensure_private().await?;
    request.require_manager()?;
    let patches: Vec<Patch> = body.read()?;
    let queue = request.lock_queue().await?;
    let queues = &request.client.shared.queues;
    let profile = Profile::clone(&queues.profile(&request.channel));
    let mut metadata = profile.metadata;
    for patch in patches {
        metadata = apply(metadata, patch)?;
    }
    let profile = Profile {
        is_created: true,
        metadata: checked(metadata)?,
        ..profile
    };
    queues.set_profile(&queue, profile).await?;
    queue.save().await?;
    request
        .client
        .session
        .note(AuditAction::Configure, &request.channel);
    reply(
        StatusCode::OK,
        with_defaults(&request.client, &request.channel),
    )
}

fn with_defaults(client: &Client, channel: &Channel) -> Map<String, Value> {
    let mut metadata = client.shown_profile(channel).metadata.clone();
    let ttl = setting(&metadata, DEFAULT_TTL).min(client.longest_ttl(channel));
    metadata.insert(DEFAULT_TTL.name.into(), ttl.into());
    metadata
        .entry(POST_SIZE.name)
        .or_insert(POST_SIZE.default.into());
    metadata
}

pub(super) async fn statistics(request: QueueRequest) -> Reply {
    request.require(READ)?;
    let mut queue = request.lock_queue().await?;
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
    queue
        .walk(&request.client.session, Cursor::START, count)
        .await?;
    queue.save().await?;
    let mut counts = json!({"free": total - claimed, "claimed": claimed, "total": total});
    for (key, entry) in [("oldest", oldest), ("newest", newest)] {
        let Some(Entry { event, .. }) = entry else {
            continue;
        };
        let href = request.href(&format!("/messages/{}", event.id));
        let age = now.duration_since(event.time).as_secs();
        counts[key] = json!({"href": href, "age": age, "created": format!("{:.0}", event.time)});
    }
    reply(StatusCode::OK, json!({"messages": counts}))
}

pub(super) async fn purge(request: QueueRequest, body: JsonBody) -> Reply {
    request.require_manager()?;
    let Purge { resource_types } = body.read()?;
    let includes = |resource| {
        resource_types
            .as_ref()
            .is_none_or(|types| types.contains(&resource))
    };
    let mut queue = request.lock_queue().await?;
    request
        .client
        .session
        .note(AuditAction::Purge, &request.channel);
    if includes(Resource::Subscriptions) {
        subscriptions::end_all(&request, &queue).await?;
    }
    if includes(Resource::Messages) {
        let head = request.client.shared.port.control().head();
        queue.states.purge(head, Timestamp::now());
    }
    queue.save().await?;
    no_content()
}

pub(super) async fn delete(request: QueueRequest) -> Reply {
    request.require_manager()?;
    let mut queue = request.lock_queue().await?;
    let head = request.client.shared.port.control().head();
    if exists(&request.client, &request.channel).await? {
        subscriptions::end_all(&request, &queue).await?;
        let profile = Profile {
            deleted_through: head,
            ..Profile::default()
        };
        let client = &request.client;
        client.shared.queues.set_profile(&queue, profile).await?;
        client.session.note(AuditAction::Purge, &request.channel);
        queue.states.prune(Timestamp::MAX);
        queue.states.remove_range(Cursor::START, head);
    }
    queue.save().await?;
    no_content()
}
