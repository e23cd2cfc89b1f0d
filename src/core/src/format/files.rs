//! Attachments as words.

use bytesize::ByteSize;

use crate::model::{Attachment, Content};

/// How a line starts that stands for a file in an event's own text.
pub const PLACEHOLDER_START: &str = "[Attachment: ";

/// Writes a file's name, its size if that is known, and its URL if it has one.
pub fn line(attachment: &Attachment) -> String {
    match attachment.url() {
        Some(url) => format!("{} {url}", label(attachment)),
        None => label(attachment),
    }
}

/// Writes a file's name, and its size if that is known.
pub fn label(attachment: &Attachment) -> String {
    let name = attachment.info.shown_name();
    match attachment.size {
        Some(size) => format!("{name} ({})", size_in_words(size)),
        None => name,
    }
}

pub fn size_in_words(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// Writes the line that stands for a file in an event's own text, for programs that read nothing else.
pub fn placeholder(attachment: &Attachment) -> String {
    let name = attachment.info.shown_name();
    match attachment.size {
        Some(size) => format!("{PLACEHOLDER_START}{name:.80}, {size} bytes]"),
        None => format!("{PLACEHOLDER_START}{name:.80}]"),
    }
}

/// Writes the text of an event that has only files.
pub fn placeholders(attachments: &[Attachment]) -> String {
    let lines: Vec<String> = attachments.iter().map(placeholder).collect();
    lines.join("\n")
}

/// Gives the text without the lines that only stand for its files.
pub fn caption(content: &Content) -> String {
    if content.attachments.is_empty() {
        return content.text.clone();
    }
    let marks: Vec<Mark<'_>> = content.attachments.iter().map(Mark::of).collect();
    let stands_for_file = |line: &&str| marks.iter().any(|mark| mark.matches(line.trim()));
    let lines: Vec<&str> = content
        .text
        .lines()
        .filter(|line| !stands_for_file(line))
        .collect();
    lines.join("\n").trim_end().to_owned()
}

/// Gives the caption, and then a line for each file that `is_listed` picks.
pub fn text_with_lines(content: &Content, is_listed: impl Fn(&Attachment) -> bool) -> String {
    let mut text = caption(content);
    for attachment in content.attachments.iter().filter(|it| is_listed(it)) {
        if !text.is_empty() {
            text.push('\n');
        }
        text.push_str(&line(attachment));
    }
    text
}

/// The ways in which a line may stand for one file.
struct Mark<'a> {
    url: Option<&'a str>,
    placeholder: String,
    /// The text has this once its fallbacks are written.
    line: String,
    /// A placeholder that an adapter has written may name the file in its own way, and ends like this.
    ending: Option<String>,
    /// What [`crate::model::Payload::as_text`] gives for it.
    as_payload: Option<String>,
}

impl<'a> Mark<'a> {
    fn of(attachment: &'a Attachment) -> Self {
        let size = attachment.size;
        Self {
            url: attachment.url(),
            placeholder: placeholder(attachment),
            line: line(attachment),
            ending: size.map(|size| format!(", {size} bytes]")),
            as_payload: size
                .map(|size| format!("({size} bytes of {})", attachment.info.media_type())),
        }
    }

    fn matches(&self, line: &str) -> bool {
        if line.starts_with(PLACEHOLDER_START) {
            return line == self.placeholder
                || self
                    .ending
                    .as_ref()
                    .is_some_and(|ending| line.ends_with(ending));
        }
        line == self.line || Some(line) == self.url || Some(line) == self.as_payload.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let url = "https://up.example/a.png";
        let content = Content {
            text: text.into(),
            attachments: Vec::from_iter(Attachment::remote(
                url,
                Some("a\nb.png"),
                None,
                Some(48_213),
            )),
            ..Content::default()
        };
        text_with_lines(&content, |_| true)
    }

    #[test]
    fn a_file_is_named_once() {
        let line = "a b.png (48.2 kB) https://up.example/a.png";
        for alone in [
            "https://up.example/a.png",
            "[Attachment: image/png, 48213 bytes]",
            "(48213 bytes of image/png)",
            line,
        ] {
            assert_eq!(shown(alone), line);
            assert_eq!(shown(&format!("look\n\n{alone}")), format!("look\n{line}"));
        }
    }

    #[test]
    fn words_about_other_files_stay() {
        let other = "[Attachment: big.pdf, 900000 bytes, not kept]";
        assert!(shown(other).starts_with(other));
    }
}
