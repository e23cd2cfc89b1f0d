//! `/api/v1/tokens` and `/api/v1/addresses`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::control;
use windrose_core::control::Control;
use windrose_core::control::addresses::AddressView;
use windrose_core::control::tokens::{TokenRequest, TokenView};
use windrose_core::model::Address;
use windrose_http::{Body, Params, Routes};

use super::{Reply, Visitor, delete, get, post, reply};

pub(super) fn routes() -> Routes<Control> {
    Routes::default()
        .on(
            tokens,
            get("tokens", "List issued tokens").gives_list::<TokenView>("tokens"),
        )
        .on(
            issue,
            post("tokens", "Issue a token")
                .takes::<TokenRequest>()
                .gives::<TokenView>(201, "The token, shown this once"),
        )
        .on(
            revoke,
            delete("tokens/{id}", "Revoke a token").gives_nothing(204, "Revoked"),
        )
        .on(
            addresses,
            get("addresses", "List your addresses").gives_list::<AddressView>("addresses"),
        )
        .on(
            claim,
            post("addresses", "Send a code to an address")
                .takes::<AddressRequest>()
                .gives_nothing(202, "It is on its way"),
        )
        .on(
            leave,
            delete("addresses", "Give up an address")
                .query::<AddressRequest>()
                .gives_nothing(204, "Removed"),
        )
        .on(
            join,
            post("addresses/confirm", "Prove an address")
                .takes::<AddressProof>()
                .gives_nothing(204, "It is yours"),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Named")]
struct AddressRequest {
    address: Address,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Proved")]
struct AddressProof {
    address: Address,
    code: String,
}

async fn tokens(visitor: Visitor) -> Reply {
    visitor.list("tokens", control::tokens::list(&visitor.session()))
}

async fn issue(visitor: Visitor, body: Body) -> Reply {
    let issued = control::tokens::issue(&visitor.session(), body.json()?).await;
    Ok(reply(StatusCode::CREATED, visitor.allowed(issued)?))
}

async fn revoke(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.done(control::tokens::revoke(&visitor.session(), id).await)
}

async fn addresses(visitor: Visitor) -> Reply {
    visitor.list("addresses", control::addresses::list(&visitor.session()))
}

async fn claim(visitor: Visitor, body: Body) -> Reply {
    let AddressRequest { address } = body.json()?;
    visitor.allowed(control::addresses::claim(&visitor.session(), address).await)?;
    Ok(StatusCode::ACCEPTED.into_response())
}

async fn join(visitor: Visitor, body: Body) -> Reply {
    let AddressProof { address, code } = body.json()?;
    visitor.done(control::addresses::join(&visitor.session(), address, code).await)
}

async fn leave(
    visitor: Visitor,
    Params(AddressRequest { address }): Params<AddressRequest>,
) -> Reply {
    visitor.done(control::addresses::leave(&visitor.session(), address).await)
}
