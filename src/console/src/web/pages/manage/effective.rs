//! What a channel's rules come to, as a table.

use std::time::Duration;

use maud::{Markup, html};
use windrose_core::control::review::EffectiveRules;
use windrose_core::model::Party;
use windrose_core::policy::{Caveat, Posting, Rights, Ruling, Subject};

use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, cause, counted, name, sentence};

pub(super) fn table(effective: &EffectiveRules, visitor: &Visitor) -> Markup {
    let own = visitor.session.caller().party();
    html! {
        div.card.rights {
            table {
                thead {
                    tr {
                        @for title in ["Who", "Reads", "Posts", "Owns"] { th scope="col" { (title) } }
                    }
                }
                tbody {
                    @for (subject, rights) in &effective.rights { (row(subject, *rights, own.as_ref())) }
                }
            }
            p.quiet {
                "Messages are kept for " (in_words(effective.retain)) ". The channels above count too. Those whom "
                "they name, who were let in, or who match a pattern may have other rights than the last two rows."
            }
        }
    }
}

pub(super) fn caveats(effective: &EffectiveRules) -> Markup {
    html! { @for it in &effective.caveats { p.notice.warning { (caveat(it)) } } }
}

pub(super) fn caveat(caveat: &Caveat) -> Markup {
    match caveat {
        Caveat::RetainTooLong(time) => html! {
            "Messages are kept for only " (in_words(*time)) ", since the channel above allows no longer."
        },
        Caveat::UnknownOwner(_) => sentence(&caveat.to_string()),
        // The others start with a name, whose spelling must stay.
        _ => cause(&format!("{caveat}.")),
    }
}

fn row(subject: &Subject, rights: Rights, own: Option<&Party>) -> Markup {
    let yes = || badge(Tone::Good, "yes");
    let no = || badge(Tone::Plain, "no");
    html! {
        tr {
            th scope="row" {
                @match subject {
                    Subject::Person(party) => {
                        (name(party))
                        @if Some(party) == own { " (you)" }
                    },
                    Subject::Group(group) => { "The group " (name(group)) },
                    Subject::OtherPeople => "Others at this site",
                    Subject::Visitors => "Visitors",
                }
            }
            td {
                @match rights.reading {
                    Ruling::Allow => (yes()),
                    Ruling::Pending => (badge(Tone::Warning, "may apply")),
                    Ruling::Deny => (no()),
                }
            }
            td {
                @match rights.posting {
                    Posting::Allowed => (yes()),
                    Posting::WhileSubscribed => (badge(Tone::Warning, "if subscribed")),
                    Posting::Denied => (no()),
                }
            }
            td { @if rights.owns { (yes()) } @else { (no()) } }
        }
    }
}

/// Uses the largest unit that says it exactly.
fn in_words(time: Duration) -> String {
    let seconds = usize::try_from(time.as_secs()).unwrap_or(usize::MAX);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let fitting = units.into_iter().find(|(length, _)| seconds % length == 0);
    let (length, unit) = fitting.unwrap_or((1, "second"));
    counted(seconds / length, unit)
}
