//! One table of the settings, read strictly and with its lines known.
//!
//! The file is typed by `toml`, which neither coerces nor forgets where a value stood. `config`
//! lays variables over it, since those are all text and must be coerced.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::hash::Hash;
use std::rc::Rc;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use windrose_core::model::SettingError;

use super::include::{self, Origins};
use super::source::SourceFile;
use super::{Document, InvalidSetting, Override, overrides};

#[derive(Clone)]
pub(crate) struct Table<'a> {
    /// The file that it stands in.
    file: &'a SourceFile,
    origins: Rc<Origins<'a>>,
    path: Vec<String>,
    /// The table starts at this byte of the file. One that is not there has the offset of the
    /// nearest table above.
    offset: Option<usize>,
    value: Option<DeValue<'a>>,
    /// These variables set the table, or something in it.
    overrides: Vec<Override>,
    /// The table also takes these keys, which another reader is given.
    set_aside: &'a [&'a str],
}

impl<'a> Table<'a> {
    pub(crate) fn root(document: &'a Document) -> Result<Self, InvalidSetting> {
        let (table, origins) = include::join(&document.main, &document.included)?;
        let value = Some(DeValue::Table(table));
        Ok(Self {
            file: &document.main,
            origins: Rc::new(origins),
            path: Vec::new(),
            offset: None,
            value,
            overrides: overrides()?,
            set_aside: &[],
        })
    }

    pub(crate) fn child(&self, key: &str) -> Self {
        let entry = self
            .entries()
            .and_then(|entries| entries.get_key_value(key));
        let is_inside = |variable: &&Override| self.key_of(variable) == Some(&as_in_variable(key));
        let path: Vec<String> = self.path.iter().cloned().chain([key.to_owned()]).collect();
        Self {
            file: self.origins.get(&path).unwrap_or(&self.file),
            origins: Rc::clone(&self.origins),
            path,
            offset: entry.map(|(key, _)| key.span().start).or(self.offset),
            value: entry.map(|(_, value)| value.get_ref().clone()),
            overrides: self.overrides.iter().filter(is_inside).cloned().collect(),
            set_aside: &[],
        }
    }

    /// Returns the tables inside this one, in the file's order, each with its name parsed.
    pub(crate) fn named<N: FromStr<Err: Display> + Clone + Eq + Hash>(
        &self,
    ) -> Result<Vec<(N, Self)>, InvalidSetting> {
        if self.value.is_some() && self.entries().is_none() {
            return Err(self.invalid(format!(
                "expected named tables; write [{}.NAME]",
                self.path.join(".")
            )));
        }
        let mut tables: Vec<Self> = self.keys().iter().map(|key| self.child(key)).collect();
        let main = self.file;
        tables.sort_by_key(|table| (table.file.name != main.name, &table.file.name, table.offset));
        let mut named = Vec::new();
        let mut places = HashMap::new();
        for table in tables {
            let key = table.path.last().map_or("", String::as_str);
            let name: N = key.parse().map_err(|why| table.invalid(why))?;
            if let Some(first) = places.insert(name.clone(), table.place()) {
                return Err(table.invalid(format!(
                    "this is another spelling of the table at {first}; join the two"
                )));
            }
            named.push((name, table));
        }
        Ok(named)
    }

    /// Whether a file or a variable sets it.
    pub(crate) fn is_set(&self) -> bool {
        self.value.is_some() || !self.overrides.is_empty()
    }

    pub(crate) fn only(&self, keys: &[&str]) -> Self {
        self.keeping(|key| keys.contains(&key))
    }

