//! Asking for a reload and hearing how it went, which a signal cannot tell.
//!
//! The socket is in the runtime directory that systemd gives the service. A connection is the
//! request.

use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};

const INSTALLED_FOLDER: &str = "/run/windrose";
const NAME: &str = "reload.sock";

/// What the operator should still know of a reload, or why it failed.
pub(crate) type Outcome = Result<Option<String>, String>;

fn runtime_folder() -> Option<PathBuf> {
    let folders = std::env::var_os("RUNTIME_DIRECTORY")?;
    std::env::split_paths(&folders).next()
}

/// Binds the socket, or returns `None` if there is no runtime directory.
pub(crate) fn listen() -> anyhow::Result<Option<UnixListener>> {
    let Some(path) = runtime_folder().map(|folder| folder.join(NAME)) else {
        return Ok(None);
    };
    let bind = || -> io::Result<UnixListener> {
        // The last run may have left one. If it cannot be removed, binding says why.
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(listener)
    };
    bind().map(Some).with_context(|| {
        format!(
            "cannot listen on {}; check RUNTIME_DIRECTORY",
            path.display()
        )
    })
}

pub(crate) async fn answer(mut caller: UnixStream, outcome: &Outcome) {
    let answer = serde_json::json!(outcome).to_string();
    if let Err(error) = caller.write_all(answer.as_bytes()).await {
        tracing::debug!(%error, "whoever asked for the reload has gone");
    }
}

/// Asks the running gateway to reload, for `windrose reload`.
pub(crate) fn request() -> anyhow::Result<()> {
    let path = runtime_folder()
        .unwrap_or_else(|| INSTALLED_FOLDER.into())
        .join(NAME);
    let mut gateway = std::os::unix::net::UnixStream::connect(&path).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => "ask as root",
            _ => "send SIGHUP to one that systemd does not run",
        };
        anyhow!(
            "cannot reach a gateway at {}: {error}; {advice}",
            path.display()
        )
    })?;
    let mut answer = String::new();
    gateway.read_to_string(&mut answer)?;
    let outcome: Outcome =
        serde_json::from_str(&answer).context("the gateway stopped before it had reloaded")?;
    let remark = outcome.map_err(|cause| {
        anyhow!("the reload failed, and the earlier settings stay in effect: {cause}")
    })?;
    match remark {
        Some(remark) => println!("Reloaded. {remark}"),
        None => println!("Reloaded."),
    }
    Ok(())
}
