//! Where settings come from, and how to point at one that is wrong.

mod table;

use std::path::Path;

use config::{Environment, Source};

pub(crate) use self::table::Table;

/// A setting that cannot be used: where it stands, its key, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidSetting(pub(crate) String);

/// A variable such as `WINDROSE_HTTP__LISTEN`.
#[derive(Debug, Clone)]
struct Override {
    /// These are the keys that the variable names, in lower case.
    path: Vec<String>,
    value: String,
}

impl Override {
    fn variable(&self) -> String {
        format!("WINDROSE_{}", self.path.join("__").to_uppercase())
    }
}

#[derive(Clone)]
pub(crate) struct Document {
    name: String,
    text: String,
}

impl Document {
    pub(crate) fn new(name: String, text: String) -> Self {
        Self { name, text }
    }

    pub(crate) fn read(file: &Path) -> Result<Self, InvalidSetting> {
        let name = file.display().to_string();
        match std::fs::read_to_string(file) {
            Ok(text) => Ok(Self::new(name, text)),
            Err(error) => Err(InvalidSetting(format!(
                "{name}: {error}; give --config a TOML file saved as UTF-8"
            ))),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Returns `FILE:LINE` for a byte of the text.
    fn place(&self, offset: Option<usize>) -> String {
        let Some(offset) = offset else {
            return self.name.clone();
        };
        let before = self.text.bytes().take(offset);
        let line = 1 + before.filter(|byte| *byte == b'\n').count();
        format!("{}:{line}", self.name)
    }
}

fn overrides() -> Result<Vec<Override>, InvalidSetting> {
    let environment = Environment::with_prefix("WINDROSE")
        .prefix_separator("_")
        .separator("__")
        .ignore_empty(true);
    let variables = environment
        .collect()
        .map_err(|error| InvalidSetting(error.to_string()))?;
    let mut overrides = Vec::new();
    for (key, value) in variables {
        // Other variables with our prefix, such as WINDROSE_CONFIG, belong to the command line.
        if key.contains('.') || key == "data_dir" {
            overrides.push(Override {
                path: key.split('.').map(str::to_owned).collect(),
                value: value.to_string(),
            });
        }
    }
    Ok(overrides)
}
