//! Secret addresses, whose mail is published in the name of whoever asked for them.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use windrose_core::control::ControlError;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Channel, Digest, PrincipalName};
use windrose_core::policy::{Action, Caller};
use windrose_http::{Bearer, Body, Operation, Problem, Routes};

use crate::Service;
use crate::local::{LocalPart, Purpose};

const PATH: &str = "/api/v1/mail/addresses";
pub(super) const ADDRESSES: Table<Digest, PostingAddress> =
    Table::new("posting/", Format::V1, Digest::to_string);
const MAX_FOR_ONE_PRINCIPAL: usize = 1000;
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Wanted")]
struct AddressRequest {
    channel: Channel,
    label: Option<String>,
}

/// The serde form is the stored format. The secret itself is not kept.
#[derive(Serialize, Deserialize)]
pub(super) struct PostingAddress {
    /// The digest of the secret.
    id: Digest,
    channel: Channel,
    principal: PrincipalName,
    label: Option<String>,
    created: Timestamp,
    /// The address ends with the token that asked for it, which this digest stands for.
    #[serde(rename = "warrant")]
    token_digest: Digest,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "View")]
struct PostingAddressView {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// A principal's is shown once, when it is issued.
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    channel: Channel,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<PrincipalName>,
    /// In place of a principal: mail to it comes in by this link.
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    created: Option<Timestamp>,
}

impl From<PostingAddress> for PostingAddressView {
    fn from(issued: PostingAddress) -> Self {
        Self {
            id: Some(issued.id.to_string()),
            channel: issued.channel,
            principal: Some(issued.principal),
            label: issued.label,
            created: Some(issued.created),
            ..Self::default()
        }
    }
}

impl PostingAddress {
    fn caller(&self, service: &Service) -> Option<Caller> {
        service
            .port
            .control()
            .acting_for(&self.principal, |token_digest| {
                token_digest == self.token_digest
            })
    }
}

pub(super) fn routes() -> Routes<Service> {
    let issuing = Operation::new(Method::POST, PATH, "Issue a secret posting address")
        .takes::<AddressRequest>();
    let revoking = Operation::new(
        Method::DELETE,
        &format!("{PATH}/{{id}}"),
        "Revoke a secret posting address",
    );
    Routes::default()
        .on(
            list,
            Operation::new(Method::GET, PATH, "List secret posting addresses")
                .gives_list::<PostingAddressView>("addresses"),
        )
        .on(
            issue,
            issuing.gives::<PostingAddressView>(201, "The address, shown this once"),
        )
        .on(revoke, revoking.gives_nothing(204, "Revoked"))
}

/// Returns the channel that a secret posts to, and in whose name.
pub(crate) async fn poster_at(
    service: &Service,
    secret: &str,
) -> Result<Option<(Channel, Caller)>, StoreError> {
    let key = ADDRESSES.key(&Digest::of(&[secret.as_bytes()]));
    let Some(issued) = service.port.records().get(&key).await? else {
        return Ok(None);
    };
    let caller = issued.caller(service);
    Ok(caller.map(|caller| (issued.channel, caller)))
}

async fn issue(
    State(service): State<Service>,
    bearer: Bearer,
    body: Body,
) -> Result<Response, Problem> {
    let AddressRequest { channel, label } = body.json()?;
    let control = service.port.control();
    let principal = principal_of(&bearer)?.clone();
    let token_digest = control.token_digest_of(&bearer.0);
    control
        .session(bearer.0.clone())
        .require_action(Action::Publish, &channel)?;
    if let Some(label) = &label
        && label.len() > MAX_LABEL_BYTES
    {
        return Err(Problem::bad_request(format!(
            "`label` may hold {MAX_LABEL_BYTES} bytes; shorten it"
        )));
    }
    let visible = visible_to(&service, &bearer).await?;
    let own = visible
        .iter()
        .filter(|issued| issued.principal == principal);
    if own.count() >= MAX_FOR_ONE_PRINCIPAL {
        let why = format!("a principal may have {MAX_FOR_ONE_PRINCIPAL} addresses; revoke some");
        return Err(ControlError::TooMany(why).into());
    }
    let secret = hex::encode(rand::random::<[u8; 16]>());
    let token_digest = token_digest.ok_or(ControlError::NotFound("token"))?;
    let issued = PostingAddress {
        id: Digest::of(&[secret.as_bytes()]),
        channel,
        principal,
        label,
        created: Timestamp::now(),
        token_digest,
    };
    service
        .port
        .records()
        .put(&ADDRESSES.key(&issued.id), &issued)
        .await
        .map_err(ControlError::from)?;
    control
        .session(bearer.0)
        .note(windrose_core::model::AuditAction::Share, &issued.channel);
    let view = PostingAddressView {
        address: Some(service.address(&LocalPart::Keyed(Purpose::Post, secret))),
        ..issued.into()
    };
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((StatusCode::CREATED, headers, Json(view)).into_response())
}

async fn list(State(service): State<Service>, bearer: Bearer) -> Result<Response, Problem> {
    let inward = service
        .links
        .all()
        .into_iter()
        .filter(|link| bearer.0.is_admin() && link.leg.direction().takes_in());
    let links = inward.map(|link| PostingAddressView {
        address: service
            .secret_of(&link)
            .map(|secret| service.address(&secret)),
        channel: link.leg.base().clone(),
        link: Some(link.leg.to_string()),
        ..PostingAddressView::default()
    });
    let views: Vec<PostingAddressView> = visible_to(&service, &bearer)
        .await?
        .into_iter()
        .map(PostingAddressView::from)
        .chain(links)
        .collect();
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((headers, Json(json!({"addresses": views}))).into_response())
}

async fn revoke(
    State(service): State<Service>,
    bearer: Bearer,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    let issued = visible_to(&service, &bearer)
        .await?
        .into_iter()
        .find(|issued| id.parse() == Ok(issued.id));
    let id = issued.ok_or(ControlError::NotFound("posting address"))?.id;
    service
        .port
        .records()
        .delete(&ADDRESSES.key(&id))
        .await
        .map_err(ControlError::from)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the caller's own addresses that still hold or, for an administrator, all. The oldest is
/// first.
async fn visible_to(service: &Service, bearer: &Bearer) -> Result<Vec<PostingAddress>, Problem> {
    let principal = principal_of(bearer)?;
    let mut all = service
        .port
        .records()
        .list(&ADDRESSES.all())
        .await
        .map_err(ControlError::from)?;
    all.retain(|issued| {
        (bearer.0.is_admin() || issued.principal == *principal) && issued.caller(service).is_some()
    });
    all.sort_by_key(|issued| issued.created);
    Ok(all)
}

fn principal_of(bearer: &Bearer) -> Result<&PrincipalName, Problem> {
    bearer.0.principal().ok_or_else(|| {
        bearer.refused(ControlError::Denied(
            "this is for a principal of this site".into(),
        ))
    })
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            ADDRESSES
                .key(&"37b42b0aabe3047a253eeb80cd672ea5".parse().unwrap())
                .as_str(),
            "posting/37b42b0aabe3047a253eeb80cd672ea5"
        );
        assert_golden("posting-addresses", &ADDRESSES);
    }
}
