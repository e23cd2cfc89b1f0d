//! The files of a database, which hold everybody's messages and the gateway's keys.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::DATABASE;

/// "Wind", which marks the file as ours.
pub(super) const APPLICATION_ID: u32 = 0x5769_6e64;

/// What SQLite adds to a database's name for each of its files.
pub(super) const SUFFIXES: [&str; 4] = ["", "-wal", "-shm", "-journal"];
/// It follows the name of a replaced store, for that store's folder of attachments.
pub(super) const OLD_BLOBS: &str = "-files";
pub(super) const OWNER_ONLY: u32 = 0o600;
/// Where a database's header has its application id.
const APPLICATION_ID_AT: u64 = 68;

/// Creates the database's file if need be. The files that SQLite adds later get the same mode.
pub(super) fn make_private(database: &Path) -> io::Result<()> {
    // Closing an existing database would drop this process's locks on it.
    if !database.exists() {
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(OWNER_ONLY)
            .open(database)?;
    }
    for file in SUFFIXES.map(|suffix| with_suffix(database, suffix)) {
        if let Ok(metadata) = file.metadata()
            && metadata.permissions().mode() & 0o077 != 0
        {
            fs::set_permissions(file, Permissions::from_mode(OWNER_ONLY))?;
        }
    }
    Ok(())
}

pub(super) fn remove(database: &Path) -> io::Result<()> {
    for suffix in SUFFIXES {
        if let Err(error) = fs::remove_file(with_suffix(database, suffix))
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}

/// The stores in a data folder and its subfolders, other than the one that a gateway opens.
pub(super) fn old_copies(folder: &Path) -> Vec<PathBuf> {
    let in_folder = entries_of(folder);
    let in_subfolders = in_folder.iter().flat_map(|subfolder| entries_of(subfolder));
    let mut copies: Vec<PathBuf> = in_subfolders.chain(in_folder.clone()).collect();
    copies.retain(|file| *file != folder.join(DATABASE) && is_store(file));
    copies.sort();
    copies
}

pub(super) fn old_blob_folders(folder: &Path) -> Vec<PathBuf> {
    let mut folders = entries_of(folder);
    folders.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(DATABASE) && name.ends_with(OLD_BLOBS) && !entries_of(path).is_empty()
    });
    folders.sort();
    folders
}

pub(super) fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

fn is_store(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let Ok(file) = File::open(path) else {
        return false;
    };
    let mut id = [0; 4];
    let is_read = file.read_exact_at(&mut id, APPLICATION_ID_AT).is_ok();
    is_read && u32::from_be_bytes(id) == APPLICATION_ID
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
