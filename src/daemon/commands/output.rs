//! Showing an answer: as JSON for programs, and as tables for people.

use std::io::{self, Write};

use serde_json::Value;
use tabwriter::TabWriter;
use windrose_core::text::{one_line, printable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    Json,
    Text,
}

/// A heading, and the JSON pointers of the values to show under it.
pub(super) type Column = (&'static str, &'static [&'static str]);

impl Output {
    /// Prints the answer as one line of JSON, or what `as_text` makes of it.
    pub(super) fn show(
        self,
        answer: &Value,
        as_text: impl FnOnce(&Value) -> String,
    ) -> anyhow::Result<()> {
        let text = match self {
            Self::Json if answer.is_null() => "{}".into(),
            Self::Json => escape_controls(&answer.to_string()),
            Self::Text => printable(&as_text(answer)).into_owned(),
        };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    /// Shows the list that the answer holds under `name`.
    pub(super) fn list(self, answer: &Value, name: &str, columns: &[Column]) -> anyhow::Result<()> {
        self.show(answer, |answer| {
            table(&answer[name], columns)
                .unwrap_or_else(|| format!("No {}.", name.replace('_', " ")))
        })
    }
}

/// Returns the elements of an array. Any other value has none.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns `None` if there are no rows. A column that is empty in every row is left out.
pub(super) fn table(rows: &Value, columns: &[Column]) -> Option<String> {
    let rows = items(rows);
    if rows.is_empty() {
        return None;
    }
    let used: Vec<&Column> = columns
        .iter()
        .filter(|column| rows.iter().any(|row| !cell(row, column).is_empty()))
        .collect();
    let headings = used
        .iter()
        .map(|(heading, _)| heading.to_uppercase())
        .collect();
    let cells = rows
        .iter()
        .map(|row| used.iter().map(|column| cell(row, column)).collect());
    Some(aligned([headings].into_iter().chain(cells)))
}

/// Shows one thing, with a line for each column that it has.
pub(super) fn record(thing: &Value, columns: &[Column]) -> String {
    let lines = columns
        .iter()
        .map(|column| vec![format!("{}:", column.0), cell(thing, column)]);
    aligned(lines.filter(|line| !line[1].is_empty()))
}

pub(super) fn plain_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => one_line(to_the_second(text).as_deref().unwrap_or(text)),
        Value::Array(items) if items.is_empty() => "(nobody)".into(),
        Value::Array(items) => {
            let texts: Vec<String> = items.iter().map(plain_text).collect();
            texts.join(",")
        }
        Value::Object(fields) => {
            let pairs: Vec<String> = fields
                .iter()
                .map(|(name, value)| format!("{}={}", one_line(name), plain_text(value)))
                .collect();
            pairs.join(" ")
        }
    }
}

fn cell(row: &Value, (_, pointers): &Column) -> String {
    let values = pointers.iter().filter_map(|pointer| row.pointer(pointer));
    let mut texts: Vec<String> = values.map(plain_text).collect();
    texts.retain(|text| !text.is_empty());
    texts.join(" ")
}

fn to_the_second(text: &str) -> Option<String> {
    let time = humantime::parse_rfc3339(text).ok()?;
    Some(humantime::format_rfc3339_seconds(time).to_string())
}

fn aligned(lines: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = TabWriter::new(Vec::new());
    for cells in lines {
        // Writing to memory cannot fail.
        let _ = writeln!(table, "{}", cells.join("\t"));
    }
    let table = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table)
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

/// JSON lets DEL and the C1 controls through, and some terminals obey them.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character.is_control() {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
