//! Keeping the gateway's tokens out of what others read.

use crate::local::Purpose;
use crate::tokens::LEAST_DIGITS;

/// Where the first token stands that is part of an address, or of a link to one of our pages.
fn find_token(text: &[u8]) -> Option<std::ops::Range<usize>> {
    let leads = Purpose::ALL.map(Purpose::prefix);
    let token_at = |start: usize| {
        let follows = |lead: &&str| {
            start.checked_sub(lead.len()).is_some_and(|at| text[at..start].eq_ignore_ascii_case(lead.as_bytes()))
        };
        leads.iter().chain(&["/mail/confirm/", "/mail/unsubscribe/"]).find(|lead| follows(lead))?;
        let digits = text[start..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        (digits >= LEAST_DIGITS).then_some(start..start + digits)
    };
    (1..text.len()).filter(|start| matches!(text[start - 1], b'-' | b'/')).find_map(token_at)
}

pub(crate) fn holds_token(bytes: &[u8]) -> bool {
    find_token(bytes).is_some()
}

/// For text that others will read.
pub(crate) fn without_tokens(mut text: &str) -> String {
    let mut cleaned = String::new();
    while let Some(token) = find_token(text.as_bytes()) {
        cleaned.extend([&text[..token.start], "…"]);
        text = &text[token.end..];
    }
    cleaned + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_taken_out_of_text_and_other_digits_stay() {
        let digits = "0123456789abcdef".repeat(2);
        let text = format!("To: POST--{digits}@x, https://x/mail/confirm/{digits}. --{digits} post--abc");
        assert_eq!(without_tokens(&text), format!("To: POST--…@x, https://x/mail/confirm/…. --{digits} post--abc"));
        assert_eq!(without_tokens(&format!("Return-Path: <bounce--{digits}@x>")), "Return-Path: <bounce--…@x>");
    }
}
