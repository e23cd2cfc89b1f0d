//! The style sheet, script and icon, from inside the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;
use windrose_core::model::Digest;

const FILES: [(&str, &str, &str); 3] = [
    (
        "console.css",
        "text/css; charset=utf-8",
        concat!(
            include_str!("assets/console.css"),
            include_str!("assets/search.css"),
            include_str!("assets/administration.css")
        ),
    ),
    (
        "console.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/console.js"),
    ),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The version changes with any of the files, so that a browser may keep them for good.
static VERSION: LazyLock<u64> =
    LazyLock::new(|| Digest::of(&FILES.map(|(.., text)| text.as_bytes())).short());

pub(super) fn url(name: &str) -> String {
    format!("/assets/{name}?v={:x}", *VERSION)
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
            &format!("/assets/{name}"),
            get(async move || (headers, text)),
        );
    }
    router
}
