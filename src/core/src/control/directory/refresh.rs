//! Copying the directory. The leader does so on a schedule, and every gateway loads what any has stored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::timeout;

use crate::control::services::Services;
use crate::control::upkeep;
use crate::log::DirectoryFile;
use crate::log::store::StoreError;
use crate::log::stored::RefreshRecord;
use crate::log::stored::tables::DIRECTORY_REFRESH;
use crate::model::{AuditAction, Channel, Party, PrincipalName, Reason};
use crate::policy::{
    Alarm, Caller, DirectoryChange, DirectoryCopy, DirectoryEntries, Disabled, DisabledCause,
    PolicyRecord,
};
use crate::runtime::on_own_thread;

/// Nothing tells a gateway that it has become the leader, or that the store works again.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A directory that fails is asked again sooner than one that works, and sooner still while all waits for it.
const RETRY_WITHIN: Duration = Duration::from_secs(30);
const RETRY_WITHOUT_COPY: Duration = Duration::from_secs(2);

/// What an administrator has allowed beyond the usual.
#[derive(Debug, Clone, Copy)]
pub(super) enum Approval {
    None,
    UpTo { removals: usize },
}

#[derive(Debug, thiserror::Error)]
enum RefreshError {
    #[error("{0}")]
    Source(Reason),
    #[error("the directory's answer is not applied, since {0}")]
    Refused(Alarm),
    #[error(
        "the directory's answer is held, since {alarm}; if that is right, run `windrose directory approve {removals}`"
    )]
    Held { alarm: Alarm, removals: usize },
    #[error("the directory's answer cannot be stored: {0}")]
    Store(#[from] StoreError),
}

/// Refreshes when that is due, while this gateway is the leader.
pub(crate) async fn keep_fresh(services: Arc<Services>) {
    let mut due = Instant::now();
    loop {
        let interval = services
            .policy
            .read()
            .directory
            .source()
            .map(|it| it.refresh);
        let Some(interval) = interval else {
            if let Err(error) = services.directory.outdate().await {
                tracing::warn!(%error, "cannot set the directory's last copy aside");
            }
            services.directory.refresh_wanted.notified().await;
            continue;
        };
        if services.cluster.is_leader() && due <= Instant::now() {
            let has_worked = refresh(&services, Approval::None).await == Ok(true);
            let awaits_copy = services.policy.read().directory.awaits_copy();
            let wait = match (has_worked, awaits_copy) {
                (true, _) => interval,
                (false, false) => interval.min(RETRY_WITHIN),
                (false, true) => interval.min(RETRY_WITHOUT_COPY),
            };
            due = Instant::now() + wait;
        }
        if timeout(LOOK_EVERY, services.directory.refresh_wanted.notified())
            .await
            .is_ok()
        {
            due = Instant::now();
        }
    }
}

