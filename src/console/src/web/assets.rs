//! The style sheet, scripts and icon, from inside the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;
use windrose_core::model::Digest;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLES: &str = concat!(
    include_str!("assets/console.css"),
    include_str!("assets/messages.css"),
    include_str!("assets/search.css"),
    include_str!("assets/administration.css")
);
const FILES: [(&str, &str, &str); 9] = [
    ("console.css", "text/css; charset=utf-8", STYLES),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("console.js", SCRIPT, include_str!("assets/console.js")),
    (
        "attachments.js",
        SCRIPT,
        include_str!("assets/attachments.js"),
    ),
    ("drafts.js", SCRIPT, include_str!("assets/drafts.js")),
    ("forms.js", SCRIPT, include_str!("assets/forms.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("page.js", SCRIPT, include_str!("assets/page.js")),
    ("patch.js", SCRIPT, include_str!("assets/patch.js")),
];

/// The version changes with any of the files, so that a browser may keep them for good.
static VERSION: LazyLock<u64> =
    LazyLock::new(|| Digest::of(&FILES.map(|(.., text)| text.as_bytes())).short());

pub(super) fn url(name: &str) -> String {
    format!("/assets/{:x}/{name}", *VERSION)
}

pub(super) fn routes() -> Router {
    let mut router = Router::new();
    for (name, media_type, text) in FILES {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CACHE_CONTROL, "max-age=31536000"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router = router.route(
            &format!("/assets/{{version}}/{name}"),
            get(async move || (headers, text)),
        );
    }
    router
}
