//! The `Authorization` header of a tool that may know only Basic or only Bearer.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// Gives the bearer token or the password. The user's name does not count, since the secret alone says who calls.
pub(crate) fn secret_in(header: &[u8]) -> Option<String> {
    let (scheme, credentials) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
    let credentials = credentials.trim();
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.to_owned());
    }
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
    let (_user, password) = pair.split_once(':')?;
    Some(password.to_owned())
}
