//! `/api/v1/channels` and `/api/v1/grants`.

use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use windrose_core::control;
use windrose_core::control::approvals::StillReads;
use windrose_core::control::listing::ChannelView;
use windrose_core::control::{Control, ControlError};
use windrose_core::model::{Channel, Party};
use windrose_core::policy::{ChannelSettings, Grant};
use windrose_http::{Body, Params, Problem, Routes, channel_in};

use super::preconditions::{IfMatch, conditional, with_etag};
use super::{Reply, Visitor, delete, get, post, put, reply};

const CHANNELS: &str = "/api/v1/channels";

/// This header counts the deliveries that deleting a channel has cancelled.
pub const CANCELLED_HEADER: &str = "windrose-cancelled";
/// This header says that somebody reads a channel without the grant that was revoked: as its `owner`, or as `anybody`.
pub const STILL_READS_HEADER: &str = "windrose-still-reads";

pub(super) fn routes() -> Routes<Control> {
    Routes::default()
        .on(
            list,
            get(
                "channels",
                "List the channels that you may read or apply for",
            )
            .query::<ListParams>()
            .gives_list::<ChannelView>("channels"),
        )
        .on(
            show,
            get("channels/{channel}", "Show a channel").gives::<ChannelDetails>(200, "The channel"),
        )
        .on(
            create,
            post("channels/{channel}", "Create a channel")
                .takes::<ChannelSettings>()
                .gives::<ChannelDetails>(201, "The channel"),
        )
        .on(
            configure,
            conditional(put(
                "channels/{channel}",
                "Replace a created channel's keys",
            ))
            .takes::<ChannelSettings>()
            .gives::<ChannelDetails>(200, "The channel"),
        )
        .on(
            remove,
            conditional(delete("channels/{channel}", "Delete a created channel")).gives_nothing(
                204,
                "Deleted. `Windrose-Cancelled` counts the deliveries that were still waiting.",
            ),
        )
        .on(
            grants,
            get("grants", "List grants")
                .query::<GrantParams>()
                .gives_list::<Grant>("grants"),
        )
        .on(
            revoke,
            delete("grants", "Revoke a grant")
                .query::<RevokeParams>()
                .gives_nothing(
                    204,
                    "Revoked. `Windrose-Still-Reads` is set if that has not shut them out.",
                ),
        )
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ListParams {
    channel: Channel,
    after: Option<Channel>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct GrantParams {
    channel: Channel,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RevokeParams {
    channel: Channel,
    principal: Party,
}

#[derive(Serialize, JsonSchema)]
struct ChannelDetails {
    #[serde(flatten)]
    view: ChannelView,
    /// For its owners: what its keys seem to say, and does not hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

async fn list(visitor: Visitor, Params(params): Params<ListParams>) -> Reply {
    let page = control::listing::list(&visitor.session(), params.channel, params.after).await;
    visitor.list("channels", page)
}

async fn show(visitor: Visitor, uri: Uri) -> Reply {
    let channel = channel_in(&uri, CHANNELS)?;
    let view = control::listing::get(&visitor.session(), channel).await;
    answer(&visitor, StatusCode::OK, view)
}

async fn create(visitor: Visitor, uri: Uri, body: Body) -> Reply {
    let channel = channel_in(&uri, CHANNELS)?;
    let settings = keys_in(&body)?;
    let created = control::channels::create(&visitor.session(), channel, settings).await;
    answer(&visitor, StatusCode::CREATED, created)
}

/// An empty body would open a secure channel, so here it is not taken for `{}`.
async fn configure(visitor: Visitor, uri: Uri, IfMatch(expected): IfMatch, body: Body) -> Reply {
    let channel = channel_in(&uri, CHANNELS)?;
    let settings = body.json()?;
    let configured =
        control::channels::configure(&visitor.session(), channel, settings, expected).await;
    answer(&visitor, StatusCode::OK, configured)
}

async fn remove(visitor: Visitor, uri: Uri, IfMatch(expected): IfMatch) -> Reply {
    let channel = channel_in(&uri, CHANNELS)?;
    let deleted = control::deletion::delete(&visitor.session(), channel, None, expected).await;
    let cancelled = visitor.allowed(deleted)?;
    Ok((StatusCode::NO_CONTENT, [(CANCELLED_HEADER, cancelled)]).into_response())
}

async fn grants(visitor: Visitor, Params(under): Params<GrantParams>) -> Reply {
    let page = control::approvals::grants(&visitor.session(), &under.channel);
    visitor.list("grants", page)
}

async fn revoke(visitor: Visitor, Params(granted): Params<RevokeParams>) -> Reply {
    let RevokeParams { channel, principal } = granted;
    let revoked = control::approvals::revoke(&visitor.session(), channel, principal).await;
    let header = visitor.allowed(revoked)?.map(|reason| match reason {
        StillReads::AsOwner => [(STILL_READS_HEADER, "owner")],
        StillReads::AsAnybody => [(STILL_READS_HEADER, "anybody")],
    });
    Ok((StatusCode::NO_CONTENT, header, ()).into_response())
}

fn answer(visitor: &Visitor, status: StatusCode, view: Result<ChannelView, ControlError>) -> Reply {
    let view = visitor.allowed(view)?;
    let caveats = control::review::caveats(&visitor.session(), &view.channel);
    let notes = caveats.iter().map(ToString::to_string).collect();
    let version = view.version;
    let details = ChannelDetails { view, notes };
    Ok(with_etag(reply(status, details), version))
}

fn keys_in(body: &Body) -> Result<ChannelSettings, Problem> {
    if body.bytes.is_empty() {
        Ok(ChannelSettings::default())
    } else {
        body.json()
    }
}
