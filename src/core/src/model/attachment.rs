//! The files that an event carries or points to.

use aws_lc_rs::digest::{SHA256, digest};
use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use mime::Mime;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use url::Url;

use crate::text::{one_line, reorders};

const MAX_NAME_BYTES: usize = 255;
const MAX_TYPE_BYTES: usize = 200;
const MAX_URL_BYTES: usize = 4096;
/// A list of this size leaves an event room for its text and its original.
const MAX_LIST_BYTES: usize = 128 * 1024;
/// What follows a name's last dot is no extension if it is longer.
const MAX_EXTENSION_BYTES: usize = 12;
const UNNAMED: &str = "attachment";

/// One file of an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub info: FileInfo,
    /// It is known for every file that the gateway serves.
    pub size: Option<u64>,
    pub(crate) source: FileSource,
}

/// What a file's sender says of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    name: String,
    media_type: String,
    pub disposition: Disposition,
    /// The id by which the sender's HTML refers to it.
    pub content_id: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    #[default]
    Attached,
    /// It is meant to be shown within the text.
    Inline,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum FileSource {
    /// The gateway serves it. Only a copy of the event that was made for one reader has a URL, and that is never stored.
    Own {
        bytes: FileBytes,
        url: Option<SignedUrl>,
    },
    /// It lies elsewhere, and is never fetched. Its URL is absent if the sender had none to give.
    Remote(Option<String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum FileBytes {
    Stored(FileHash),
    /// They are part of the event's payload. Such an attachment is worked out when the event is shown.
    InPayload(Bytes),
}

/// A URL that serves a file to whoever holds it. It is a path alone if the gateway has no public URL.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SignedUrl(pub(crate) String);

impl fmt::Debug for SignedUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SignedUrl(..)")
    }
}

/// The SHA-256 of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileHash(pub(crate) [u8; 32]);

impl FileHash {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::from_digest(&digest(&SHA256, bytes))
    }

    pub(crate) fn from_digest(digest: &aws_lc_rs::digest::Digest) -> Self {
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }
}

impl FromStr for FileHash {
    type Err = hex::FromHexError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(written).map(Self)
    }
}

impl fmt::Display for FileHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

crate::serde_as_text!(FileHash);

impl FileInfo {
    /// A long name is shortened before its extension. A type that is none becomes `application/octet-stream`.
    pub fn new(name: Option<&str>, media_type: Option<&str>) -> Self {
        let name = name.filter(|name| !name.trim().is_empty());
        let is_sound = |written: &&str| {
            written.len() <= MAX_TYPE_BYTES
                && written.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let media_type = media_type
            .filter(is_sound)
            .and_then(|written| written.trim().parse::<Mime>().ok())
            .unwrap_or(mime::APPLICATION_OCTET_STREAM);
        let name = match name {
            Some(name) => shorten_name(name, MAX_NAME_BYTES),
            None => default_name(&media_type),
        };
        Self {
            name,
            media_type: media_type.to_string(),
            disposition: Disposition::default(),
            content_id: None,
        }
    }

    /// The name as its sender gave it. It may hold any character.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name for one line of a screen, where it cannot disguise its extension.
    pub fn shown_name(&self) -> String {
        one_line(&self.name).replace(reorders, "\u{fffd}")
    }

    /// The name for a program that may make a path of it.
    pub fn safe_name(&self) -> String {
        let name = self.shown_name().replace(['/', '\\'], "_");
        match name.trim_start_matches('.') {
            "" => UNNAMED.into(),
            _ => name,
        }
    }

    /// The type with its parameters, in printable ASCII.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The type without parameters, in lower case.
    pub fn essence(&self) -> &str {
        let essence = self.media_type.split(';').next();
        essence.unwrap_or_default().trim()
    }

    /// Whether it is a picture that can hold no script.
    pub fn is_plain_image(&self) -> bool {
        let subtype = self.essence().strip_prefix("image/");
        matches!(subtype, Some("png" | "jpeg" | "gif" | "webp" | "avif"))
    }
}

/// Chat clients and desktops tell a file's kind by its extension.
fn default_name(media_type: &Mime) -> String {
    let extension = match media_type.essence_str() {
        "image/jpeg" => "jpg",
        "message/rfc822" => "eml",
        "text/plain" => "txt",
        "text/calendar" => "ics",
        "application/pdf" | "application/zip" | "image/png" | "image/gif" | "image/webp"
        | "image/avif" | "video/mp4" | "audio/ogg" => media_type.subtype().as_str(),
        _ => return UNNAMED.into(),
    };
    format!("{UNNAMED}.{extension}")
}

/// Gives at most `most` bytes of a name, which still end in its extension.
pub(crate) fn shorten_name(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.into();
    }
    let extension = match name.rfind('.') {
        Some(dot) if name.len() - dot <= MAX_EXTENSION_BYTES => &name[dot..],
        _ => "",
    };
    let stem = &name[..name.floor_char_boundary(most - extension.len() - 1)];
    format!("{stem}~{extension}")
}

