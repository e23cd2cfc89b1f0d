//! A message's reactions, and what the visitor may do to it.

use maud::{Markup, html};
use windrose_core::control::messages::ShownMessage;

use super::paths;
use super::widgets::name;

const OFFERED: [&str; 8] = ["👍", "👎", "❤️", "😄", "🎉", "👀", "✅", "🙏"];
/// A message may have thousands of different reactions.
const MAX_SHOWN: usize = 30;
const MAX_NAMES: usize = 10;

pub(super) fn footer(message: &ShownMessage) -> Markup {
    let event = paths::event(message.id);
    let rights = message.rights;
    html! {
        footer {
            @if rights.react {
                form.reactions method="post" action={ (event) "/reactions" } data-stays="silently" {
                    span.given { (given(message)) }
                    details {
                        summary { "React" }
                        span.offered { @for reaction in OFFERED { button name="add" value=(reaction) { (reaction) } } }
                    }
                }
            } @else {
                span.given { (given(message)) }
            }
            @if rights.reply { a href={ (paths::thread(message.id)) "#composer" } { "Reply" } }
            @if rights.correct { a href={ (event) "/correct" } { "Correct" } }
            @if rights.delete { a href={ (event) "/delete" } { "Delete" } }
        }
    }
}

/// Pressing a reaction gives it too, or takes one's own back.
fn given(message: &ShownMessage) -> Markup {
    let others = message.reactions.len().saturating_sub(MAX_SHOWN);
    html! {
        @for (reaction, givers) in message.reactions.iter().take(MAX_SHOWN) {
            @let is_own = message.own_reactions.contains(reaction);
            @let names = names_of(givers);
            @let label = html! { span { (name(reaction)) " " (givers.len()) } span.unseen { " by " (names) } };
            @if message.rights.react {
                button.reaction name=(if is_own { "remove" } else { "add" }) value=(reaction)
                    aria-pressed=(is_own) title=(names) { (label) }
            } @else {
                span.reaction title=(names) { (label) }
            }
        }
        @if others > 0 { span.quiet { "and " (others) " more" } }
    }
}

fn names_of(givers: &[String]) -> String {
    let named = givers[..givers.len().min(MAX_NAMES)].join(", ");
    match givers.len().saturating_sub(MAX_NAMES) {
        0 => named,
        others => format!("{named} and {others} more"),
    }
}