/// Loads each copy that another gateway stores.
pub(crate) async fn follow_others(services: Arc<Services>) {
    loop {
        services.directory.stored_elsewhere.notified().await;
        while services.directory.load().await.is_err() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// Asks the directory, notes how that went, and tells whether the copy now agrees with it.
pub(super) async fn refresh(
    services: &Arc<Services>,
    approval: Approval,
) -> Result<bool, StoreError> {
    let _turn = services.directory.refreshing.lock().await;
    let Some(settings) = services.policy.read().directory.source().cloned() else {
        return Ok(false);
    };
    let fetching = on_own_thread(async move { settings.source.fetch().await });
    let outcome = match fetching.await.map_err(StoreError::failed)? {
        Ok(entries) => apply(services, entries, approval).await,
        Err(reason) => Err(RefreshError::Source(reason)),
    };
    let records = &services.log.records;
    let last = records
        .get(&DIRECTORY_REFRESH.only())
        .await?
        .unwrap_or_default();
    let record = RefreshRecord {
        succeeded: if outcome.is_ok() {
            Some(Timestamp::now())
        } else {
            last.succeeded
        },
        failure: outcome.as_ref().err().map(RefreshError::to_string),
        held_removals: match outcome {
            Err(RefreshError::Held { removals, .. }) => Some(removals),
            _ => None,
        },
    };
    match &record.failure {
        _ if record.failure == last.failure => {}
        Some(reason) => tracing::error!(
            reason,
            "cannot refresh the directory; any earlier copy stays in effect"
        ),
        None => tracing::info!("the directory is refreshed again"),
    }
    records.put(&DIRECTORY_REFRESH.only(), &record).await?;
    Ok(outcome.is_ok())
}

/// Each step can be repeated after a crash, and those that take rights away come first.
async fn apply(
    services: &Arc<Services>,
    entries: DirectoryEntries,
    approval: Approval,
) -> Result<(), RefreshError> {
    let old = services.directory.load().await?;
    let unchanged = old
        .as_ref()
        .filter(|(record, _)| !record.is_outdated)
        .map(|(record, _)| record.sha256);
    let prepare = async move {
        let file = DirectoryFile::of(&entries)?;
        let is_news = unchanged != Some(file.hash);
        Ok::<_, StoreError>(is_news.then(|| (file, DirectoryCopy::new(entries))))
    };
    let news = on_own_thread(prepare).await.map_err(StoreError::failed)??;
    let _lock = services.locks.lock_alone().await?;
    if let Some((file, copy)) = news {
        // Another gateway may have stored a copy while this one waited for the lock.
        let old = services.directory.load().await?.map(|(_, old)| old);
        let change = DirectoryChange::between(old.as_deref(), &copy);
        check(&change, approval)?;
        disable_leavers(services, change.leavers, old.as_deref()).await?;
        services.directory.replace(file, copy).await?;
    }
    enable_returners(services).await?;
    Ok(upkeep::follow_rules(services).await?)
}

fn check(change: &DirectoryChange, approval: Approval) -> Result<(), RefreshError> {
    let removals = change.removals;
    match (change.alarm, approval) {
        (None, _) => Ok(()),
        (Some(Alarm::NoPeople), _) => Err(RefreshError::Refused(Alarm::NoPeople)),
        (Some(_), Approval::UpTo { removals: approved }) if removals <= approved => Ok(()),
        (Some(alarm), _) => Err(RefreshError::Held { alarm, removals }),
    }
}

async fn disable_leavers(
    services: &Services,
    mut leavers: Vec<PrincipalName>,
    old: Option<&DirectoryCopy>,
) -> Result<(), StoreError> {
    let mut records = Vec::new();
    {
        let directory = &services.policy.read().directory;
        for name in &leavers {
            let earlier = directory.disabled(name).cloned();
            let disabled = earlier
                .unwrap_or_else(|| Disabled::new(name.clone(), DisabledCause::LeftDirectory));
            // One who was erased is to have no address in the store again.
            let is_erased = !disabled.erased_addresses.is_empty();
            let addresses = old.map(|old| old.addresses_of(name)).unwrap_or_default();
            let disabled = disabled.with_addresses(&addresses);
            records.push(PolicyRecord::Disabled(if is_erased {
                disabled.with_addresses_erased()
            } else {
                disabled
            }));
        }
        leavers.retain(|name| directory.disabled(name).is_none());
    }
    services.policy.record(records).await?;
    for name in &leavers {
        tracing::info!(principal = %name, "disabled, since the directory no longer lists them");
    }
    note_each(services, AuditAction::Disable, leavers);
    Ok(())
}

async fn enable_returners(services: &Services) -> Result<(), StoreError> {
    let returners: Vec<Disabled> = {
        let directory = &services.policy.read().directory;
        let is_back = |it: &&Disabled| {
            it.cause == DisabledCause::LeftDirectory && directory.is_in_copy(&it.principal)
        };
        directory.all_disabled().filter(is_back).cloned().collect()
    };
    let names = returners.iter().map(|it| it.principal.clone()).collect();
    services
        .policy
        .erase(returners.into_iter().map(PolicyRecord::Disabled).collect())
        .await?;
    note_each(services, AuditAction::Enable, names);
    Ok(())
}

fn note_each(services: &Services, action: AuditAction, names: Vec<PrincipalName>) {
    for name in names {
        services.audit.note_grant(
            &Caller::gateway(),
            action,
            &Channel::root(),
            &Party::Member(name),
        );
    }
}
