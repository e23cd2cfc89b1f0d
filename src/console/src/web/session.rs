//! The cookie that holds a session's secret.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use windrose_core::SESSION_LIFE;

use super::Console;

impl Console {
    /// The prefix keeps a neighbouring host from setting it.
    fn cookie_name(&self) -> &'static str {
        if self.is_encrypted { "__Host-windrose" } else { "windrose" }
    }

    pub(super) fn session_in<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let lines = headers.get_all(COOKIE).into_iter().map(|line| line.as_bytes());
        let mut cookies =
            lines.flat_map(|line| line.split(|byte| *byte == b';')).filter_map(|it| str::from_utf8(it).ok());
        cookies.find_map(|cookie| cookie.trim().strip_prefix(self.cookie_name())?.strip_prefix('='))
    }

    /// With no secret, it removes the cookie.
    pub(super) fn cookie(&self, secret: Option<&str>) -> [(HeaderName, String); 1] {
        let (name, life) = (self.cookie_name(), secret.map_or(0, |_| SESSION_LIFE.as_secs()));
        let (secret, secure) = (secret.unwrap_or_default(), if self.is_encrypted { "; Secure" } else { "" });
        [(SET_COOKIE, format!("{name}={secret}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax{secure}"))]
    }
}
