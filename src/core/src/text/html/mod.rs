//! Reading strangers' HTML.

mod lists;
mod subset;
mod tokens;

use html2text::render::{TaggedLine, TextDecorator};

pub use self::tokens::Tag;
use self::tokens::{Token, tokens_in};

const IN_HEAD: [&str; 9] = [
    "html", "head", "title", "meta", "link", "base", "style", "script", "noscript",
];
/// Readers wrap lines for themselves, so this only bounds a table's padding.
const WIDTH: usize = 2000;
/// A wider row is not aligned on any screen, so it loses its padding.
const MAX_ALIGNED_CHARS: usize = 160;
const CELL_BORDER: char = '│';

/// The tags before the first that belongs in a body.
pub fn head(html: &str) -> impl Iterator<Item = Tag> {
    let tags = tokens_in(html).filter_map(|token| match token {
        Token::Start(tag) => Some(tag),
        _ => None,
    });
    tags.take_while(|tag| IN_HEAD.contains(&&*tag.name))
}

/// The charset that a page's own `<meta>` names.
pub fn declared_charset(page: &[u8]) -> Option<String> {
    // HTML looks no further than 1,024 bytes, but mail programs put their styles first.
    let start = String::from_utf8_lossy(&page[..page.len().min(8192)]).to_ascii_lowercase();
    for meta in head(&start).filter(|tag| tag.name == "meta") {
        let written = match meta.attribute("content").split_once("charset=") {
            Some((_, charset)) => charset,
            None => meta.attribute("charset"),
        };
        let charset = written.trim_matches(['"', '\'', ';', ' ']);
        if !charset.is_empty() {
            return Some(charset.to_owned());
        }
    }
    None
}

/// Renders HTML as plain text, with the target of each absolute link.
pub fn render(html: &str) -> String {
    let text = render_with(html, &|href| {
        let is_absolute = href.contains(':') && !href.contains(char::is_whitespace);
        is_absolute.then(|| href.to_owned())
    });
    let has_picture =
        || tokens_in(html).any(|token| matches!(token, Token::Start(tag) if tag.name == "img"));
    if text.is_empty() && has_picture() {
        "[Picture]".into()
    } else {
        text
    }
}

/// `resolve` gives a link's target as a reader needs it, if it has one.
pub fn render_with(html: &str, resolve: &dyn Fn(&str) -> Option<String>) -> String {
    let mut text = String::new();
    for part in subset::reduce(html, resolve) {
        let renderer = html2text::config::with_decorator(PlainMarks)
            .unicode_strikeout(false)
            .allow_width_overflow();
        let rendered = renderer.string_from_read(part.html.as_bytes(), WIDTH);
        text.push_str(rendered.as_deref().unwrap_or(subset::TOO_LONG));
        if part.is_before_paragraph {
            text.push('\n');
        }
    }
    let mut lines: Vec<String> = text
        .lines()
        .filter(|line| !is_rule(line))
        .map(tidy)
        .collect();
    lines.dedup_by(|line, before| line.is_empty() && before.is_empty());
    lines
        .join("\n")
        .trim_start_matches('\n')
        .trim_end()
        .to_owned()
}

/// Whether a line is the border between two rows of a table.
fn is_rule(line: &str) -> bool {
    line.contains('─')
        && line
            .chars()
            .all(|character| "─┬┴┼├┤│> ".contains(character))
}

fn tidy(line: &str) -> String {
    let is_aligned = line.chars().count() <= MAX_ALIGNED_CHARS || !line.contains(CELL_BORDER);
    let cells: Vec<&str> = line
        .split(CELL_BORDER)
        .map(|cell| if is_aligned { cell } else { cell.trim() })
        .collect();
    cells.join(" | ").trim_end().to_owned()
}

/// Marks only what changes the meaning.
struct PlainMarks;

impl TextDecorator for PlainMarks {
    type Annotation = ();

    fn decorate_strikeout_start(&self) -> (String, ()) {
        ("~~".into(), ())
    }

    fn decorate_strikeout_end(&self) -> String {
        "~~".into()
    }

    fn quote_prefix(&self) -> String {
        "> ".into()
    }

    fn unordered_item_prefix(&self) -> String {
        "* ".into()
    }

    fn ordered_item_prefix(&self, number: i64) -> String {
        format!("{number}. ")
    }

    fn make_subblock_decorator(&self) -> Self {
        Self
    }

    // The subset has none of the rest.

    fn decorate_link_start(&mut self, _: &str) -> (String, ()) {
        Default::default()
    }

    fn decorate_link_end(&mut self) -> String {
        String::new()
    }

    fn decorate_em_start(&self) -> (String, ()) {
        Default::default()
    }

    fn decorate_em_end(&self) -> String {
        String::new()
    }

    fn decorate_strong_start(&self) -> (String, ()) {
        Default::default()
    }

    fn decorate_strong_end(&self) -> String {
        String::new()
    }

    fn decorate_code_start(&self) -> (String, ()) {
        Default::default()
    }

    fn decorate_code_end(&self) -> String {
        String::new()
    }

    fn decorate_preformat_first(&self) {}

    fn decorate_preformat_cont(&self) {}

    fn decorate_image(&mut self, _: &str, _: &str) -> (String, ()) {
        Default::default()
    }

    fn header_prefix(&self, _: usize) -> String {
        String::new()
    }

