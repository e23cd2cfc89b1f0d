//! Copying the database while it is in use, and putting a copy back.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::{DATABASE, LOCK, OpenError, format, lock, reads};

const PAGES_AT_ONCE: i32 = 1024;
/// More than any gateway issues.
const CURSORS_A_MILLISECOND: i64 = 1 << 14;
const CURSORS_LEFT_OUT: i64 = 1 << 40;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("cannot write {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} does not exist; check its name, and `data_dir`")]
    Missing(PathBuf),
    #[error("{0} exists; name a new file")]
    Exists(PathBuf),
    #[error("{0} holds a store already; add --force to replace it")]
    Occupied(PathBuf),
    #[error("{0} is damaged ({1}); use another backup")]
    Damaged(PathBuf, String),
}

/// What becomes of a store that is in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    /// It is kept under another name.
    Replace,
}

/// Writes the store in `folder` as of one moment. `progress` is told how much of how much is done. This blocks.
pub fn back_up(folder: &Path, to: &Path, progress: impl FnMut(u64, u64)) -> Result<(), BackupError> {
    if to.exists() {
        return Err(BackupError::Exists(to.into()));
    }
    let partial = with_suffix(to, ".partial");
    copy(&folder.join(DATABASE), &partial, progress)
        .and_then(|_| put_in_place(&partial, to))
        .inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// No gateway may be using `folder`. This blocks.
pub fn restore(
    from: &Path,
    folder: &Path,
    existing: Existing,
    progress: impl FnMut(u64, u64),
) -> Result<(), BackupError> {
    let (_lock, path) = (lock(folder)?, folder.join(DATABASE));
    if existing == Existing::Refuse && path.exists() {
        return Err(BackupError::Occupied(folder.into()));
    }
    let partial = with_suffix(&path, ".partial");
    copy(from, &partial, progress)
        .and_then(|copy| vet(&copy, from))
        .inspect_err(|_| drop(fs::remove_file(&partial)))?;
    let set_aside = || {
        // Run by root, it must leave files that the gateway's own user can write.
        let owner = folder.metadata()?;
        [&partial, &folder.join(LOCK)]
            .into_iter()
            .for_each(|file| drop(chown(file, Some(owner.uid()), Some(owner.gid()))));
        let now = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        for suffix in ["", "-wal", "-shm"] {
            let (old, aside) = (with_suffix(&path, suffix), with_suffix(&path, &format!(".replaced-{now}{suffix}")));
            old.exists().then(|| fs::rename(old, aside)).transpose()?;
        }
        Ok(())
    };
    set_aside().map_err(|error| BackupError::File(path.clone(), error))?;
    put_in_place(&partial, &path)
}

fn copy(from: &Path, to: &Path, mut progress: impl FnMut(u64, u64)) -> Result<Connection, BackupError> {
    if !from.exists() {
        return Err(BackupError::Missing(from.into()));
    }
    let unreadable = |error| OpenError::Database(from.into(), error);
    let unwritable = |error| BackupError::File(to.into(), io::Error::other(error));
    let mut source = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(unreadable)?;
    // One snapshot throughout. Otherwise each write would make the copy start over.
    let snapshot = source.transaction().map_err(unreadable)?;
    if format::version_of(&snapshot, from)? == 0 {
        return Err(OpenError::Foreign(from.into()).into());
    }
    let created = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(to);
    created.map_err(|error| BackupError::File(to.into(), error))?;
    let mut copy = Connection::open(to).map_err(unwritable)?;
    let backup = Backup::new(&snapshot, &mut copy).map_err(unwritable)?;
    loop {
        let (step, pages) = (backup.step(PAGES_AT_ONCE).map_err(unwritable)?, backup.progress());
        progress((pages.pagecount - pages.remaining).unsigned_abs().into(), pages.pagecount.unsigned_abs().into());
        if step == StepResult::Done {
            break;
        }
    }
    drop(backup);
    // So that it is one file, which can be read from a read-only medium.
    copy.pragma_update(None, "journal_mode", "DELETE").map_err(unwritable)?;
    Ok(copy)
}

fn vet(copy: &Connection, source: &Path) -> Result<(), BackupError> {
    let check = || {
        let verdict: String = copy.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        // Clients may hold cursors from after the backup, or from an earlier restore of it. None is issued again.
        let (head, by_clock) =
            (reads::seq(reads::head(copy)?), Timestamp::now().as_millisecond() * CURSORS_A_MILLISECOND);
        let head = if by_clock > head { by_clock } else { head + CURSORS_LEFT_OUT };
        copy.execute("UPDATE head SET seq = ?", [head]).map(|_| verdict)
    };
    match check().unwrap_or_else(|error| error.to_string()) {
        verdict if verdict == "ok" => Ok(()),
        fault => Err(BackupError::Damaged(source.into(), fault.replace('\n', " "))),
    }
}

fn put_in_place(partial: &Path, path: &Path) -> Result<(), BackupError> {
    let rename = || {
        File::open(partial)?.sync_all()?;
        fs::rename(partial, path)?;
        std::path::absolute(path)?.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    rename().map_err(|error| BackupError::File(path.into(), error))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
