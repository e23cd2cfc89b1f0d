//! The cookies of signing in.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use windrose_core::control::sign_in::{LINK_LIFE, SESSION_LIFE};

use super::Console;

#[derive(Clone, Copy)]
pub(super) enum Cookie {
    Session,
    /// This cookie says where a sign-in link leads. In the link itself, a stranger could put words
    /// into our mail.
    Back,
}

impl Cookie {
    /// The prefix keeps a neighbouring host from setting the cookie.
    fn name(self, console: &Console) -> String {
        let prefix = if console.is_encrypted { "__Host-" } else { "" };
        match self {
            Self::Session => format!("{prefix}windrose"),
            Self::Back => format!("{prefix}windrose-back"),
        }
    }

    pub(super) fn read<'a>(self, console: &Console, headers: &'a HeaderMap) -> Option<&'a str> {
        let name = self.name(console);
        let lines = headers
            .get_all(COOKIE)
            .into_iter()
            .map(|line| line.as_bytes());
        let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';'));
        let mut cookies = pairs.filter_map(|pair| str::from_utf8(pair).ok());
        cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
    }

    /// Returns the header that sets the cookie or, with no value, removes it.
    pub(super) fn set(self, console: &Console, value: Option<&str>) -> [(HeaderName, String); 1] {
        let lifetime = match self {
            Self::Session => SESSION_LIFE,
            Self::Back => LINK_LIFE,
        };
        let name = self.name(console);
        let max_age = if value.is_some() {
            lifetime.as_secs()
        } else {
            0
        };
        let value = value.unwrap_or_default();
        let secure = if console.is_encrypted { "; Secure" } else { "" };
        [(
            SET_COOKIE,
            format!("{name}={value}; Path=/; Max-Age={max_age}; HttpOnly; SameSite=Lax{secure}"),
        )]
    }
}