    pub(crate) fn without(&self, keys: &'a [&'a str]) -> Self {
        Self {
            set_aside: keys,
            ..self.keeping(|key| !keys.contains(&key))
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, InvalidSetting> {
        let value = self
            .value
            .clone()
            .unwrap_or_else(|| DeValue::Table(DeTable::new()));
        let written = Spanned::new(0..0, value);
        if !written.get_ref().is_table() {
            return Err(self.invalid(format!("expected a table; write [{}]", self.dotted())));
        }
        let has_overrides = !self.overrides.is_empty();
        match serde_path_to_error::deserialize(written.clone().into_deserializer()) {
            Ok(settings) if !has_overrides => return Ok(settings),
            Ok(_) => {}
            // A variable may supply the key that the file lacks.
            Err(error) if has_overrides && error.inner().message().starts_with("missing field") => {
            }
            Err(error) => {
                let message = self.reworded(error.path(), error.inner().message());
                return Err(self.at(error.path()).in_file().invalid(message));
            }
        }
        let mut merged =
            config::Map::<String, config::Value>::deserialize(written.into_deserializer())
                .map_err(|error| self.invalid(error.message()))?;
        for variable in &self.overrides {
            let Some([key]) = variable.path.get(self.path.len()..) else {
                return Err(InvalidSetting(format!(
                    "{}: there is no such setting; unset it",
                    variable.variable()
                )));
            };
            merged.insert(key.clone(), value_of(&variable.value));
        }
        serde_path_to_error::deserialize(config::Value::from(merged)).map_err(|error| {
            let message = self.reworded(error.path(), &error.inner().to_string());
            self.at(error.path()).invalid(message)
        })
    }

    pub(crate) fn read_checked<T: DeserializeOwned>(
        &self,
        check: fn(&T) -> Result<(), SettingError>,
    ) -> Result<T, InvalidSetting> {
        let settings = self.read()?;
        self.check(check(&settings))?;
        Ok(settings)
    }

    /// Places an error about one of this table's keys.
    pub(crate) fn check<T>(&self, outcome: Result<T, SettingError>) -> Result<T, InvalidSetting> {
        outcome.map_err(|error| self.child(&error.key).invalid(error.message))
    }

    pub(crate) fn invalid(&self, message: impl Display) -> InvalidSetting {
        InvalidSetting(format!("{}: {}: {message}", self.place(), self.dotted()))
    }

    /// Returns the variable that sets the table, or else its file and line.
    pub(crate) fn place(&self) -> String {
        let sets_it =
            |variable: &&Override| variable.path.len() == self.path.len() || self.value.is_none();
        match self.overrides.iter().find(sets_it) {
            Some(variable) => variable.variable(),
            None => self.file.place(self.offset),
        }
    }

    /// Puts serde's message in the words of TOML.
    fn reworded(&self, path: &serde_path_to_error::Path, message: &str) -> String {
        if !message.starts_with("unknown field") {
            return message
                .replace("missing field", "missing key")
                .replace("a sequence", "a list");
        }
        let expected = message
            .rsplit_once(", expected ")
            .map_or("", |(_, expected)| expected);
        let set_aside = if path.iter().len() == 1 {
            self.set_aside
        } else {
            &[]
        };
        let quoted = expected.split('`').skip(1).step_by(2);
        let known: Vec<&str> = set_aside.iter().copied().chain(quoted).collect();
        format!("unknown key; the keys here are {}", known.join(", "))
    }

    fn in_file(self) -> Self {
        Self {
            overrides: Vec::new(),
            ..self
        }
    }

    fn at(&self, path: &serde_path_to_error::Path) -> Self {
        let mut table = self.clone();
        for segment in path.iter() {
            if let Segment::Map { key } = segment {
                table = table.child(key);
            }
        }
        table
    }

    pub(crate) fn dotted(&self) -> String {
        let keys: Vec<String> = self.path.iter().map(|key| as_in_toml(key)).collect();
        keys.join(".")
    }

    fn entries(&self) -> Option<&DeTable<'a>> {
        self.value.as_ref()?.as_table()
    }

    /// Returns the key in this table that a variable sets, or sets something in.
    fn key_of<'v>(&self, variable: &'v Override) -> Option<&'v String> {
        variable.path.get(self.path.len())
    }

    fn keys(&self) -> BTreeSet<String> {
        let written = self.entries().into_iter().flat_map(DeTable::keys);
        let mut keys: BTreeSet<String> = written.map(|key| key.get_ref().to_string()).collect();
        for variable in &self.overrides {
            if let Some(key) = self.key_of(variable)
                && !keys.iter().any(|known| as_in_variable(known) == *key)
            {
                keys.insert(key.clone());
            }
        }
        keys
    }

    fn keeping(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        if let Some(DeValue::Table(entries)) = &mut kept.value {
            *entries = std::mem::take(entries)
                .into_iter()
                .filter(|(key, _)| keep(key.get_ref()))
                .collect();
        }
        kept.overrides
            .retain(|variable| self.key_of(variable).is_none_or(|key| keep(key)));
        kept
    }
}

/// Quotes a key unless TOML allows it bare.
fn as_in_toml(key: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !key.is_empty() && key.bytes().all(is_bare) {
        key.to_owned()
    } else {
        format!("{key:?}")
    }
}

/// A shell allows no `-` or `.` in a variable's name.
fn as_in_variable(key: &str) -> String {
    key.to_lowercase().replace(['-', '.'], "_")
}

/// A variable is text, unless it is written as a TOML list.
fn value_of(written: &str) -> config::Value {
    if let Ok(value) = DeValue::parse(written)
        && value.get_ref().is_array()
        && let Ok(list) = config::Value::deserialize(value.into_deserializer())
    {
        return list;
    }
    written.into()
}
