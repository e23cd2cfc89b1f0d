//! One file of settings, and the places in it.

use std::path::Path;

use toml::de::DeTable;

/// A setting that cannot be used: where it stands, its key, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidSetting(pub(crate) String);

#[derive(Clone)]
pub(super) struct SourceFile {
    pub(super) name: String,
    text: String,
    /// The offset of each line break, so that finding a line takes no pass over the text.
    line_ends: Vec<usize>,
}

impl SourceFile {
    pub(super) fn new(name: String, text: String) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self {
            name,
            text,
            line_ends,
        }
    }

    pub(super) fn read(file: &Path, advice: &str) -> Result<Self, InvalidSetting> {
        let name = file.display().to_string();
        match std::fs::read_to_string(file) {
            Ok(text) => Ok(Self::new(name, text)),
            Err(error) => Err(InvalidSetting(format!("{name}: {error}; {advice}"))),
        }
    }

    /// The error's own display quotes the line, which may hold a secret.
    pub(super) fn parse(&self) -> Result<DeTable<'_>, InvalidSetting> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let place = self.place(error.span().map(|span| span.start));
            let cause = match error.message() {
                "duplicate key" => {
                    "duplicate key; this table or key stands further up too, so merge the two"
                }
                other => other,
            };
            InvalidSetting(format!("{place}: this is not valid TOML: {cause}"))
        })?;
        Ok(table.into_inner())
    }

    /// Returns `FILE:LINE` for a byte of the text.
    pub(super) fn place(&self, offset: Option<usize>) -> String {
        match offset {
            Some(offset) => format!(
                "{}:{}",
                self.name,
                1 + self.line_ends.partition_point(|end| *end < offset)
            ),
            None => self.name.clone(),
        }
    }
}