    fn finalise(&mut self, _: Vec<String>) -> Vec<TaggedLine<()>> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn styles_and_labels_keep_their_meaning() {
        for (html, text) in [
            (
                "<span style='text-decoration: line-through'>1<span>0</span>0</span>11",
                "~~100~~11",
            ),
            ("10<span style='vertical-align:super'>3</span>", "10³"),
            ("<ol type=a><li>x<li>y</ol>", "a. x\nb. y"),
            (
                "<ol type=I start=4><li>x<li value=9>y<li>z</ol>",
                "IV. x\nIX. y\nX. z",
            ),
            ("<ol reversed><li>x<li>y</ol>", "2. x\n1. y"),
            ("<img src=x>", "[Picture]"),
        ] {
            assert_eq!(render(html), text);
        }
    }

    #[test]
    fn structure_and_links_survive_and_code_does_not() {
        let html = "<title>t</title><style>p{}</style><script>if (a<b) x()</script><h1>Report</h1>\
            <p>See   <a href='https://a.example/'>the <b>log</b></a>, <a href='mailto:a@b'>a@b</a> &amp; more\
            <ul><li>one<li>two</ul><blockquote>said<br>so</blockquote><pre> a\n  b</pre>";
        let text = "Report\n\nSee the log <https://a.example/>, a@b & more\n* one\n* two\n\n> said\n> so\n\n a\n  b";
        assert_eq!(render(html), text);
    }

    #[test]
    fn markup_that_has_a_meaning_keeps_it() {
        for (html, text) in [
            (
                "10<sup>3</sup>, x<sup>n</sup>, H<sub>2</sub>O",
                "10³, x^{n}, H_{2}O",
            ),
            ("<s>10</s>11 <strike>a</strike>", "~~10~~11 ~~a~~"),
            (
                "<ol start=3>first<li>a</li><ol><li>b</ol><li>c</ol>",
                "first\n3. a\n   1. b\n4. c",
            ),
            (
                "<dl><div><dt>k<dd>v</div></dl><section>a</section><article>b</article>",
                "k\nv\na\nb",
            ),
            (
                "<table><tr><th>job<th>ok<th>lost<tr><td><p>a</p><td><td>3</table>",
                "job | ok | lost\na   |    | 3",
            ),
            (
                "<table><caption>c</caption><tr><td rowspan=2>a<td>b<tfoot><tr><td>f</table>",
                "c\n\na | b\n  | f",
            ),
            (
                "<table><tr><td><table><tr><td><p>a<p>b</table><td>c</table>",
                "a\n\nb\nc",
            ),
        ] {
            assert_eq!(render(html), text, "{html}");
        }
    }

    #[test]
    fn no_nesting_loses_words_and_no_html_makes_much_more_text() {
        let attributes: String = (0..20_000).map(|number| format!(" a{number}")).collect();
        let open_formats: String = (0..3000)
            .map(|number| format!("<p><b a={number}><s>y"))
            .collect();
        let long_link = format!(
            "<a href='https://a.example/{}'>{}",
            "x".repeat(2000),
            "<p>y".repeat(5000)
        );
        let quoted = "<blockquote><ul><li>".repeat(5000) + "<pre>" + &"x\n".repeat(2000);
        let padded = format!(
            "<table><tr><td>{}<td>z{}",
            "x ".repeat(20_000),
            "<tr><td>a<td>b".repeat(300)
        );
        let wide = format!(
            "<table><tr>{}{}",
            "<td colspan=255>a".repeat(2000),
            "<tr><td>b".repeat(300)
        );
        for html in [
            format!("<p{attributes}>"),
            open_formats,
            long_link,
            quoted,
            padded,
            wide,
            "<div>".repeat(50_000),
        ] {
            let text = render(&format!("{html} end"));
            assert!(
                text.len() <= 5 * html.len() && text.contains("end"),
                "{html:.50}: {}",
                text.len()
            );
        }
        assert!(render(&"word ".repeat(300_000)).ends_with(subset::TOO_LONG));
    }

    #[test]
    fn a_long_document_is_rendered_in_small_parts_and_reads_the_same() {
        let resolve = |_: &str| None;
        for (line, between) in [("x<br>", "\n"), ("<div>x</div>", "\n"), ("<p>x", "\n\n")] {
            let html = line.repeat(2500);
            assert!(subset::reduce(&html, &resolve).len() > 2);
            assert!(render(&html) == ["x"; 2500].join(between), "{line}");
        }
        for (start, item) in [("<ul>", "<li>x"), ("<table><tr><td>", "<p>x")] {
            let html = format!("{start}{}", item.repeat(21_000));
            assert!(subset::reduce(&html, &resolve).len() > 1);
            assert_eq!(render(&html).matches('x').count(), 21_000, "{start}");
        }
    }

    #[test]
    fn a_head_ends_where_visitors_may_write() {
        let links = head("<link href=a><script>'<link href=b>'</script><p><link href=c>")
            .filter(|tag| tag.name == "link");
        let targets: Vec<String> = links
            .map(|link| link.attribute("href").to_owned())
            .collect();
        assert_eq!(targets, ["a"]);
    }

    #[test]
    fn a_page_names_its_charset_in_either_way() {
        for page in [
            "<META CHARSET=koi8-r>",
            "<meta http-equiv=Content-Type content='text/html; charset=KOI8-R'>",
        ] {
            assert_eq!(declared_charset(page.as_bytes()).as_deref(), Some("koi8-r"));
        }
    }
}
