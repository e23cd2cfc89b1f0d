//! `/api/v1/subscriptions`.

use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{Control, ControlError, SubscriptionView};
use windrose_core::model::{Channel, SubscriptionId};
use windrose_core::policy::SubscriptionState;
use windrose_http::{Body, Params, Problem, Routes};

use super::preconditions::{IfMatch, conditional, with_etag};
use super::{Reply, Visitor, delete, get, post, reply};

pub(super) fn routes() -> Routes<Control> {
    let act = |action: &str, summary: &str| {
        post(&format!("subscriptions/{{id}}/{action}"), summary)
            .gives::<SubscriptionView>(200, "The subscription")
    };
    let adding = post("subscriptions", "Subscribe, or apply")
        .takes::<SubscribeRequest>()
        .gives::<SubscriptionView>(201, "It is active")
        .gives::<SubscriptionView>(202, "It is pending");
    Routes::default()
        .on(
            list,
            get(
                "subscriptions",
                "List your own, and those on channels that you own",
            )
            .query::<ListParams>()
            .gives_list::<SubscriptionView>("subscriptions"),
        )
        .on(add, adding)
        .on(
            show,
            get("subscriptions/{id}", "Show a subscription")
                .gives::<SubscriptionView>(200, "The subscription"),
        )
        .on(
            remove,
            delete("subscriptions/{id}", "End a subscription").gives_nothing(204, "Ended"),
        )
        .on(approve, conditional(act("approve", "Let an applicant in")))
        .on(
            deny,
            conditional(act("deny", "Refuse an applicant, or revoke their grant"))
                .takes::<Denial>(),
        )
        .on(pause, act("pause", "Skip events from now on"))
        .on(resume, act("resume", "Take events again"))
        .on(
            confirm,
            act("confirm", "Give the code that its endpoint was sent")
                .takes::<Confirmation>()
                .gives::<Confirmed>(200, "Its state"),
        )
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ListParams {
    channel: Channel,
    state: Option<SubscriptionState>,
    after: Option<SubscriptionId>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Denial {
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Confirmation {
    code: String,
}

#[derive(Serialize, JsonSchema)]
struct Confirmed {
    id: SubscriptionId,
    state: SubscriptionState,
}

async fn list(visitor: Visitor, Params(params): Params<ListParams>) -> Reply {
    let session = visitor.session();
    let page = control::subscriptions::list(&session, &params.channel, params.state, params.after);
    visitor.list("subscriptions", page)
}

async fn add(visitor: Visitor, body: Body) -> Reply {
    let added = control::subscriptions::subscribe(&visitor.session(), body.json()?).await;
    let added = visitor.allowed(added)?;
    let status = if added.state == SubscriptionState::Pending {
        StatusCode::ACCEPTED
    } else {
        StatusCode::CREATED
    };
    Ok(with_etag(reply(status, &added), Some(added.version)))
}

async fn show(visitor: Visitor, id: Path<String>) -> Reply {
    let view = control::subscriptions::get(&visitor.session(), parse(&id)?);
    answer(&visitor, view)
}

async fn remove(visitor: Visitor, id: Path<String>) -> Reply {
    visitor.done(control::subscriptions::unsubscribe(&visitor.session(), parse(&id)?).await)
}

async fn approve(visitor: Visitor, id: Path<String>, IfMatch(expected): IfMatch) -> Reply {
    let view = control::approvals::approve(&visitor.session(), parse(&id)?, expected).await;
    answer(&visitor, view)
}

async fn deny(visitor: Visitor, id: Path<String>, IfMatch(expected): IfMatch, body: Body) -> Reply {
    let Denial { reason } = if body.bytes.is_empty() {
        Denial::default()
    } else {
        body.json()?
    };
    let view = control::approvals::deny(&visitor.session(), parse(&id)?, reason, expected).await;
    answer(&visitor, view)
}

async fn pause(visitor: Visitor, id: Path<String>) -> Reply {
    let view = control::subscriptions::pause(&visitor.session(), parse(&id)?).await;
    answer(&visitor, view)
}

async fn resume(visitor: Visitor, id: Path<String>) -> Reply {
    let view = control::subscriptions::resume(&visitor.session(), parse(&id)?).await;
    answer(&visitor, view)
}

async fn confirm(visitor: Visitor, id: Path<String>, body: Body) -> Reply {
    let id = parse(&id)?;
    let Confirmation { code } = body.json()?;
    let state = control::subscriptions::confirm(&visitor.session(), id, code).await;
    visitor.show(state.map(|state| Confirmed { id, state }))
}

fn answer(visitor: &Visitor, view: Result<SubscriptionView, ControlError>) -> Reply {
    let view = visitor.allowed(view)?;
    Ok(with_etag(reply(StatusCode::OK, &view), Some(view.version)))
}

fn parse(id: &str) -> Result<SubscriptionId, Problem> {
    id.parse()
        .map_err(|_| ControlError::NotFound("subscription").into())
}