impl Attachment {
    /// An event with more files is refused.
    pub const MAX_COUNT: usize = 100;

    /// Points to a file elsewhere, unless the URL is not `http` or `https`. With no name, it takes that of the URL.
    pub fn remote(
        url: &str,
        name: Option<&str>,
        media_type: Option<&str>,
        size: Option<u64>,
    ) -> Option<Self> {
        let url = url.trim();
        let parsed = Url::parse(url).ok()?;
        if !matches!(parsed.scheme(), "http" | "https") || url.len() > MAX_URL_BYTES {
            return None;
        }
        let last_segment = parsed.path().rsplit('/').next().unwrap_or_default();
        let name_in_url = percent_decode_str(last_segment).decode_utf8_lossy();
        let name = name.filter(|name| !name.trim().is_empty());
        let name = name.unwrap_or(&name_in_url);
        let media_type = media_type.or_else(|| mime_guess::from_path(name).first_raw());
        // A URL that needs no escaping stays as it was written, since the event's text may hold it too.
        let is_plain = url.starts_with(&format!("{}://", parsed.scheme()))
            && url.bytes().all(|byte| byte.is_ascii_graphic());
        let url = if is_plain { url } else { parsed.as_str() };
        Some(Self {
            info: FileInfo::new(Some(name), media_type),
            size,
            source: FileSource::Remote(Some(url.into())),
        })
    }

    /// Names a file that cannot be fetched, so that readers at least know of it.
    pub fn unavailable(info: FileInfo, size: Option<u64>) -> Self {
        Self {
            info,
            size,
            source: FileSource::Remote(None),
        }
    }

    /// Shortens a list from a sender who cannot be refused, until it fits any event. The last one then counts the rest.
    pub fn fit(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut kept = Vec::new();
        let mut bytes = 0;
        let mut count = 0;
        for attachment in all {
            count += 1;
            bytes += attachment.description_size();
            if count <= Self::MAX_COUNT && bytes <= MAX_LIST_BYTES {
                kept.push(attachment);
            }
        }
        if kept.len() < count {
            kept.truncate(Self::MAX_COUNT - 1);
            let mark = format!("({} more left out)", count - kept.len());
            kept.push(Self::unavailable(FileInfo::new(Some(&mark), None), None));
        }
        kept
    }

    /// Describes a file that is part of its event's payload.
    pub fn in_payload(info: FileInfo, bytes: Bytes) -> Self {
        let size = bytes.len() as u64;
        Self::own(info, size, FileBytes::InPayload(bytes))
    }

    pub(crate) fn own(info: FileInfo, size: u64, bytes: FileBytes) -> Self {
        Self {
            info,
            size: Some(size),
            source: FileSource::Own { bytes, url: None },
        }
    }

    /// Where anybody who is given this event can fetch it.
    pub fn url(&self) -> Option<&str> {
        self.href().filter(|href| !href.starts_with('/'))
    }

    /// Gives [`Self::url`] or, without a public URL, the path for one who is at the gateway's HTTP server.
    pub fn href(&self) -> Option<&str> {
        match &self.source {
            FileSource::Own { url, .. } => url.as_ref().map(|url| url.0.as_str()),
            FileSource::Remote(url) => url.as_deref(),
        }
    }

    /// Whether the gateway has its bytes.
    pub fn is_own(&self) -> bool {
        matches!(self.source, FileSource::Own { .. })
    }

    /// Whether the event's payload has its bytes, so that one who is given that lacks nothing.
    pub fn is_in_payload(&self) -> bool {
        matches!(
            self.source,
            FileSource::Own {
                bytes: FileBytes::InPayload(_),
                ..
            }
        )
    }

