//! `windrose init`.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use windrose_core::model::{Name, ParseError};
use windrose_zephyr::Role;

use super::import::import_zephyr;

const DEFAULT_ACL: &str = "/etc/zephyr/acl";

#[derive(Args)]
pub(crate) struct Init {
    #[arg(value_enum, default_value_t = Setup::Bridge, ignore_case = true)]
    setup: Setup,
    /// Where to write it, or - for standard output. By default the file that --config names, or
    /// windrose.toml
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Your site's domain, in place of example.org
    #[arg(long)]
    domain: Option<Name>,
    /// Your Zephyr realm. By default, the domain in capitals
    #[arg(long, value_parser = realm)]
    realm: Option<String>,
    /// For a bridge: a copy of zephyrd's ACL folder, whose rules then hold in every protocol. By
    /// default /etc/zephyr/acl, if this machine has it
    #[arg(long, value_name = "FOLDER")]
    acl: Option<PathBuf>,
    /// Replace a file that is there
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Setup {
    /// Join a Zephyr realm, and serve any of its classes as an XMPP room
    Bridge,
    /// Join a Zephyr realm, and link some classes to rooms on an XMPP server, with only an account there
    LinkedRooms,
    /// Stand in for zephyrd
    ZephyrServer,
    /// Serve every channel as an XMPP room and pubsub node
    XmppService,
    /// Serve every channel as a mailing list, behind Postfix
    Mail,
    /// The HTTP API, Zaqar's queues, webhooks and WebSub
    Http,
    /// Take alerts and notices from Alertmanager, GitHub and other tools
    Alerts,
}

impl Init {
    pub(crate) fn run(self, config: Option<&Path>) -> anyhow::Result<()> {
        let example = match self.setup {
            Setup::Bridge => include_str!("../../../config/bridge.toml"),
            Setup::LinkedRooms => include_str!("../../../config/linked-rooms.toml"),
            Setup::ZephyrServer => include_str!("../../../config/zephyr-server.toml"),
            Setup::XmppService => include_str!("../../../config/xmpp-service.toml"),
            Setup::Mail => include_str!("../../../config/mail.toml"),
            Setup::Http => include_str!("../../../config/http.toml"),
            Setup::Alerts => include_str!("../../../config/alerts.toml"),
        };
        let domain = self.domain.as_ref().map_or("example.org", Name::as_str);
        let realm = self.realm.clone().unwrap_or(domain.to_uppercase());
        let mut text = example
            .replace("EXAMPLE.ORG", &realm)
            .replace("example.org", domain);
        let file = self
            .output
            .as_deref()
            .or(config)
            .unwrap_or("windrose.toml".as_ref());
        text.push_str(&self.realm_rules()?);
        if file == "-" {
            return Ok(io::stdout().write_all(text.as_bytes())?);
        }
        let opened = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .create_new(!self.force)
            .mode(0o644)
            .open(file);
        let shown = file.display();
        let written = opened.and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| {
            let or_force = if file.exists() && !self.force {
                ", or add --force to replace it"
            } else {
                ""
            };
            format!("cannot write {shown}; name another file with --output{or_force}")
        })?;
        println!("Wrote {shown}. Edit it, then run: windrose doctor --config {shown}");
        Ok(())
    }

    /// A bridge must be let into the realm's restricted classes, and then has to restrict their
    /// channels itself.
    fn realm_rules(&self) -> anyhow::Result<String> {
        if !matches!(self.setup, Setup::Bridge | Setup::LinkedRooms) {
            ensure!(
                self.acl.is_none(),
                "--acl is for `init bridge` and `init linked-rooms`; for a server, append what `import-zephyr` prints"
            );
            return Ok(String::new());
        }
        let usual = Path::new(DEFAULT_ACL);
        let folder = if let Some(folder) = &self.acl {
            folder
        } else if usual.join("class-registry.acl").exists() {
            usual
        } else {
            eprintln!(
                "Before the gateway can read a restricted class, import the realm's ACLs, as the end of the file says."
            );
            return Ok(String::new());
        };
        eprintln!("Importing the realm's ACLs from {}.", folder.display());
        import_zephyr(folder, None, Role::Client)
    }
}

fn realm(written: &str) -> Result<String, ParseError> {
    written.parse::<Name>()?;
    Ok(written.into())
}
