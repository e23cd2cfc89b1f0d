//! Where settings come from, and how to point at one that is wrong.

mod include;
mod source;
mod table;

use std::path::Path;

use config::{Environment, Source};

pub(crate) use self::source::InvalidSetting;
use self::source::SourceFile;
pub(crate) use self::table::Table;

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

/// The settings file, and those that it includes.
#[derive(Clone)]
pub(crate) struct Document {
    main: SourceFile,
    included: Vec<SourceFile>,
}

impl Document {
    pub(crate) fn new(name: String, text: String) -> Self {
        Self {
            main: SourceFile::new(name, text),
            included: Vec::new(),
        }
    }

    pub(crate) fn read(file: &Path) -> Result<Self, InvalidSetting> {
        let main = SourceFile::read(file, "give --config a TOML file saved as UTF-8")?;
        Ok(Self {
            included: include::files_included_by(&main, file)?,
            main,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.main.name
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