    /// It has a hash if it is stored as a file.
    pub fn hash(&self) -> Option<FileHash> {
        match self.source {
            FileSource::Own {
                bytes: FileBytes::Stored(hash),
                ..
            } => Some(hash),
            _ => None,
        }
    }

    /// The bytes that it takes in its event.
    pub(crate) fn description_size(&self) -> usize {
        let optional = [self.href(), self.info.content_id.as_deref()];
        let texts = optional.into_iter().flatten();
        self.info.name.len() + self.info.media_type.len() + texts.map(str::len).sum::<usize>()
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenAttachment<'a> {
    name: Option<Cow<'a, str>>,
    #[serde(rename = "type")]
    media_type: Option<Cow<'a, str>>,
    /// Bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<Cow<'a, str>>,
}

crate::schema_of!(Attachment, WrittenAttachment<'_>);

impl Serialize for Attachment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let written = WrittenAttachment {
            name: Some(self.info.name().into()),
            media_type: Some(self.info.media_type().into()),
            size: self.size,
            url: self.href().map(Cow::Borrowed),
        };
        written.serialize(serializer)
    }
}

/// What is read can only point to a file. Nobody gets at a stored one by naming it.
impl<'de> Deserialize<'de> for Attachment {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let written = WrittenAttachment::deserialize(input)?;
        let name = written.name.as_deref();
        let media_type = written.media_type.as_deref();
        let Some(url) = written.url else {
            let info = FileInfo::new(name, media_type);
            return Ok(Self::unavailable(info, written.size));
        };
        Self::remote(&url, name, media_type, written.size).ok_or_else(|| {
            de::Error::custom(format!(
                "an attachment's `url` starts with https:// or http://, and holds up to {MAX_URL_BYTES} bytes"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_name_wherever_it_goes() {
        let info = FileInfo::new(Some("../a\"b\\c\r\n\u{202e}fdp.exe"), None);
        assert_eq!(info.name(), "../a\"b\\c\r\n\u{202e}fdp.exe");
        assert_eq!(info.shown_name(), "../a\"b\\c \u{fffd}fdp.exe");
        assert_eq!(info.safe_name(), ".._a\"b_c \u{fffd}fdp.exe");
        assert_eq!(FileInfo::new(Some(".."), None).safe_name(), "attachment");
    }

    #[test]
    fn a_long_name_keeps_its_extension() {
        let info = FileInfo::new(Some(&format!("{}.pdf", "é".repeat(400))), None);
        assert!(info.name().len() <= MAX_NAME_BYTES && info.name().ends_with("é~.pdf"));
    }

    #[test]
    fn a_type_is_sound_or_replaced() {
        let type_of = |written| FileInfo::new(None, Some(written)).media_type().to_owned();
        assert_eq!(type_of("Image/PNG"), "image/png");
        assert_eq!(
            type_of("text/csv; charset=utf-8"),
            "text/csv; charset=utf-8"
        );
        for unsound in ["png", "text/html\r\nX: y", "a/b; c=\"é\""] {
            assert_eq!(type_of(unsound), "application/octet-stream");
        }
    }

    #[test]
    fn a_list_that_is_too_long_ends_in_a_count() {
        let fitted = |count, url_bytes| {
            let url = format!("https://up.example/{}/a", "x".repeat(url_bytes));
            let all = vec![Attachment::remote(&url, None, None, None).unwrap(); count];
            let kept = Attachment::fit(all);
            (kept.len(), kept.last().unwrap().info.name().to_owned())
        };
        assert_eq!(fitted(100, 1), (100, "a".into()));
        assert_eq!(fitted(101, 1), (100, "(2 more left out)".into()));
        assert_eq!(fitted(50, 4000), (33, "(18 more left out)".into()));
    }

    #[test]
    fn only_the_web_is_pointed_to() {
        let remote = |url| Attachment::remote(url, None, None, None);
        for other in ["javascript:alert(1)", "file:///etc/passwd", "/files/a", ""] {
            assert_eq!(remote(other), None);
        }
        let found = remote("https://up.example/1/my cat.JPG?x=1").unwrap();
        assert_eq!(found.url(), Some("https://up.example/1/my%20cat.JPG?x=1"));
        assert_eq!(found.info.name(), "my cat.JPG");
        assert_eq!(found.info.media_type(), "image/jpeg");
    }
}
