//! The cookies of signing in.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use windrose_core::control::sign_in::{LINK_LIFE, SESSION_LIFE};

use super::Console;

#[derive(Clone, Copy)]
pub(super) enum Cookie {
    Session,
    /// Where a sign-in link leads. In the link itself, a stranger could put words into our mail.
    Back,
}

impl Console {
    /// The prefix keeps a neighbouring host from setting it.
    fn name_of(&self, cookie: Cookie) -> String {
        let prefix = if self.is_encrypted { "__Host-" } else { "" };
        match cookie {
            Cookie::Session => format!("{prefix}windrose"),
            Cookie::Back => format!("{prefix}windrose-back"),
        }
    }

    pub(super) fn cookie_in<'a>(&self, headers: &'a HeaderMap, cookie: Cookie) -> Option<&'a str> {
        let (name, lines) = (self.name_of(cookie), headers.get_all(COOKIE).into_iter().map(|line| line.as_bytes()));
        let mut cookies =
            lines.flat_map(|line| line.split(|byte| *byte == b';')).filter_map(|it| str::from_utf8(it).ok());
        cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
    }

    /// With no value, it removes the cookie.
    pub(super) fn set_cookie(&self, cookie: Cookie, value: Option<&str>) -> [(HeaderName, String); 1] {
        let life = match cookie {
            Cookie::Session => SESSION_LIFE,
            Cookie::Back => LINK_LIFE,
        };
        let (name, life) = (self.name_of(cookie), value.map_or(0, |_| life.as_secs()));
        let (value, secure) = (value.unwrap_or_default(), if self.is_encrypted { "; Secure" } else { "" });
        [(SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax{secure}"))]
    }
}
