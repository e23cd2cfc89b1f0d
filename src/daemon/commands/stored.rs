//! Reading a gateway's store from beside it, for commands that examine a site.

use std::path::Path;
use std::sync::Arc;

use tokio::runtime::Runtime;
use windrose_core::gateway::{StoredParts, add_stored};
use windrose_core::log::store::Store;
use windrose_core::policy::Site;
use windrose_store::{BackupError, Nats, NatsSettings, Sqlite};

use crate::settings::Settings;

/// Gives nothing if there is no store yet, or the cluster cannot be reached.
pub(super) async fn open_read_only(
    data_dir: &Path,
    nats: Option<&NatsSettings>,
) -> Result<Option<Arc<dyn Store>>, BackupError> {
    match nats {
        Some(nats) => Ok(Nats::open_read_only(nats)
            .await
            .ok()
            .map(|cluster| Arc::new(cluster) as _)),
        None if !Sqlite::file_in(data_dir).exists() => Ok(None),
        None => Ok(Some(Arc::new(Sqlite::open_folder_read_only(data_dir)?))),
    }
}

/// Gives the site of the settings, with the stored copy of its directory if it has one that this user can read.
pub(crate) fn site_with_people(settings: Settings) -> anyhow::Result<Site> {
    let Settings {
        data_dir,
        store,
        mut site,
        ldap,
        ..
    } = settings;
    if ldap.is_none() {
        return Ok(site);
    }
    Runtime::new()?.block_on(async {
        if let Ok(Some(store)) = open_read_only(&data_dir, store.nats.as_ref()).await {
            add_stored(&mut site, store, StoredParts::People).await?;
        }
        anyhow::ensure!(
            !site.directory.awaits_copy(),
            "no copy of the directory can be read in the store; ask the running gateway with --live"
        );
        Ok(site)
    })
}
