//! A message with its replies below it.

use maud::{Markup, html};
use windrose_core::control::threads::{Reply, Thread};
use windrose_core::model::Channel;

use super::message::{self, Length, Setting};
use super::paths;

const BRIEF_REPLIES: usize = 5;

/// Shows the newest replies. The thread's channel is named unless it is `within`.
pub(super) fn brief(thread: &Thread, within: &Channel) -> Markup {
    let left_out = thread.replies.len().saturating_sub(BRIEF_REPLIES);
    let id = thread.first.id;
    html! {
        div.thread id={ "thread-" (id) } {
            (message::standing(&thread.first, Setting::Channel(within), Length::Brief))
            p.whole hidden[thread.replies.is_empty()] {
                a href=(paths::thread(id)) {
                    @if left_out > 0 || thread.is_partial { "Show the whole thread" } @else { "Open the thread" }
                }
            }
            (replies(&thread.replies[left_out..]))
        }
    }
}

pub(super) fn whole(thread: &Thread) -> Markup {
    html! {
        div.thread {
            (message::standing(&thread.first, Setting::Alone, Length::Whole))
            (replies(&thread.replies))
        }
    }
}

fn replies(replies: &[Reply]) -> Markup {
    html! {
        div.replies {
            @for Reply { message, to } in replies {
                (message::standing(message, Setting::Replies(to.as_ref()), Length::Brief))
            }
        }
    }
}
