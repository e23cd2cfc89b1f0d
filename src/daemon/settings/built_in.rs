//! The settings that apply when there is no file.

use std::path::{Path, PathBuf};

use super::sections::DEFAULT_DATA_DIR;
use crate::document::Document;

const SETTINGS: &str = r#"
[channel."/"]
publish = ["authenticated"]
subscribe = ["authenticated"]
create = ["authenticated"]

[adapter.api]
type = "queue"

[principal.admin]
admin = true
"#;

pub(super) fn document() -> Document {
    let data_dir = match std::env::var("WINDROSE_DATA_DIR") {
        Ok(dir) if !dir.is_empty() => dir,
        _ => DEFAULT_DATA_DIR.into(),
    };
    let token_file = admin_token_file(Path::new(&data_dir));
    let token_file = toml::Value::from(&*token_file.to_string_lossy());
    Document::new(
        "the built-in settings".into(),
        format!("{SETTINGS}token_file = {token_file}\n"),
    )
}

pub(crate) fn admin_token_file(data_dir: &Path) -> PathBuf {
    data_dir.join("admin.token")
}
