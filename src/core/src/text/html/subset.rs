//! Reducing strangers' HTML to what `html2text` renders whole, and in time.
//!
//! It takes quadratic time over deep nesting and over open formatting tags, and it passes over
//! captions, table footers and whatever else it does not expect in a list or a table. It also
//! takes about 5 kB for each element, so a long document is rendered in parts.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::lists::labels_in;
use super::tokens::{Tag, Token, tokens_in};

pub(super) const TOO_LONG: &str = "[The rest is too long to show.]";
const MAX_BYTES: usize = 1 << 20;
/// Deeper blocks only start a new line.
const MAX_DEPTH: usize = 24;
/// Each row is padded to its table's width. Later rows count as layout.
const MAX_ROWS: usize = 10_000;
const MAX_COLUMNS: usize = 256;
/// A part ends at the first line break after so many tags, unless a list or a table is open.
const USUAL_PART_TAGS: usize = 1000;
/// A part ends here in any case. The rest of a list or a table then counts as layout.
const MAX_PART_TAGS: usize = 20_000;
const MAX_URL_BYTES: usize = 2048;
const HIDDEN: [&str; 4] = ["script", "style", "title", "iframe"];

/// Gives a link's target as a reader needs it.
pub(super) type Resolve<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A stretch of the document that can be rendered by itself. It starts a new line.
pub(super) struct Part {
    pub(super) html: String,
    pub(super) is_before_paragraph: bool,
}

pub(super) fn reduce(html: &str, resolve: Resolve<'_>) -> Vec<Part> {
    let mut subset = Subset {
        layout_tables: layout_tables_in(html),
        item_labels: labels_in(html),
        ..Subset::default()
    };
    let tokens =
        tokens_in(html).filter(|token| !matches!(token, Token::Text(text) if text.is_empty()));
    let mut is_hidden = false;
    let mut bytes = 0;
    for token in tokens {
        let has_ended_part = subset.end_part_before(&token);
        let start = subset.html.len();
        match token {
            Token::Start(tag) if HIDDEN.contains(&tag.name.as_str()) => is_hidden = true,
            Token::End(name) if HIDDEN.contains(&name.as_str()) => is_hidden = false,
            Token::Start(tag) if has_ended_part && tag.name == "br" => {}
            Token::Start(tag) => subset.open(&tag, resolve),
            Token::End(name) => subset.close(&name),
            Token::Text(_) if is_hidden => {}
            Token::Text(text) => subset.write(&text[..text.floor_char_boundary(MAX_BYTES)]),
        }
        let added = &subset.html[start..];
        bytes += added.len();
        subset.tags_in_part += added.matches('<').count();
        if bytes >= MAX_BYTES {
            subset.link = None;
            subset.html.push_str("<p>");
            subset.html.push_str(TOO_LONG);
            break;
        }
    }
    subset.end_link();
    subset.end_part(false);
    subset.parts
}

/// The numbers of the tables that only arrange a page, or are too large to align.
fn layout_tables_in(html: &str) -> HashSet<usize> {
    let mut layout = HashSet::new();
    let mut open: Vec<usize> = Vec::new();
    let mut tables = 0;
    let mut rows = 0;
    let mut columns = 0;
    for token in tokens_in(html) {
        match token {
            Token::Start(tag) if tag.name == "table" => {
                if let Some(outer) = open.last() {
                    layout.insert(*outer);
                }
                if tag.attribute("role") == "presentation" {
                    layout.insert(tables);
                }
                open.push(tables);
                tables += 1;
            }
            Token::Start(tag) if tag.name == "tr" || tag.name == "br" => {
                if tag.name == "tr" {
                    columns = 0;
                }
                if let Some(table) = open.last() {
                    rows += 1;
                    if rows > MAX_ROWS {
                        layout.insert(*table);
                    }
                }
            }
            Token::Start(tag) if tag.name == "td" || tag.name == "th" => {
                columns += usize::from(span(&tag, "colspan"));
                if columns > MAX_COLUMNS
                    && let Some(table) = open.last()
                {
                    layout.insert(*table);
                }
            }
            Token::End(name) if name == "table" => {
                open.pop();
            }
            _ => {}
        }
    }
    layout
}

fn span(cell: &Tag, attribute: &str) -> u8 {
    cell.attribute(attribute).parse().unwrap_or(1).max(1)
}

#[derive(Default)]
struct Subset {
    parts: Vec<Part>,
    /// The part that is being written.
    html: String,
    tags_in_part: usize,
    layout_tables: HashSet<usize>,
    tables_seen: usize,
    item_labels: HashMap<usize, String>,
    items_seen: usize,
    is_in_data_table: bool,
    /// The tags that nest, as they were written and as they were passed on.
    open: Vec<(String, &'static str)>,
    /// The start of a numbered list that has had no item yet.
    pending_list: Option<i32>,
    link: Option<Link>,
}

struct Link {
    target: String,
    text: String,
}

impl Subset {
    /// Ends the part if it is long enough, and tells whether it did.
    fn end_part_before(&mut self, token: &Token) -> bool {
        if self.tags_in_part < USUAL_PART_TAGS {
            return false;
        }
        let name = match token {
            Token::Start(tag) => tag.name.as_str(),
            Token::End(_) | Token::Text(_) => "",
        };
        let is_plain =
            |(_, passed_on): &(String, &str)| matches!(*passed_on, "div" | "span" | "pre");
        let is_good_place =
            matches!(name, "br" | "p" | "div" | "tr") && self.open.iter().all(is_plain);
        if !is_good_place && self.tags_in_part < MAX_PART_TAGS {
            return false;
        }
        self.end_part(matches!(name, "p" | "tr"));
        self.is_in_data_table = false;
        for (_, passed_on) in &mut self.open {
            if matches!(*passed_on, "table" | "ol" | "ul") {
                *passed_on = "div";
            }
            let _ = write!(self.html, "<{passed_on}>");
        }
        true
    }

