//! Reading zephyrd's and zctl's files.

pub(crate) mod acl;
mod realm;
mod subscriptions;

use std::path::{Path, PathBuf};
use std::{fmt, io};

use windrose_core::model::ChannelError;

pub use self::realm::{Role, import_realm};
pub use self::subscriptions::import_subscriptions;

/// Each text includes that of its cause, so a caller need not print the chain.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}: {source}", file.display())]
    Read { file: PathBuf, source: io::Error },
    #[error("cannot list {}: {source}", folder.display())]
    List { folder: PathBuf, source: io::Error },
    #[error("{} holds NUL bytes, as UTF-16 does; save it as UTF-8", file.display())]
    Nul { file: PathBuf },
    #[error("{0}; name zephyrd's ACL folder")]
    Registry(#[source] Box<Self>),
    #[error("{}:{line}: {source}", file.display())]
    Class {
        file: PathBuf,
        line: usize,
        source: ChannelError,
    },
}

/// An import yields a result even if some lines had to be left out.
#[derive(Debug, Default)]
pub struct Imported<T> {
    pub result: T,
    /// The remarks say what could not be carried over as it is, each after its file and line.
    pub remarks: Vec<String>,
}

/// A line is never blank, and has no blanks at its ends.
pub(crate) struct Line {
    file: PathBuf,
    number: usize,
    bytes: Vec<u8>,
}

impl Line {
    fn remark(&self, text: impl fmt::Display) -> String {
        format!("{}:{}: {text}", self.file.display(), self.number)
    }

    /// Returns class, instance and recipient. As in zctl, the first two commas divide them.
    fn triple(&self) -> Option<[&[u8]; 3]> {
        let fields: Vec<&[u8]> = self.bytes.splitn(3, |byte| *byte == b',').collect();
        <[&[u8]; 3]>::try_from(fields)
            .ok()
            .filter(|[class, ..]| !class.is_empty())
    }
}

fn read_lines(file: &Path) -> Result<Vec<Line>, ImportError> {
    let bytes = std::fs::read(file).map_err(|source| ImportError::Read {
        file: file.into(),
        source,
    })?;
    lines_in(&bytes, file)
}

/// Names are bytes, as they are on the wire.
pub(crate) fn lines_in(bytes: &[u8], file: &Path) -> Result<Vec<Line>, ImportError> {
    if bytes.contains(&0) {
        return Err(ImportError::Nul { file: file.into() });
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines = text
        .split(|byte| *byte == b'\n')
        .flat_map(|line| line.trim_ascii_end().split(|byte| *byte == b'\r'));
    let line = |(bytes, number): (&[u8], usize)| Line {
        file: file.into(),
        number,
        bytes: bytes.trim_ascii().into(),
    };
    Ok(lines
        .zip(1..)
        .map(line)
        .filter(|line| !line.bytes.is_empty())
        .collect())
}
