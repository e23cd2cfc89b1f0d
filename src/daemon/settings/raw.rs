//! The settings as plain values, to tell what a reload changes and which files they name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use windrose_core::model::Name;

use crate::document::{InvalidSetting, Table};

/// One table, with the variables laid over it.
#[derive(Clone)]
pub(crate) struct RawTable {
    pub(crate) keys: BTreeMap<String, Value>,
    pub(crate) files: Vec<NamedFile>,
}

#[derive(Clone)]
pub(crate) struct NamedFile {
    /// The key is written in full, such as `adapter.bot.password_file`.
    pub(crate) key: String,
    /// The key stands in this variable, or at this file and line.
    pub(crate) place: String,
    pub(crate) path: PathBuf,
    pub(crate) kind: FileKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    Secret,
    Keytab,
    Authorities,
    Certificate,
    Key,
}

#[derive(Clone)]
pub(crate) struct RawSettings {
    pub(crate) store: RawTable,
    pub(crate) http: RawTable,
    pub(crate) directory: RawTable,
    pub(crate) principals: Vec<RawTable>,
    pub(crate) hooks: BTreeMap<String, RawTable>,
    /// Each adapter's table comes with those of its links.
    pub(crate) adapters: BTreeMap<Name, (RawTable, BTreeMap<Name, RawTable>)>,
}

impl RawTable {
    fn of(table: &Table<'_>) -> Result<Self, InvalidSetting> {
        let keys: BTreeMap<String, Value> = table.read()?;
        let file = |(key, value): (&String, &Value)| {
            let kind = FileKind::by_key(key)?;
            let setting = table.child(key);
            Some(NamedFile {
                key: setting.dotted(),
                place: setting.place(),
                path: value.as_str()?.into(),
                kind,
            })
        };
        Ok(Self {
            files: keys.iter().filter_map(file).collect(),
            keys,
        })
    }

    pub(crate) fn file(&self, kind: FileKind) -> Option<&NamedFile> {
        self.files.iter().find(|file| file.kind == kind)
    }

    pub(crate) fn certificate_and_key(&self) -> Option<(&NamedFile, &Path)> {
        let certificate = self.file(FileKind::Certificate)?;
        let key = self.file(FileKind::Key)?;
        Some((certificate, &key.path))
    }
}

impl FileKind {
    fn by_key(key: &str) -> Option<Self> {
        match key {
            "keytab" => Some(Self::Keytab),
            "tls_certificate" => Some(Self::Certificate),
            "tls_key" => Some(Self::Key),
            _ if key.ends_with("ca_file") => Some(Self::Authorities),
            _ => key.ends_with("_file").then_some(Self::Secret),
        }
    }
}

impl RawSettings {
    pub(super) fn of(root: &Table<'_>) -> Result<Self, InvalidSetting> {
        let parts = |kind: &str| -> Result<Vec<(String, RawTable)>, InvalidSetting> {
            let mut parts = Vec::new();
            for (name, table) in root.child(kind).named::<String>()? {
                parts.push((name, RawTable::of(&table)?));
            }
            Ok(parts)
        };
        let mut adapters = BTreeMap::new();
        for (name, part) in parts("adapter")? {
            if let Ok(name) = name.parse::<Name>() {
                adapters.insert(name, (part, BTreeMap::new()));
            }
        }
        for (name, link) in parts("link")? {
            if let Ok(name) = name.parse::<Name>()
                && let Some(Value::String(adapter)) = link.keys.get("adapter")
                && let Ok(adapter) = adapter.parse::<Name>()
                && let Some((_, links)) = adapters.get_mut(&adapter)
            {
                links.insert(name, link);
            }
        }
        let principals = parts("principal")?
            .into_iter()
            .map(|(_, part)| part)
            .collect();
        Ok(Self {
            store: RawTable::of(&root.child("store"))?,
            http: RawTable::of(&root.child("http"))?,
            directory: RawTable::of(&root.child("directory"))?,
            principals,
            hooks: parts("hook")?.into_iter().collect(),
            adapters,
        })
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &RawTable> {
        let adapters = self
            .adapters
            .values()
            .flat_map(|(own, links)| [own].into_iter().chain(links.values()));
        [&self.store, &self.http, &self.directory]
            .into_iter()
            .chain(&self.principals)
            .chain(self.hooks.values())
            .chain(adapters)
    }
}
