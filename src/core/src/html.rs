//! Reading strangers' HTML. No tree is built, so time and memory follow its length however it is nested.

use std::collections::BTreeMap;

use html5gum::{DefaultEmitter, Token, Tokenizer};

const MAX_QUOTE_DEPTH: usize = 4;
const MAX_URL_BYTES: usize = 2048;
const IN_HEAD: [&str; 9] = ["html", "head", "title", "meta", "link", "base", "style", "script", "noscript"];

pub struct Tag {
    pub name: String,
    attributes: BTreeMap<String, String>,
}

impl Tag {
    /// Empty if it is absent.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", |value| value.trim())
    }
}

enum Piece {
    Start(Tag),
    End(String),
    Text(String),
}

/// The tags before the first that belongs in a body.
pub fn head(html: &str) -> impl Iterator<Item = Tag> {
    let tags = pieces(html).filter_map(|piece| if let Piece::Start(tag) = piece { Some(tag) } else { None });
    tags.take_while(|tag| IN_HEAD.contains(&&*tag.name))
}

/// As plain text, with each link's target. Readers wrap lines for themselves.
pub fn render(html: &str) -> String {
    let mut page = Page::default();
    for piece in pieces(html) {
        match piece {
            Piece::Start(tag) => page.open(&tag),
            Piece::End(name) => page.close(&name),
            Piece::Text(_) if page.is_hidden => {}
            Piece::Text(text) => page.write(&text),
        }
    }
    page.end_link();
    page.text.trim_end().to_owned()
}

fn pieces(html: &str) -> impl Iterator<Item = Piece> {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Tokenizer::new_with_emitter(html, emitter).flatten().filter_map(move |token| match token {
        Token::StartTag(tag) => {
            let attributes = tag.attributes.iter().map(|(name, value)| (text(name), text(value))).collect();
            Some(Piece::Start(Tag { name: text(&tag.name), attributes }))
        }
        Token::EndTag(tag) => Some(Piece::End(text(&tag.name))),
        Token::String(words) => Some(Piece::Text(text(&words))),
        _ => None,
    })
}

/// What comes before the next word.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Line,
    Paragraph,
}

#[derive(Default)]
struct Page {
    text: String,
    gap: Gap,
    quotes: usize,
    starts_item: bool,
    keeps_spaces: bool,
    is_hidden: bool,
    /// The open link's target, and where its text starts.
    link: Option<(String, usize)>,
}

impl Page {
    fn open(&mut self, tag: &Tag) {
        match &*tag.name {
            "a" => {
                self.end_link();
                let url = tag.attribute("href");
                let leads_away = url.contains(':') && url.len() <= MAX_URL_BYTES && !url.contains(char::is_whitespace);
                self.link = leads_away.then(|| (url.into(), self.text.len()));
            }
            "img" => self.write(tag.attribute("alt")),
            "br" => self.break_line(),
            "li" => self.starts_item = true,
            "blockquote" => self.quotes += 1,
            name => self.switch(name, true),
        }
        self.gap = self.gap.max(gap_at(&tag.name));
    }

    fn close(&mut self, name: &str) {
        match name {
            "a" => self.end_link(),
            "blockquote" => self.quotes = self.quotes.saturating_sub(1),
            name => self.switch(name, false),
        }
        self.gap = self.gap.max(gap_at(name));
    }

    fn switch(&mut self, name: &str, is_on: bool) {
        match name {
            "pre" => self.keeps_spaces = is_on,
            "script" | "style" | "title" | "iframe" | "noscript" => self.is_hidden = is_on,
            _ => {}
        }
    }

    fn break_line(&mut self) {
        self.gap = if self.gap < Gap::Line { Gap::Line } else { Gap::Paragraph };
    }

    fn end_link(&mut self) {
        if let Some((url, start)) = self.link.take()
            && !self.text[start..].ends_with(url.trim_start_matches("mailto:"))
        {
            self.gap = self.gap.max(Gap::Space);
            self.write(&format!("<{url}>"));
        }
    }

    fn write(&mut self, words: &str) {
        for character in words.chars() {
            match character {
                '\n' if self.keeps_spaces => self.break_line(),
                _ if character.is_ascii_whitespace() && !self.keeps_spaces => self.gap = self.gap.max(Gap::Space),
                _ => {
                    self.fill_gap();
                    self.text.push(character);
                }
            }
        }
    }

    fn fill_gap(&mut self) {
        match std::mem::take(&mut self.gap) {
            _ if self.text.is_empty() => {}
            Gap::None => return,
            Gap::Space => return self.text.push(' '),
            Gap::Line => self.text.push('\n'),
            Gap::Paragraph => self.text.push_str("\n\n"),
        }
        self.text.extend(std::iter::repeat_n("> ", self.quotes.min(MAX_QUOTE_DEPTH)));
        self.text.extend(std::mem::take(&mut self.starts_item).then_some("* "));
    }
}

fn gap_at(tag: &str) -> Gap {
    match tag {
        "p" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "blockquote" | "pre" | "table" | "hr" => Gap::Paragraph,
        "div" | "li" | "ul" | "ol" | "tr" | "dt" | "dd" | "caption" | "figure" | "figcaption" | "section"
        | "article" | "header" | "footer" | "address" => Gap::Line,
        "td" | "th" => Gap::Space,
        _ => Gap::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_and_links_survive_and_code_does_not() {
        let html = "<title>t</title><style>p{}</style><script>if (a<b) x()</script><h1>Report</h1>\
            <p>See   <a href='https://a.example/'>the <b>log</b></a>, <a href='mailto:a@b'>a@b</a> &amp; more\
            <ul><li>one<li>two</ul><table><tr><td>job<td>ok<tr><td>next</table>\
            <blockquote>said<br>so</blockquote><pre> a\n  b</pre>";
        let text = "Report\n\nSee the log <https://a.example/>, a@b & more\n* one\n* two\n\njob ok\nnext\n\n\
            > said\n> so\n\n a\n  b";
        assert_eq!(render(html), text);
    }

    #[test]
    fn no_html_makes_much_more_text() {
        let attributes: String = (0..20_000).map(|number| format!(" a{number}")).collect();
        let long_link = format!("<a href='https://a.example/{}'>{}", "x".repeat(2000), "<p>y".repeat(20_000));
        let quoted = "<blockquote>".repeat(5000) + "<pre>" + &"x\n".repeat(20_000);
        for html in [format!("<p{attributes}>x"), long_link, quoted] {
            assert!(render(&html).len() <= 5 * html.len());
        }
    }

    #[test]
    fn a_head_ends_where_visitors_may_write() {
        let links =
            head("<link href=a><script>'<link href=b>'</script><p><link href=c>").filter(|it| it.name == "link");
        assert_eq!(Vec::from_iter(links.map(|link| link.attribute("href").to_owned())), ["a"]);
    }
}
