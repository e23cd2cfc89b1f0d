//! Zaqar's v2 API. A queue is the channel `PROJECT/QUEUE`, and a message one of its events.

mod claims;
mod error;
mod messages;
mod metadata;
mod notification;
mod options;
mod queues;
mod request;
mod sharing;
mod signed_url;
mod states;
mod store;
mod subscriptions;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post, put};
use axum::{Json, Router};
use serde_json::{Value, json};
use windrose_core::policy::{Location, LocationQuery};
use windrose_http::{Root, Routes, path_segment};

use self::error::ZaqarError;
pub(crate) use self::notification::{URL_FRAGMENT, notification, options_for_consent, options_of};
use self::request::Client;
pub(crate) use self::store::Queues;
use crate::Shared;

type Reply = Result<Response, ZaqarError>;

/// Only a channel of two segments is a queue.
pub(crate) fn locations(query: &LocationQuery<'_>) -> Vec<Location> {
    let segments: Vec<&str> = query.channel.segments().collect();
    let [project, queue] = segments[..] else {
        return Vec::new();
    };
    let url = format!("{}/v2/queues/{}", query.base_url, path_segment(queue));
    vec![
        Location {
            label: "Zaqar queue",
            address: url,
        },
        Location {
            label: "Zaqar project",
            address: project.into(),
        },
    ]
}

/// A proxy does not know that `X-Auth-Token` makes an answer one reader's own, as the URLs of its files are.
async fn forbid_caching(answer: Response) -> impl IntoResponse {
    ([(CACHE_CONTROL, "no-store")], answer)
}

pub(crate) fn routes(shared: Arc<Shared>) -> Routes {
    let queue = |rest: &str| format!("/v2/queues/{{queue}}{rest}");
    let router = Router::new()
        .route("/v2", get(home))
        .route("/v2/", get(home))
        .route("/v2/ping", get(async |_: Client| StatusCode::NO_CONTENT))
        .route("/v2/queues", get(queues::list))
        .route(
            &queue(""),
            get(queues::show)
                .put(queues::create)
                .patch(queues::patch)
                .delete(queues::delete),
        )
        .route(&queue("/stats"), get(queues::statistics))
        .route(&queue("/purge"), post(queues::purge))
        .route(&queue("/share"), post(sharing::share))
        .route(
            &queue("/messages"),
            get(messages::list)
                .post(messages::post)
                .delete(messages::delete_some),
        )
        .route(
            &queue("/messages/{id}"),
            get(messages::show).delete(messages::delete),
        )
        .route(&queue("/claims"), post(claims::create))
        .route(
            &queue("/claims/{id}"),
            get(claims::show)
                .patch(claims::renew)
                .delete(claims::release),
        )
        .route(
            &queue("/subscriptions"),
            get(subscriptions::list).post(subscriptions::create),
        )
        .route(
            &queue("/subscriptions/{id}"),
            get(subscriptions::show)
                .patch(subscriptions::change)
                .delete(subscriptions::delete),
        )
        .route(
            &queue("/subscriptions/{id}/confirm"),
            put(subscriptions::confirm),
        )
        .route("/v2/{*other}", any(async || ZaqarError::not_found("route")))
        .method_not_allowed_fallback(async || {
            ZaqarError::new(StatusCode::METHOD_NOT_ALLOWED, "see the Allow header")
        })
        .layer(map_response(forbid_caching))
        .with_state(shared);
    let is_post =
        |path: &str| path.starts_with("/v2/queues/") && path.split('/').skip(4).eq(["messages"]);
    Routes::from(router).publishing_at(is_post).merge(Root {
        for_programs: Some(get(versions)),
        ..Root::default()
    })
}

fn header<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    str::from_utf8(parts.headers.get(name)?.as_bytes())
        .ok()
        .filter(|value| !value.is_empty())
}

fn reply(status: StatusCode, body: impl serde::Serialize) -> Reply {
    Ok((status, Json(body)).into_response())
}

fn no_content() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Writes the `links` of a page.
fn links(next: Option<String>) -> Value {
    match next {
        Some(href) => json!([{"rel": "next", "href": href}]),
        None => json!([]),
    }
}

async fn versions() -> Reply {
    let media_type = json!({
        "base": "application/json",
        "type": "application/vnd.openstack.messaging-v2+json",
    });
    let version = json!({
        "id": "2",
        "status": "CURRENT",
        "media-types": [media_type],
        "links": [{"href": "/v2/", "rel": "self"}],
    });
    reply(StatusCode::MULTIPLE_CHOICES, json!({"versions": [version]}))
}

async fn home() -> Reply {
    let resources = [
        ("queues", "queues{?marker,limit,detailed}", "GET"),
        ("queue", "queues/{queue_name}", "GET PUT DELETE PATCH"),
        ("queue_stats", "queues/{queue_name}/stats", "GET"),
        ("queue_share", "queues/{queue_name}/share", "POST"),
        ("queue_purge", "queues/{queue_name}/purge", "POST"),
        (
            "messages",
            "queues/{queue_name}/messages{?marker,limit,echo,include_claimed}",
            "GET",
        ),
        ("post_messages", "queues/{queue_name}/messages", "POST"),
        (
            "messages_delete",
            "queues/{queue_name}/messages{?ids,pop}",
            "DELETE",
        ),
        (
            "message_get",
            "queues/{queue_name}/messages/{message_id}",
            "GET",
        ),
        (
            "message_delete",
            "queues/{queue_name}/messages/{message_id}{?claim_id}",
            "DELETE",
        ),
        ("claim", "queues/{queue_name}/claims/{claim_id}", "GET"),
        ("post_claim", "queues/{queue_name}/claims{?limit}", "POST"),
        (
            "patch_claim",
            "queues/{queue_name}/claims/{claim_id}",
            "PATCH",
        ),
        (
            "delete_claim",
            "queues/{queue_name}/claims/{claim_id}",
            "DELETE",
        ),
        (
            "subscriptions_get",
            "queues/{queue_name}/subscriptions{?marker,limit}",
            "GET",
        ),
        (
            "subscriptions_post",
            "queues/{queue_name}/subscriptions",
            "POST",
        ),
        (
            "subscription",
            "queues/{queue_name}/subscriptions/{subscriptions_id}",
            "GET DELETE",
        ),
        (
            "subscription_patch",
            "queues/{queue_name}/subscriptions/{subscriptions_id}",
            "PATCH",
        ),
        ("ping", "ping", "GET"),
    ];
    let resource = |(name, template, methods): (&str, &str, &str)| {
        let variables = template
            .split('{')
            .skip(1)
            .flat_map(|rest| rest.split('}').take(1))
            .flat_map(|names| names.trim_start_matches('?').split(','));
        let variables: Value = variables
            .map(|name| (name, format!("param/{name}")))
            .collect();
        let allowed: Vec<&str> = methods.split(' ').collect();
        let description = json!({
            "href-template": format!("/v2/{template}"),
            "href-vars": variables,
            "hints": {"allow": allowed, "formats": {"application/json": {}}},
        });
        (format!("rel/{name}"), description)
    };
    let resources: Value = resources.into_iter().map(resource).collect();
    reply(StatusCode::OK, json!({"resources": resources}))
}
