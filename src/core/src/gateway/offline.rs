//! What is done to a site or a store while no gateway runs on it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::delivery::{DeadLetters, Destinations};
use crate::log::store::{Store, StoreError};
use crate::log::stored::tables::POLICY;
use crate::log::{Log, PolicyStore, decode_policy_record, erase_ended};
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

/// Adds the channels that were made at run time, so that a site can be examined without a gateway.
pub async fn add_made_channels(site: &mut Site, store: &dyn Store) -> Result<(), StoreError> {
    for record in store.records(POLICY.prefix().into()).await? {
        let policy_record = decode_policy_record(&record, &site.directory)?;
        if let PolicyRecord::Channel(channel, settings) = policy_record {
            site.rules.set_made(&channel, settings, &site.directory);
        }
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
    DeadLetters(&log.records).drop_trimmed().await
}
