//! Which copy of the directory this gateway has in memory.

use std::sync::Arc;

use tokio::sync::{Mutex, Notify};

use crate::log::store::{Observer, StoreError};
use crate::log::stored::CopyRecord;
use crate::log::stored::tables::DIRECTORY_COPY;
use crate::log::{DirectoryFile, Log, PolicyStore};
use crate::policy::DirectoryCopy;

/// Keeps the policy's copy of the directory the same as the store's.
pub(crate) struct LoadedCopy {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    /// It is locked while a copy is loaded or replaced.
    current: Mutex<Option<(CopyRecord, Arc<DirectoryCopy>)>>,
    /// Another gateway has stored a copy.
    pub(crate) stored_elsewhere: Arc<Notify>,
    /// The settings have changed, so the directory is to be asked now.
    pub(crate) refresh_wanted: Notify,
    /// It is held for a whole refresh, so that no answer overtakes a later one.
    pub(crate) refreshing: Mutex<()>,
    _observer: Arc<Observer>,
}

impl LoadedCopy {
    pub(crate) fn new(log: Arc<Log>, policy: Arc<PolicyStore>) -> Self {
        let stored_elsewhere = Arc::new(Notify::new());
        let news = Arc::clone(&stored_elsewhere);
        let observer: Arc<Observer> = Arc::new(Box::new(move |change| {
            change.decoded::<CopyRecord>()?;
            news.notify_one();
            Ok(())
        }));
        log.observers.add(DIRECTORY_COPY.prefix().into(), &observer);
        Self {
            log,
            policy,
            current: Mutex::default(),
            stored_elsewhere,
            refresh_wanted: Notify::new(),
            refreshing: Mutex::default(),
            _observer: observer,
        }
    }

    /// Loads the stored copy, unless that is in memory, and gives it.
    pub(crate) async fn load(
        &self,
    ) -> Result<Option<(CopyRecord, Arc<DirectoryCopy>)>, StoreError> {
        let mut current = self.current.lock().await;
        let stored = self.log.records.get(&DIRECTORY_COPY.only()).await?;
        if current.as_ref().map(|(record, _)| *record) != stored {
            *current = match stored {
                Some(record) => {
                    let copy = DirectoryFile::load(&self.log.files, record.sha256).await?;
                    copy.map(|copy| (record, Arc::new(copy)))
                }
                None => None,
            };
            self.put_into_effect(current.as_ref());
        }
        Ok(current.clone())
    }

    /// Stores a new copy, and puts it into effect.
    pub(crate) async fn replace(
        &self,
        file: DirectoryFile,
        copy: DirectoryCopy,
    ) -> Result<(), StoreError> {
        let mut current = self.current.lock().await;
        let record = file.store(&self.log.files, &self.log.records).await?;
        // The earlier one is freed only after the policy is unlocked again.
        let _earlier = current.replace((record, Arc::new(copy)));
        self.put_into_effect(current.as_ref());
        Ok(())
    }

    /// A copy that nothing refreshes must not count again if the settings name a directory later.
    pub(crate) async fn outdate(&self) -> Result<(), StoreError> {
        let key = DIRECTORY_COPY.only();
        let stored = self.log.records.get(&key).await?;
        if let Some(record) = stored.filter(|record| !record.is_outdated) {
            self.log
                .records
                .put(
                    &key,
                    &CopyRecord {
                        is_outdated: true,
                        ..record
                    },
                )
                .await?;
            self.load().await?;
        }
        Ok(())
    }

    fn put_into_effect(&self, loaded: Option<&(CopyRecord, Arc<DirectoryCopy>)>) {
        let usable = loaded.filter(|(record, _)| !record.is_outdated);
        let copy = usable.map(|(_, copy)| Arc::clone(copy));
        self.policy.apply(|state| state.take_copy(copy));
    }
}
