//! The gateway that runs when there are no settings.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use windrose_console::INVITATIONS;
use windrose_core::gateway::Gateway;

use crate::settings::admin_token_file;

/// A token that is the same on every machine would let any local user in.
pub(crate) fn ensure_token(data_dir: &Path) -> anyhow::Result<()> {
    let path = admin_token_file(data_dir);
    let write = || -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir)?;
        let mut file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)?;
        if file.metadata()?.len() == 0 {
            writeln!(file, "{}", hex::encode(rand::random::<[u8; 24]>()))?;
        }
        Ok(())
    };
    write().map_err(|error| {
        anyhow!(
            "cannot write {}: {error}; set WINDROSE_DATA_DIR to a folder of yours",
            path.display()
        )
    })
}

/// Returns the path that signs in as the administrator.
pub(crate) async fn invite(gateway: &Gateway) -> anyhow::Result<String> {
    let admin = "admin".parse().map_err(anyhow::Error::msg)?;
    let secret = gateway
        .control()
        .invite(admin, Duration::from_secs(86_400))
        .await?;
    Ok(format!("{INVITATIONS}{secret}"))
}

pub(crate) fn print_welcome(
    data_dir: &Path,
    api: SocketAddr,
    metrics: SocketAddr,
    invitation: &str,
) {
    let token_file = admin_token_file(data_dir);
    let token_file = std::path::absolute(&token_file).unwrap_or(token_file);
    let quote = |path: PathBuf| path.to_string_lossy().replace('\'', r"'\''");
    let quoted = quote(token_file);
    let program = quote(std::env::current_exe().unwrap_or("windrose".into()));
    let welcome = format!(
        r#"
Windrose is running with its built-in settings. This link signs you in to its console, once:

http://{api}{invitation}

In another terminal, try:

  export WINDROSE_TOKEN=$(cat '{quoted}')
  curl -H "Authorization: Bearer $WINDROSE_TOKEN" -d 'Out of toner' http://{api}/api/v1/events/help/printers
  curl -H "Authorization: Bearer $WINDROSE_TOKEN" http://{api}/api/v1/events/help
  curl http://{metrics}/metrics
  '{program}' status --url http://{api}

To bridge Zephyr and XMPP, run `windrose init bridge` and pass the file with --config. Ctrl-C stops this one.
"#
    );
    // Nobody may be reading, which is no reason to stop.
    let _ = writeln!(io::stdout(), "{welcome}");
}
