//! Holding a table's records to the form in which they were stored.

use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::log::store::decode;
use crate::log::stored::{Format, Table};

/// Checks the files `golden/NAME.vN.jsonl` of the crate under test. Each line of the table's own
/// version must be written back the same, and each line of an earlier version must still be read.
pub fn assert_golden<K: ?Sized, V: Serialize + DeserializeOwned>(name: &str, table: &Table<K, V>) {
    let read =
        |version: Format| fs::read_to_string(format!("golden/{name}.v{}.jsonl", version as u8));
    let current = read(table.version()).unwrap_or_default();
    assert!(!current.is_empty(), "{name} needs a golden file");
    for line in current.lines() {
        let written = serde_json::to_value(decode_line::<V>(line)).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(line).unwrap());
    }
    if table.version() > Format::V1 {
        for line in read(Format::V1).unwrap_or_default().lines() {
            decode_line::<V>(line);
        }
    }
}

fn decode_line<V: DeserializeOwned>(line: &str) -> V {
    let decoded = decode(line.as_bytes());
    decoded.map_err(|error| format!("{line}: {error}")).unwrap()
}
