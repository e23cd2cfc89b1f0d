//! Reading the `attachments` of an event that a gateway has written.

use serde_json::Value;
use windrose_core::log::FILES_PATH;
use windrose_core::model::{Attachment, FileInfo};

/// Keeps what can be understood of each, since a gateway of another release must not lose an event by its files.
/// `gateway_url` is where the writer was reached.
pub fn attachments_in(list: &Value, gateway_url: Option<&str>) -> Vec<Attachment> {
    let all = list.as_array().into_iter().flatten();
    Attachment::fit(all.map(|written| attachment_of(written, gateway_url)))
}

fn attachment_of(written: &Value, gateway_url: Option<&str>) -> Attachment {
    let name = written["name"].as_str();
    let media_type = written["type"].as_str();
    let size = written["size"].as_u64();
    let href = written["url"].as_str().unwrap_or_default();
    let url = match gateway_url {
        // A gateway without a public URL gives a path. One that starts so cannot lead to another origin.
        Some(base) if href.starts_with(FILES_PATH) => [base.trim_end_matches('/'), href].concat(),
        _ => href.to_owned(),
    };
    Attachment::remote(&url, name, media_type, size)
        .unwrap_or_else(|| Attachment::unavailable(FileInfo::new(name, media_type), size))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_keeps_its_name_and_size_whatever_else_it_says() {
        for (url, expected) in [
            (json!("/files/t/a"), Some("https://gw.example/x/files/t/a")),
            (json!("https://b.example/a"), Some("https://b.example/a")),
            (json!("//b.example/files/a"), None),
            (json!("@b.example/files/a"), None),
            (json!("ipfs://a"), None),
            (json!({"later": 1}), None),
        ] {
            let list = json!([{"name": "a", "size": 3, "url": url, "later": 1}, 7]);
            let found = attachments_in(&list, Some("https://gw.example/x"));
            assert_eq!(found.len(), 2);
            assert_eq!((found[0].info.name(), found[0].size), ("a", Some(3)));
            assert_eq!(found[0].url(), expected);
        }
    }
}
