//! A person's life at the site: seeing what they hold, shutting them out, and exporting or erasing it all.

mod erasing;
mod export;
mod holdings;
mod person;
mod view;

pub use self::erasing::{Erased, erase, preview_erasure};
pub use self::export::{Export, ExportPage, export};
use self::person::{disabled_by_hand, note, require_other};
pub use self::view::{PrincipalSummary, PrincipalView, list, search, show};
use super::error::ControlResult;
use super::session::Session;
use super::upkeep;
use crate::model::{AuditAction, PrincipalName};
use crate::policy::PolicyRecord;

/// Shuts somebody out at once, in every protocol and over every rule. The name need not be known yet.
pub async fn disable(session: &Session, name: PrincipalName) -> ControlResult<PrincipalView> {
    require_other(session, &name)?;
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let disabled = disabled_by_hand(&services.policy.read().directory, &name);
            services
                .policy
                .record(vec![PolicyRecord::Disabled(disabled)])
                .await?;
            note(&session, AuditAction::Disable, &name);
            upkeep::follow_rules(services).await?;
            show(&session, &name)
        })
        .await
}

/// Undoes a disabling, whatever its cause.
pub async fn enable(session: &Session, name: PrincipalName) -> ControlResult<PrincipalView> {
    session.require_admin()?;
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let disabled = services.policy.read().directory.disabled(&name).cloned();
            if let Some(disabled) = disabled {
                services
                    .policy
                    .erase(vec![PolicyRecord::Disabled(disabled)])
                    .await?;
                note(&session, AuditAction::Enable, &name);
            }
            upkeep::follow_rules(services).await?;
            show(&session, &name)
        })
        .await
}
