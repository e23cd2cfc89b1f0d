//! Reading our own MTA's Authentication-Results (RFC 8601).

use super::Head;
use crate::endpoint::domain_of;

/// Whether the topmost results of our MTA show a pass for the very domain of the one author.
pub(crate) fn is_vouched_for(head: &Head, authserv_id: &str) -> bool {
    let Some(domain) = head.from.as_deref().filter(|_| head.has_sole_author).map(domain_of) else { return false };
    let is_ours =
        |clauses: &Vec<Vec<String>>| clauses[0].first().is_some_and(|id| id.eq_ignore_ascii_case(authserv_id));
    let ours = head.results.iter().map(|header| clauses_in(header)).find(is_ours).unwrap_or_default();
    ours.iter().skip(1).any(|words| {
        let properties: &[&str] = match words.first().map(String::as_str) {
            Some("dmarc=pass") => &["header.from"],
            Some("dkim=pass") => &["header.d", "header.i"],
            Some("spf=pass") => &["smtp.mailfrom"],
            _ => &[],
        };
        let mut named =
            words.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| properties.contains(name));
        named.next().is_some_and(|(_, value)| value.rsplit('@').next() == Some(domain))
    })
}

/// The words of each clause, in lower case. There is always one. A sender chooses what stands in
/// comments and quotes, so those part nothing.
fn clauses_in(header: &str) -> Vec<Vec<String>> {
    let (mut clauses, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut comments, mut is_quoted, mut characters) = (0_usize, false, header.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next().filter(|_| comments == 0)),
            '"' if comments == 0 => is_quoted = !is_quoted,
            _ if is_quoted => word.push(character),
            '(' => comments += 1,
            ')' => comments = comments.saturating_sub(1),
            _ if comments > 0 => {}
            ';' | ' ' | '\t' | '\r' | '\n' => {
                words.extend(Some(std::mem::take(&mut word).to_lowercase()).filter(|word| !word.is_empty()));
                clauses.extend((character == ';').then(|| std::mem::take(&mut words)));
            }
            _ => word.push(character),
        }
    }
    words.extend(Some(word.to_lowercase()).filter(|word| !word.is_empty()));
    clauses.push(words);
    clauses
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vouches(results: &[&str], from: &str) -> bool {
        let results: String = results.iter().map(|it| format!("Authentication-Results: {it}\r\n")).collect();
        is_vouched_for(&Head::read(format!("{results}From: {from}\r\n\r\n").as_bytes()).0, "mx.example.org")
    }

    #[test]
    fn an_aligned_pass_by_our_own_mta_counts() {
        for results in [
            "MX.example.org;\r\n\tdkim=pass (2048-bit key; unprotected) header.d=Example.org header.b=\"a;b\"",
            "mx.example.org 1; spf=fail; dmarc=pass (p=none) header.from=example.org",
            "mx.example.org; spf=pass smtp.mailfrom=bob@example.org",
        ] {
            assert!(vouches(&[results], "Alice <alice@example.org>"), "{results}");
        }
    }

    #[test]
    fn nothing_else_does() {
        const PASS: &str = "mx.example.org; dmarc=pass header.from=example.org";
        for results in [
            "other.example; dmarc=pass header.from=example.org",
            "mx.example.org; dkim=pass header.d=evil.example header.i=@example.org",
            "mx.example.org; spf=pass smtp.helo=example.org",
            "mx.example.org; spf=none smtp.mailfrom=\"; dmarc=pass header.from=example.org ;\"@evil.example",
            "mx.example.org; spf=none (\\); dmarc=pass header.from=example.org ;)",
            "mx.example.org; spf=pass smtp.mailfrom=\"a@example.org \"@evil.example",
        ] {
            assert!(!vouches(&[results], "alice@example.org"), "{results}");
        }
        assert!(!vouches(&["mx.example.org; none", PASS], "alice@example.org"));
        assert!(!vouches(&[PASS], "alice@example.org, bob@example.org"));
        assert!(!vouches(&[PASS], "alice@example.org\r\nFrom: bob@example.org"));
    }
}
