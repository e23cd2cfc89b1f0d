//! Taking the quoted original out of a reply. The event's payload still has it.

const ORIGINALS: [&str; 4] = ["original message", "ursprüngliche nachricht", "message d'origine", "mensaje original"];
const FORWARDS: [&str; 4] =
    ["forwarded message", "begin forwarded message", "weitergeleitete nachricht", "message transféré"];

/// A reply that is all quotation stays as it is, and so does a quotation in the midst of its author's words.
pub(super) fn strip(reply: &str) -> String {
    let lines: Vec<&str> = reply.lines().collect();
    let forwarded = lines.iter().position(|line| is_rule(line, &FORWARDS)).unwrap_or(lines.len());
    let (before, tail) = match (0..forwarded).find(|at| starts_original(&lines[*at..])) {
        Some(original) => (&lines[..original], &[][..]),
        None => lines.split_at(forwarded),
    };
    let is_own = |line: &&str| !line.starts_with('>') && !line.trim().is_empty();
    let (first, last) = (before.iter().position(is_own), before.iter().rposition(is_own));
    // Only the lines since the last quotation are looked at again, which keeps the time linear.
    let (mut own, mut recent, mut start, mut is_answering) = (Vec::new(), Vec::new(), 0, false);
    for block in before.chunk_by(|one, next| one.starts_with('>') == next.starts_with('>')) {
        if block[0].starts_with('>') {
            is_answering |= drop_attribution(&mut recent) || Some(start) < first || Some(start) > last;
            if is_answering {
                drop_blanks(&mut recent);
            }
            own.append(&mut recent);
            if !is_answering {
                own.extend(block);
            } else if own.last() != Some(&"") {
                own.push("");
            }
        } else {
            recent.extend(block.iter().skip_while(|line| is_answering && line.trim().is_empty()));
        }
        start += block.len();
    }
    own.extend(recent.iter().chain(tail));
    while own.pop_if(|line| line.trim_matches(['_', ' ', '─']).is_empty()).is_some() {}
    if own.is_empty() { reply.to_owned() } else { own.join("\n").trim_start_matches('\n').to_owned() }
}

fn is_rule(line: &str, words: &[&str]) -> bool {
    line.len() < 100 && words.contains(&&*line.trim_matches(['-', ' ', ':']).to_lowercase())
}

/// Outlook quotes without marks, below a rule or a copy of the headers.
fn starts_original(lines: &[&str]) -> bool {
    let has = |within: usize, names: &[&str]| {
        let mut fields = lines.iter().take(within).filter_map(|line| line.split_once(':'));
        fields.any(|(name, _)| names.contains(&name.trim_matches(['*', ' ', '\u{a0}'])))
    };
    lines.first().is_some_and(|line| line.starts_with("--") && is_rule(line, &ORIGINALS))
        || (has(1, &["From", "Von", "De", "Van", "Da"])
            && has(4, &["Sent", "Date", "Gesendet", "Datum", "Envoyé", "Enviado el", "Verzonden", "Inviato"])
            && has(8, &["Subject", "Betreff", "Objet", "Asunto", "Onderwerp", "Oggetto"]))
}

/// Such as "On Monday, alice wrote:", which may be wrapped. Other words before a colon are the author's own.
fn drop_attribution(own: &mut Vec<&str>) -> bool {
    const VERBS: [&str; 8] = ["wrote", "writes", "schrieb", "écrit", "escribió", "scritto", "schreef", "skrev"];
    let is_dated = |line: &str| line.chars().filter(char::is_ascii_digit).count() >= 6;
    let is_attribution = |line: &&str| {
        let has_verb = line.split(|it: char| !it.is_alphabetic()).any(|word| VERBS.contains(&word));
        line.trim_end().ends_with(':') && (has_verb || (line.contains('@') && is_dated(line)))
    };
    let Some(last) = own.iter().copied().rfind(|line| !line.trim().is_empty()).filter(is_attribution) else {
        return false;
    };
    drop_blanks(own);
    own.pop();
    let opens = |line: &str| ["On ", "Am ", "Le ", "El ", "Il ", "Op ", "Den "].iter().any(|it| line.starts_with(it));
    own.pop_if(|first| !opens(last) && opens(first) && is_dated(first) && first.contains(':'));
    true
}

fn drop_blanks(own: &mut Vec<&str>) {
    while own.pop_if(|line| line.trim().is_empty()).is_some() {}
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
            "Done.\n________________________________\nFrom: alice\nSent: Monday\nTo: help\nSubject: Toner\n\nOut of toner",
        ] {
            assert_eq!(strip(reply), "Done.", "{reply:?}");
        }
    }

    #[test]
    fn many_quotations_after_a_long_line_end_in_time() {
        let line = format!("{}x", " ".repeat(2_000_000));
        assert_eq!(strip(&format!("{line}\n{}", ">\n\n".repeat(200_000))), line);
    }

    #[test]
    fn the_authors_own_words_all_stay() {
        assert_eq!(strip("Al wrote:\n> first\nYes.\n\n> second\n\nNo.\n-- \nBob"), "Yes.\n\nNo.\n-- \nBob");
        for whole in [
            "Log in as root@host:\n> lpq\nand look.",
            "Booked.\nFrom: Boston\nDate: 3 May",
            "See.\n---------- Forwarded message ---------\nFrom: a\nDate: b\nSubject: c\n\n> d",
        ] {
            assert_eq!(strip(whole), whole);
        }
        assert_eq!(strip("From: here on, all is well"), "From: here on, all is well");
        assert_eq!(strip("> only this"), "> only this");
    }
}
