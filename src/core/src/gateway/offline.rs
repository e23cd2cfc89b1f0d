//! What is done to a site or a store while no gateway runs on it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::delivery::{DeadLetters, Destinations};
use crate::log::store::{Store, StoreError};
use crate::log::stored::tables::{DIRECTORY_COPY, POLICY};
use crate::log::{
    DirectoryFile, Files, Log, PolicyStore, Records, decode_policy_record, erase_ended,
};
use crate::policy::{LinkRoutes, PolicyRecord, Site, SiteSettings, TokenFiles};
use crate::runtime::StartError;

/// Reads each principal's `token_file`, and finds what would keep a gateway from taking the tokens.
pub async fn read_token_files(site: &mut Site) -> Result<TokenFiles, StartError> {
    let mut tokens = Vec::new();
    for (name, file) in site.directory.token_files() {
        tokens.push((name.clone(), file.read().await?));
    }
    let tokens = TokenFiles(tokens);
    site.directory.add_token_files(&tokens)?;
    Ok(tokens)
}

/// What a stored site is to be examined with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoredParts {
    /// The directory's copy, and who is disabled.
    People,
    /// Those, the issued tokens, and the channels that were made at run time.
    PeopleAndChannels,
}

/// Adds what was decided at run time, so that a site can be examined without a gateway.
pub async fn add_stored(
    site: &mut Site,
    store: Arc<dyn Store>,
    parts: StoredParts,
) -> Result<(), StoreError> {
    let Site {
        directory, rules, ..
    } = site;
    for record in store.records(POLICY.prefix().into()).await? {
        match decode_policy_record(&record, directory)? {
            PolicyRecord::Disabled(disabled) => {
                rules.disabled.insert(disabled.principal.clone());
                directory.disable(disabled);
            }
            _ if parts == StoredParts::People => {}
            PolicyRecord::Channel(channel, settings) => {
                rules.set_made(&channel, settings, directory)
            }
            PolicyRecord::Token(issued) => {
                directory.issued.insert(issued.digest, issued);
            }
            _ => {}
        }
    }
    let records = Records::new(store);
    if let Some(record) = records.get(&DIRECTORY_COPY.only()).await?
        && !record.is_outdated
    {
        let copy = DirectoryFile::load(&Files::new(records), record.sha256).await?;
        directory.set_copy(copy.map(Arc::new));
    }
    Ok(())
}

/// Erases from a backup all that a gateway with these settings would by `now`, whether or not one
/// has got to it.
pub async fn erase_ended_events(
    site: Site,
    store: Arc<dyn Store>,
    now: Timestamp,
) -> Result<(), StoreError> {
    let log = Arc::new(Log::open(store).await?);
    let destinations = Arc::new(Destinations::new(Arc::clone(&log)));
    let policy = PolicyStore::new(Arc::clone(&log), destinations);
    policy.apply(|state| {
        state.take_settings(
            site.directory,
            site.rules,
            SiteSettings::default(),
            LinkRoutes::default(),
        )
    });
    policy.load().await?;
    erase_ended(&log, &policy, now).await?;
    DeadLetters(&log.records).drop_all_trimmed().await
}
