//! Copying the database while it is in use, and putting a copy back. All of this blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::backup::StepResult;
use rusqlite::{Connection, OpenFlags};
use windrose_core::log::store::Record;

use super::files::{self, SUFFIXES, with_suffix};
use super::{BLOBS, DATABASE, LOCK, OpenError, Sqlite, format, lock, reads};

const PAGES_AT_ONCE: i32 = 1024;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("cannot write {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} does not exist; check its name, and `data_dir`")]
    Missing(PathBuf),
    #[error("{0} holds a store already; add --force to replace it")]
    Occupied(PathBuf),
    #[error("{0} is damaged ({1}); use another backup")]
    Damaged(PathBuf, String),
}

/// What becomes of a store that is in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
}

/// A backup that has been checked. It is read where it lies, and never changed.
pub struct Backup(PathBuf);

impl Backup {
    pub fn check(path: &Path) -> Result<Self, BackupError> {
        let connection = open_read_only(path)?;
        let verdict: String = connection
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
            .unwrap_or_else(|error| error.to_string());
        if verdict != "ok" {
            return Err(BackupError::Damaged(
                path.into(),
                verdict.replace('\n', " "),
            ));
        }
        Ok(Self(path.into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Every write to this store fails.
    pub fn open(&self) -> Result<Sqlite, BackupError> {
        Sqlite::open_read_only(&self.0)
    }
}

impl Sqlite {
    /// Opens a database file as it is, whether or not a gateway uses it. Every write fails.
    pub fn open_read_only(database: &Path) -> Result<Self, BackupError> {
        let connection = open_read_only(database)?;
        Ok(Self::with_connection(connection, database, None)?)
    }

    /// Does what [`Self::open_read_only`] does for the store in a data folder, with the blobs that lie there.
    pub fn open_folder_read_only(folder: &Path) -> Result<Self, BackupError> {
        Ok(Self::open_read_only(&folder.join(DATABASE))?.with_blobs_in(folder)?)
    }
}

/// A database that is being written beside the name that it will have. It is removed unless it is
/// finished.
pub struct PartialFile {
    path: PathBuf,
    target: PathBuf,
}

impl PartialFile {
    pub(super) fn path_for(target: &Path) -> PathBuf {
        with_suffix(target, ".partial")
    }

    pub fn create(target: &Path) -> Result<Self, BackupError> {
        let path = Self::path_for(target);
        let failed = |error| BackupError::File(path.clone(), error);
        files::remove(&path).map_err(failed)?;
        files::make_private(&path).map_err(failed)?;
        Ok(Self {
            path,
            target: target.into(),
        })
    }

    /// Fills the file with a snapshot of another database. `progress` is told the pages done and
    /// the total.
    pub fn copy_from(
        &self,
        source: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<(), BackupError> {
        let mut connection = open_read_only(source)?;
        let unreadable = |error| OpenError::Database(source.into(), error);
        let unwritable = |error| self.unwritable(error);
        // Without one snapshot throughout, each write would make the copy start over.
        let snapshot = connection.transaction().map_err(unreadable)?;
        reads::head(&snapshot).map_err(unreadable)?;
        let mut copy = Connection::open(&self.path).map_err(unwritable)?;
        let backup = rusqlite::backup::Backup::new(&snapshot, &mut copy).map_err(unwritable)?;
        loop {
            let step = backup.step(PAGES_AT_ONCE).map_err(unwritable)?;
            let pages = backup.progress();
            let done = (pages.pagecount - pages.remaining).unsigned_abs();
            let total = pages.pagecount.unsigned_abs();
            progress(done.into(), total.into());
            if step == StepResult::Done {
                return Ok(());
            }
        }
    }

    /// Opens the file as a store in the current format. Drop the store before [`Self::finish`].
    pub fn open(&self) -> Result<Sqlite, BackupError> {
        let connection = format::open(&self.path)?;
        Ok(Sqlite::with_connection(connection, &self.path, None)?)
    }

    /// Syncs the file, and gives it its final name.
    pub fn finish(self) -> Result<(), BackupError> {
        self.sync()?;
        self.rename()
    }

    fn sync(&self) -> Result<(), BackupError> {
        let connection = Connection::open(&self.path).map_err(|error| self.unwritable(error))?;
        // Without a write-ahead log the database is one file, which a read-only medium can hold.
        connection
            .pragma_update(None, "journal_mode", "DELETE")
            .map_err(|error| self.unwritable(error))?;
        drop(connection);
        File::open(&self.path)
            .and_then(|file| file.sync_all())
            .map_err(|error| self.unwritable(error))
    }

    fn rename(self) -> Result<(), BackupError> {
        let rename = || {
            fs::rename(&self.path, &self.target)?;
            let target = std::path::absolute(&self.target)?;
            match target.parent() {
                Some(folder) => File::open(folder)?.sync_all(),
                None => Ok(()),
            }
        };
        rename().map_err(|error| BackupError::File(self.target.clone(), error))
    }

    fn unwritable(&self, error: impl std::error::Error + Send + Sync + 'static) -> BackupError {
        BackupError::File(self.path.clone(), io::Error::other(error))
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        let _ = files::remove(&self.path);
    }
}

/// A data folder that is to get another store. No gateway can start on it meanwhile.
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn lock(path: &Path, existing: Existing) -> Result<Self, BackupError> {
        let folder = Self {
            path: path.into(),
            _lock: lock(path)?,
        };
        if existing == Existing::Refuse && folder.database().exists() {
            return Err(BackupError::Occupied(path.into()));
        }
        Ok(folder)
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// Returns the records of the store that is there now.
    pub fn records(&self) -> Result<Vec<Record>, BackupError> {
        let database = self.database();
        let connection = open_read_only(&database)?;
        let records = reads::records(&connection, "", "", usize::MAX);
        Ok(records.map_err(|error| OpenError::Database(database, error))?)
    }

    /// Puts `store` in place. Gives the name under which an earlier store is kept.
    pub fn install(self, store: PartialFile) -> Result<Option<PathBuf>, BackupError> {
        store.sync()?;
        let failed = |error| BackupError::File(self.database(), error);
        // A restore by root must leave files that the gateway's own user can write.
        let owner = self.path.metadata().map_err(failed)?;
        for file in [&store.path, &self.path.join(LOCK)] {
            let _ = chown(file, Some(owner.uid()), Some(owner.gid()));
        }
        let kept = self.set_aside().map_err(failed)?;
        store.rename()?;
        Ok(kept)
    }

    fn set_aside(&self) -> io::Result<Option<PathBuf>> {
        let database = self.database();
        let now = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let aside = with_suffix(&database, &format!(".replaced-{now}"));
        for suffix in SUFFIXES {
            let file = with_suffix(&database, suffix);
            if file.exists() {
                fs::rename(file, with_suffix(&aside, suffix))?;
            }
        }
        if !aside.exists() {
            return Ok(None);
        }
        let blobs = self.path.join(BLOBS);
        if blobs.exists() {
            fs::rename(blobs, with_suffix(&aside, files::OLD_BLOBS))?;
        }
        files::make_private(&aside)?;
        Ok(Some(aside))
    }
}

/// Fails unless the file holds a store in a format that this version reads.
fn open_read_only(path: &Path) -> Result<Connection, BackupError> {
    if !path.exists() {
        return Err(BackupError::Missing(path.into()));
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_err(|error| OpenError::Database(path.into(), error))?;
    if format::version_of(&connection, path)? == 0 {
        return Err(OpenError::Foreign(path.into()).into());
    }
    Ok(connection)
}