    fn end_part(&mut self, is_before_paragraph: bool) {
        self.parts.push(Part {
            html: std::mem::take(&mut self.html),
            is_before_paragraph,
        });
        self.tags_in_part = 0;
    }

    fn open(&mut self, tag: &Tag, resolve: Resolve<'_>) {
        match tag.name.as_str() {
            "a" => {
                self.end_link();
                let target =
                    resolve(tag.attribute("href")).filter(|target| target.len() <= MAX_URL_BYTES);
                self.link = target.map(|target| Link {
                    target,
                    text: String::new(),
                });
            }
            "img" => self.write(tag.attribute("alt")),
            "sub" => self.write("_{"),
            "br" => self.html.push_str("<br>"),
            "p" | "hr" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.html.push_str("<p>"),
            "ol" => self.pending_list = Some(tag.attribute("start").parse().unwrap_or(1)),
            "li" => self.start_item(),
            "span" | "font" => self.start_span(tag),
            "table" => {
                self.is_in_data_table =
                    !self.layout_tables.contains(&self.tables_seen) && self.open.len() < MAX_DEPTH;
                self.tables_seen += 1;
                let passed_on = if self.is_in_data_table {
                    "table"
                } else {
                    "div"
                };
                self.nest("table", passed_on, "");
            }
            "tr" if self.is_in_data_table => self.html.push_str("<tr>"),
            "td" | "th" if self.is_in_data_table => {
                let columns = span(tag, "colspan");
                let rows = span(tag, "rowspan");
                let _ = write!(self.html, "<td colspan={columns} rowspan={rows}>");
            }
            "tr" => self.html.push_str("<p>"),
            "td" | "th" => self.html.push(' '),
            name => {
                if let Some(passed_on) = nesting_tag_for(name) {
                    self.nest(name, passed_on, "");
                }
            }
        }
    }

    fn start_item(&mut self) {
        let label = self.item_labels.remove(&self.items_seen);
        self.items_seen += 1;
        match (self.pending_list.take(), &label) {
            (Some(_), Some(_)) => self.nest("ol", "div", ""),
            (Some(start), None) => self.nest("ol", "ol", &format!(" start={start}")),
            (None, Some(_)) => self.html.push_str("<br>"),
            (None, None) => {}
        }
        match label {
            Some(label) => self.html.push_str(&format!("{label}. ")),
            None => self.html.push_str("<li>"),
        }
    }

    /// Editors write strikethrough and superscript as styles. A plain span is passed on only where
    /// its end tag could be taken for that of a styled one.
    fn start_span(&mut self, tag: &Tag) {
        let style = tag.attribute("style").to_ascii_lowercase().replace(' ', "");
        let passed_on = if style.contains("line-through") {
            "del"
        } else if style.contains("vertical-align:super") {
            "sup"
        } else if self.open.iter().any(|(written, _)| *written == tag.name) {
            "span"
        } else {
            return;
        };
        self.nest(&tag.name, passed_on, "");
    }

    fn nest(&mut self, written: &str, passed_on: &'static str, attributes: &str) {
        if self.open.len() < MAX_DEPTH {
            self.open.push((written.into(), passed_on));
            let _ = write!(self.html, "<{passed_on}{attributes}>");
        } else {
            self.html.push_str("<br>");
        }
    }

    /// An item, a row or a cell is left open, so that what strays in after it stays with it.
    fn close(&mut self, name: &str) {
        match name {
            "a" => self.end_link(),
            "sub" => self.write("}"),
            "p" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.html.push_str("</p>"),
            "ol" if self.pending_list.take().is_some() => {}
            _ => {
                if name == "table" {
                    self.is_in_data_table = false;
                }
                let place = self
                    .open
                    .iter()
                    .rposition(|(written, _)| written == name)
                    .unwrap_or(self.open.len());
                for (_, passed_on) in self.open.drain(place..).rev() {
                    let _ = write!(self.html, "</{passed_on}>");
                }
            }
        }
    }

    fn end_link(&mut self) {
        let Some(Link { target, text }) = self.link.take() else {
            return;
        };
        let shown = target.trim_start_matches("mailto:");
        if !text.trim_end().ends_with(shown) {
            self.write(&format!(" <{target}>"));
        }
    }

    fn write(&mut self, text: &str) {
        if let Some(link) = &mut self.link {
            link.text.push_str(text);
        }
        self.html
            .push_str(&text.replace('&', "&amp;").replace('<', "&lt;"));
    }
}

fn nesting_tag_for(name: &str) -> Option<&'static str> {
    match name {
        "blockquote" => Some("blockquote"),
        "pre" => Some("pre"),
        "ul" => Some("ul"),
        "sup" => Some("sup"),
        "s" | "strike" | "del" => Some("del"),
        "div" | "dl" | "dt" | "dd" | "caption" | "figure" | "figcaption" | "section"
        | "article" | "header" | "footer" | "main" | "aside" | "nav" | "address" | "center"
        | "details" | "summary" => Some("div"),
        _ => None,
    }
}
