//! How the copy of the directory stands, and having it refreshed.

pub(crate) mod refresh;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::refresh::Approval;
use super::error::{ControlError, ControlResult};
use super::services::Services;
use super::session::{Session, run_to_end};
use crate::log::store::StoreError;
use crate::log::stored::tables::DIRECTORY_REFRESH;
use crate::model::{AuditAction, Channel};

#[derive(Debug, Serialize, JsonSchema)]
pub struct DirectoryStatus {
    pub state: DirectoryState,
    pub people: usize,
    pub groups: usize,
    /// When the copy last agreed with the directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub refreshed: Option<Timestamp>,
    /// Why the last answer was not applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many people and groups the answer that is held would remove.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removals: Option<usize>,
    /// The entries that cannot be used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DirectoryState {
    Up,
    /// There is no copy yet, so what depends on one is refused and deliveries wait.
    Waiting,
    /// The last refresh failed, and the copy before it stays in effect.
    Stale,
    /// The last answer waits for an administrator's approval.
    Held,
}

/// The directory may change again while an administrator decides, so an approval says what it covers.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalRequest {
    /// The most people and groups that may go.
    pub removals: usize,
}

pub async fn get(session: &Session) -> ControlResult<DirectoryStatus> {
    session.require_admin()?;
    let status = status(&session.services).await?;
    status.ok_or(ControlError::NotFound(
        "directory; the settings have no [directory]",
    ))
}

/// Asks the directory now. The answer tells how that went.
pub async fn refresh(session: &Session) -> ControlResult<DirectoryStatus> {
    get(session).await?;
    refresh_with(session, Approval::None).await
}

/// Asks the directory again, and applies its answer if that removes no more people and groups than is approved.
pub async fn approve(
    session: &Session,
    ApprovalRequest { removals }: ApprovalRequest,
) -> ControlResult<DirectoryStatus> {
    if get(session).await?.state != DirectoryState::Held {
        return Err(ControlError::Conflict(
            "no refresh waits for approval".into(),
        ));
    }
    session.note(AuditAction::Administer, &Channel::root());
    refresh_with(session, Approval::UpTo { removals }).await
}

async fn refresh_with(session: &Session, approval: Approval) -> ControlResult<DirectoryStatus> {
    let services = session.services.clone();
    run_to_end((), async move {
        Ok(refresh::refresh(&services, approval).await?)
    })
    .await?;
    get(session).await
}

/// Gives nothing if the settings name no directory.
pub(crate) async fn status(services: &Services) -> Result<Option<DirectoryStatus>, StoreError> {
    if services.policy.read().directory.source().is_none() {
        return Ok(None);
    }
    let last = services
        .log
        .records
        .get(&DIRECTORY_REFRESH.only())
        .await?
        .unwrap_or_default();
    let policy = services.policy.read();
    let copy = policy.directory.copy();
    let state = match copy {
        _ if last.held_removals.is_some() => DirectoryState::Held,
        None => DirectoryState::Waiting,
        Some(_) if last.failure.is_some() => DirectoryState::Stale,
        Some(_) => DirectoryState::Up,
    };
    Ok(Some(DirectoryStatus {
        state,
        people: copy.map_or(0, |copy| copy.people_count()),
        groups: copy.map_or(0, |copy| copy.group_count()),
        refreshed: last.succeeded,
        reason: last.failure,
        removals: last.held_removals,
        warnings: copy.map(|copy| copy.problems()).unwrap_or_default(),
    }))
}
