//! The settings: one TOML file, overridden by the environment.

mod built_in;
mod files;
mod hooks;
mod raw;
mod schema;
mod sections;
mod store;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use windrose_ldap::Ldap;

use windrose_core::format::pages::Pages;
use windrose_core::model::{Channel, Leg, Name, PrincipalName};
use windrose_core::policy::{Directory, FileSettings, Rules, Site};
use windrose_http::Settings as Http;

pub(crate) use self::built_in::admin_token_file;
pub(crate) use self::files::Files;
use self::hooks::{Hooks, read_hooks};
pub(crate) use self::raw::{FileKind, RawSettings};
pub(crate) use self::schema::schema;
use self::sections::{Identity, Metrics, TopLevel};
pub(crate) use self::store::StoreSettings;
use self::store::StoreTable;
use crate::adapters::{self, Configured};
use crate::document::{Document, InvalidSetting, Table};
use crate::logging::LogSettings;

const TABLES: [&str; 12] = [
    "store",
    "http",
    "metrics",
    "log",
    "identity",
    "directory",
    "principal",
    "channel",
    "default_subscription",
    "adapter",
    "link",
    "hook",
];

pub(crate) type Adapters = BTreeMap<Name, Box<dyn Configured>>;

/// Settings that have passed every check that needs no other file and no peer.
pub(crate) struct Settings {
    pub(crate) data_dir: PathBuf,
    pub(crate) store: StoreSettings,
    pub(crate) http: Http,
    pub(crate) metrics: Metrics,
    pub(crate) log: LogSettings,
    pub(crate) ldap: Option<Arc<Ldap>>,
    pub(crate) site: Site,
    pub(crate) adapters: Adapters,
    pub(crate) hooks: Hooks,
    pub(crate) raw: RawSettings,
}

impl Settings {
    pub(crate) fn of(document: &Document) -> Result<Self, InvalidSetting> {
        let root = Table::root(document)?;
        let TopLevel { data_dir, .. } = root.without(&TABLES).read()?;
        let store_table = root.child("store");
        let unchecked: StoreTable = store_table.read()?;
        let store = store_table.check(unchecked.checked())?;
        let member = store
            .member
            .as_ref()
            .map_or_else(host_name, Name::to_string);

        let identity: Identity = root.child("identity").read()?;
        let mut directory = Directory::new(identity.schemes());
        let ldap = read_ldap(&root.child("directory"))?;
        if let Some(ldap) = &ldap {
            directory.set_source(ldap.as_directory());
        }
        for (name, table) in root.child("principal").named::<PrincipalName>()? {
            table.check(directory.add(name, table.read()?))?;
        }
        let mut adapters = read_adapters(&root.child("adapter"))?;
        let mut links = Vec::new();
        let mut legs = Vec::new();
        for (name, table) in root.child("link").named::<Name>()? {
            legs.extend(read_link(&name, &table, &mut adapters)?);
            links.push(name);
        }
        let hooks = read_hooks(&root.child("hook"), &mut adapters)?;
        let mut rules = Rules::default();
        for (channel, table) in root.child("channel").named::<Channel>()? {
            let place_of = |key: &str| table.child(key).place();
            let added = rules.add(channel, table.read()?, &directory, &links, place_of);
            table.check(added)?;
        }
        let default_tables = root.child("default_subscription").named::<Name>()?;
        let defaults = default_tables
            .into_iter()
            .map(|(name, table)| Ok((name, table.read()?)))
            .collect::<Result<_, _>>()?;
        let described = adapters
            .iter()
            .map(|(name, adapter)| adapter.describe(name.clone()))
            .collect();
        let http: Http = root.child("http").read_checked(Http::check)?;
        let files = FileSettings {
            max_file_size: store.max_file_size,
            public_url: http.public_url().map(str::to_owned),
            original_reader: Some(windrose_email::ORIGINAL_READER),
        };
        let pages = Pages {
            base: http.public_url().unwrap_or_default().to_owned(),
            has_console: http.console,
        };
        Ok(Self {
            data_dir,
            http,
            metrics: root.child("metrics").read()?,
            log: root.child("log").read()?,
            ldap,
            site: Site {
                directory,
                rules,
                defaults,
                adapters: described,
                legs,
                max_size: store.max_size,
                files,
                pages,
                member,
            },
            store,
            adapters,
            hooks,
            raw: RawSettings::of(&root)?,
        })
    }
}

/// Reads the file or, with none, gives the built-in settings.
pub(crate) fn load(file: Option<&Path>) -> Result<Document, InvalidSetting> {
    match file {
        Some(file) => Document::read(file),
        None => Ok(built_in::document()),
    }
}

fn host_name() -> String {
    nix::sys::utsname::uname()
        .map(|names| names.nodename().display().to_string())
        .unwrap_or_default()
}

fn read_ldap(table: &Table<'_>) -> Result<Option<Arc<Ldap>>, InvalidSetting> {
    if !table.is_set() {
        return Ok(None);
    }
    table
        .check(Ldap::new(table.read()?, windrose_email::SCHEME))
        .map(Some)
}

fn read_adapters(tables: &Table<'_>) -> Result<Adapters, InvalidSetting> {
    let mut adapters = Adapters::new();
    let mut sole = BTreeMap::new();
    for (name, table) in tables.named::<Name>()? {
        let adapter = adapters::configure(&table)?;
        if let Some(kind) = adapter.sole_kind()
            && let Some(other) = sole.insert(kind, name.clone())
        {
            return Err(table.child("type").invalid(format!(
                "adapter.{other} is of this type, and a gateway can have only one; remove one"
            )));
        }
        adapters.insert(name, adapter);
    }
    Ok(adapters)
}

fn read_link(
    name: &Name,
    table: &Table<'_>,
    adapters: &mut Adapters,
) -> Result<Vec<Arc<Leg>>, InvalidSetting> {
    let adapter = adapters::adapter_of(table)?;
    let Some(configured) = adapters.get_mut(&adapter) else {
        let why = format!("there is no [adapter.{adapter}]; add it, or name another");
        return Err(table.child("adapter").invalid(why));
    };
    configured.add_link(name, table)
}
