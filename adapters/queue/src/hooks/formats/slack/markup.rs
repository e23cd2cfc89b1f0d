//! Slack's links, mentions and escapes, as plain text. Its `*bold*` and `_italic_` read well as they are.

pub(super) fn plain(marked: &str) -> String {
    let mut parts = marked.split('<');
    let mut written = unescaped(parts.next().unwrap_or_default());
    for part in parts {
        let closed = part.split_once('>');
        match closed.and_then(|(inner, rest)| Some((reference(inner)?, rest))) {
            Some((words, rest)) => {
                written.push_str(&words);
                written.push_str(&unescaped(rest));
            }
            // Many tools do not escape `a < b`.
            None => {
                written.push('<');
                written.push_str(&unescaped(part));
            }
        }
    }
    written
}

/// Shows where a link leads, so that its label cannot hide that.
pub(super) fn labelled(label: &str, url: &str) -> String {
    let label = label.trim();
    if label.is_empty() || label == url {
        url.to_owned()
    } else if url.strip_prefix("mailto:") == Some(label) {
        label.to_owned()
    } else {
        format!("{label} ({url})")
    }
}

/// Reads what stands between angle brackets, if Slack would.
fn reference(inner: &str) -> Option<String> {
    let (target, label) = inner.split_once('|').unwrap_or((inner, ""));
    let label = unescaped(label);
    let mention = |mark: char, id: &str| {
        let name = if label.is_empty() { id } else { &label };
        format!("{mark}{}", name.trim_start_matches(mark))
    };
    if target.starts_with("!date^") {
        return (!label.is_empty()).then_some(label);
    }
    if target.contains(char::is_whitespace) {
        return None;
    }
    match target.split_at_checked(1)? {
        ("@", id) => Some(mention('@', id)),
        ("#", id) => Some(mention('#', id)),
        ("!", id @ ("here" | "channel" | "everyone")) => Some(mention('@', id)),
        ("!", group) => Some(mention('@', group.strip_prefix("subteam^")?)),
        _ if target.contains("://") || target.starts_with("mailto:") => {
            Some(labelled(&label, &unescaped(target)))
        }
        _ => None,
    }
}

fn unescaped(text: &str) -> String {
    text.replace("&lt;", "<")
        .replace("&gt;", ">")
        .replace("&amp;", "&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_mentions_are_spelled_out_and_all_else_stays() {
        for (marked, expected) in [
            (
                "<https://a.example/?x&amp;y|See>",
                "See (https://a.example/?x&y)",
            ),
            ("<https://a.example>.", "https://a.example."),
            ("<mailto:a@b.example|a@b.example>", "a@b.example"),
            (
                "<!here> <@U1|bob> <#C1|ops> <!subteam^S1|@sre>",
                "@here @bob #ops @sre",
            ),
            ("<!date^1^{date} at {time}|today>", "today"),
            ("&lt;https://a|b&gt; &amp;lt;", "<https://a|b> &lt;"),
            ("1 < 2 > 0 <b> <é> <> <<", "1 < 2 > 0 <b> <é> <> <<"),
        ] {
            assert_eq!(plain(marked), expected);
        }
    }
}
