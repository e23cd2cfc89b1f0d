//! Shortening what `status` and `doctor` print: what needs attention is shown, and the rest is counted.

use std::collections::{BTreeMap, HashMap};

use clap::Args;
use serde_json::Value;

use super::output::{Column, items, plain_text, table};

/// One outage gives hundreds of links the same cause, of which a few examples are enough.
const MOST_WITH_ONE_CAUSE: usize = 3;
const MOST_OF_ONE_KIND: usize = 12;
const HINT: &str = "--all lists everything";

#[derive(Args, Clone, Copy)]
pub(crate) struct Detail {
    /// List everything, and not only what needs attention. --json always does
    #[arg(long)]
    all: bool,
}

/// Why a row needs attention.
struct Trouble {
    /// Rows of one kind are counted together. The words follow a number.
    kind: String,
    cause: String,
}

/// The rows that are worth a line, and how many others there are.
#[derive(Default)]
struct Selection {
    shown: Vec<Value>,
    left_out: BTreeMap<String, usize>,
    fine: usize,
}

impl Selection {
    fn of(rows: &[Value], trouble_of: impl Fn(&Value) -> Option<Trouble>) -> Self {
        let mut selection = Self::default();
        let mut by_kind: HashMap<String, usize> = HashMap::new();
        let mut by_cause: HashMap<(String, String), usize> = HashMap::new();
        for row in rows {
            let Some(Trouble { kind, cause }) = trouble_of(row) else {
                selection.fine += 1;
                continue;
            };
            let of_kind = by_kind.entry(kind.clone()).or_default();
            let with_cause = by_cause.entry((kind.clone(), cause)).or_default();
            if *of_kind < MOST_OF_ONE_KIND && *with_cause < MOST_WITH_ONE_CAUSE {
                *of_kind += 1;
                *with_cause += 1;
                selection.shown.push(row.clone());
            } else {
                *selection.left_out.entry(kind).or_default() += 1;
            }
        }
        selection
    }

    /// `fine` says what the rows are that need no attention.
    fn into_text(self, columns: &[Column], fine: &str) -> String {
        let mut text = table(&self.shown.into(), columns).unwrap_or_default();
        for (kind, count) in &self.left_out {
            text += &format!("... and {count} more {kind} ({HINT})\n");
        }
        if self.fine > 0 {
            text += &format!("{fine}: {} ({HINT})\n", self.fine);
        }
        text
    }
}

impl Detail {
    pub(super) fn findings(self, findings: &Value, columns: &[Column]) -> String {
        if self.all {
            return table(findings, columns).unwrap_or_default();
        }
        Selection::of(items(findings), trouble_of_finding).into_text(columns, "Checks passed")
    }

    pub(super) fn links(self, links: &Value, columns: &[Column]) -> Option<String> {
        if self.all || items(links).is_empty() {
            return table(links, columns);
        }
        Some(
            Selection::of(items(links), trouble_of_link)
                .into_text(columns, "Links that are up, with nothing to report"),
        )
    }

    /// Gives a line for each link's warning. Links that have the same one share a line.
    pub(super) fn warnings(self, warnings: Vec<(String, String)>) -> Vec<String> {
        let line = |(link, warning): (String, String)| format!("Link {link}: {warning}.");
        if self.all {
            return warnings.into_iter().map(line).collect();
        }
        let mut links_with: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (link, warning) in warnings {
            links_with.entry(warning).or_default().push(link);
        }
        let shared = |(warning, links): (String, Vec<String>)| match &links[..] {
            [first, others @ ..] if !others.is_empty() => {
                (format!("{first}, and {} more", others.len()), warning)
            }
            _ => (links.concat(), warning),
        };
        links_with.into_iter().map(shared).map(line).collect()
    }
}

fn trouble_of_finding(finding: &Value) -> Option<Trouble> {
    let grade = plain_text(&finding["grade"]);
    if grade == "ok" {
        return None;
    }
    let subject = plain_text(&finding["subject"]);
    // Such a subject is `link NAME …`, perhaps after the name of whoever has examined it.
    let about = match subject.split_once("link ") {
        Some((examiner, _)) => format!("{examiner}links"),
        None => subject,
    };
    Some(Trouble {
        kind: format!("{grade}s about {about}"),
        cause: plain_text(&finding["detail"]),
    })
}

fn trouble_of_link(link: &Value) -> Option<Trouble> {
    let state = plain_text(&link["state"]);
    let cause =
        plain_text(&link["last_error"]["reason"]) + &plain_text(&link["last_refusal"]["reason"]);
    let condition = if state != "up" {
        format!("are {state}")
    } else if link["backlog"] != 0 {
        "have a backlog".into()
    } else if !cause.is_empty() {
        "have had an error or a refusal".into()
    } else {
        return None;
    };
    Some(Trouble {
        kind: format!("links of {} {condition}", plain_text(&link["adapter"])),
        cause,
    })
}
