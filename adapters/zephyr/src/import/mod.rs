//! Reading zephyrd's and zctl's files.

pub(crate) mod acl;
mod realm;
mod subscriptions;

use std::fmt;
use std::path::{Path, PathBuf};

pub use self::realm::{Role, import_realm};
pub use self::subscriptions::import_subscriptions;

/// What some files came to.
#[derive(Debug, Default)]
pub struct Imported<T> {
    pub result: T,
    /// What could not be carried over as it is, each after its file and line.
    pub remarks: Vec<String>,
}

/// A line that is not blank, without blanks at its ends.
pub(crate) struct Line {
    file: PathBuf,
    number: usize,
    bytes: Vec<u8>,
}

impl Line {
    fn remark(&self, text: impl fmt::Display) -> String {
        format!("{}:{}: {text}", self.file.display(), self.number)
    }

    /// Class, instance and recipient. As in zctl, the first two commas divide them.
    fn triple(&self) -> Option<[&[u8]; 3]> {
        let fields: Vec<&[u8]> = self.bytes.splitn(3, |byte| *byte == b',').collect();
        <[&[u8]; 3]>::try_from(fields).ok().filter(|[class, ..]| !class.is_empty())
    }
}

fn read_lines(file: &Path) -> Result<Vec<Line>, String> {
    let bytes = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    lines_in(&bytes, file)
}

/// Names are bytes, as they are on the wire.
pub(crate) fn lines_in(bytes: &[u8], file: &Path) -> Result<Vec<Line>, String> {
    if bytes.contains(&0) {
        return Err(format!("{} holds NUL bytes, as UTF-16 does; save it as UTF-8", file.display()));
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines = text.split(|byte| *byte == b'\n').flat_map(|line| line.trim_ascii_end().split(|byte| *byte == b'\r'));
    let line = |(bytes, number): (&[u8], usize)| Line { file: file.into(), number, bytes: bytes.trim_ascii().into() };
    Ok(lines.zip(1..).map(line).filter(|line| !line.bytes.is_empty()).collect())
}
