//! Taking the quoted original out of a reply. The event's payload still has it.

/// A reply that is all quotation stays as it is.
pub(super) fn strip(reply: &str) -> String {
    let lines: Vec<&str> = reply.lines().collect();
    let end = (0..lines.len()).find(|at| starts_original(&lines[*at..])).unwrap_or(lines.len());
    let (mut own, mut is_in_quote) = (Vec::new(), false);
    for line in &lines[..end] {
        if line.starts_with('>') {
            if !std::mem::replace(&mut is_in_quote, true) {
                drop_attribution(&mut own);
            }
        } else if !(is_in_quote && line.trim().is_empty()) {
            own.extend(std::mem::take(&mut is_in_quote).then_some(""));
            own.push(*line);
        }
    }
    while own.last().is_some_and(|line| line.trim_matches(['_', ' ', '─']).is_empty()) {
        own.pop();
    }
    if own.is_empty() { reply.to_owned() } else { own.join("\n").trim_start_matches('\n').to_owned() }
}

/// Outlook quotes without marks, below a rule or a copy of the headers.
fn starts_original(lines: &[&str]) -> bool {
    const RULES: [&str; 4] = ["original message", "ursprüngliche nachricht", "message d'origine", "mensaje original"];
    let says = |at: usize, names: &[&str]| {
        let name = lines
            .get(at)
            .and_then(|line| line.split_once(':'))
            .map(|(name, _)| name.trim_matches(['*', ' ', '\u{a0}']));
        name.is_some_and(|name| names.contains(&name))
    };
    let is_rule =
        |line: &&str| line.starts_with("--") && RULES.contains(&&*line.trim_matches(['-', ' ']).to_lowercase());
    lines.first().is_some_and(is_rule)
        || (says(0, &["From", "Von", "De"]) && says(1, &["Sent", "Date", "Gesendet", "Envoyé", "Enviado el"]))
}

/// Such as "On Monday, alice wrote:", which may be wrapped. Other words before a colon are the author's own.
fn drop_attribution(own: &mut Vec<&str>) {
    const VERBS: [&str; 8] = ["wrote", "writes", "schrieb", "écrit", "escribió", "scritto", "schreef", "skrev"];
    let drop_blanks = |own: &mut Vec<&str>| while own.pop_if(|line| line.trim().is_empty()).is_some() {};
    drop_blanks(own);
    let is_attribution = |line: &mut &str| {
        line.trim_end().ends_with(':') && (line.contains('@') || VERBS.iter().any(|verb| line.contains(verb)))
    };
    if let Some(last) = own.pop_if(is_attribution) {
        let is_dated = |line: &str| line.chars().filter(char::is_ascii_digit).count() >= 6 && line.contains(':');
        let opens =
            |line: &str| ["On ", "Am ", "Le ", "El ", "Il ", "Op ", "Den "].iter().any(|word| line.starts_with(word));
        own.pop_if(|first| !opens(last) && opens(first) && is_dated(first));
        drop_blanks(own);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_original_goes_wherever_a_mail_program_puts_it() {
        for reply in [
            "Done.\n\nOn Mon, 2 Feb 2026 at 10:15, alice via help <help@lists.example.org>\nwrote:\n\n> Out of toner\n>",
            "Am 02.02.26 um 10:15 schrieb alice via help:\n> Out of toner\n\nDone.",
            "Done.\n\n-----Original Message-----\nFrom: alice\nOut of toner",
            "Done.\n________________________________\nFrom: alice\nSent: Monday\n\nOut of toner",
        ] {
            assert_eq!(strip(reply), "Done.", "{reply:?}");
        }
    }

    #[test]
    fn the_authors_own_words_all_stay() {
        assert_eq!(
            strip("Two things:\n> first\nYes.\n\n> second\n\nNo.\n-- \nBob"),
            "Two things:\n\nYes.\n\nNo.\n-- \nBob"
        );
        assert_eq!(strip("From: here on, all is well"), "From: here on, all is well");
        assert_eq!(strip("> only this"), "> only this");
    }
}
