//! Which of a channel's events are meant, as a form gives it.

use std::str::FromStr;

use maud::{Markup, html};
use windrose_core::control::SubscriptionView;
use windrose_core::model::{Address, Audience, Depth, Filter};
use windrose_http::Form;

use super::widgets::{check, field};

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Selection {
    pub(super) depth: Depth,
    pub(super) audience: Audience,
    pub(super) filter: Filter,
}

impl Selection {
    pub(super) fn of(form: &Form) -> Self {
        let text = |name: &str| {
            form.get(name)
                .map(str::trim)
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        let depth = match form.get("exact") {
            Some(_) => Depth::Exact,
            None => Depth::Tree,
        };
        let audience = match form.get("personal") {
            Some(_) => Audience::Personal,
            None => Audience::Broadcast,
        };
        Self {
            depth,
            audience,
            filter: Filter {
                tags: tags_in(form),
                subject: text("subject"),
                text: text("text"),
                sender: text("sender"),
            },
        }
    }

    pub(super) fn of_subscription(subscription: &SubscriptionView) -> Self {
        Self {
            depth: subscription.scope.depth,
            audience: subscription.audience,
            filter: subscription.filter.clone(),
        }
    }

    pub(super) fn fields(&self) -> Markup {
        let Filter {
            tags,
            subject,
            text,
            sender,
        } = &self.filter;
        html! {
            div.fields {
                (field("Text contains", "text", text.as_deref().unwrap_or_default(), ""))
                (field("Subject contains", "subject", subject.as_deref().unwrap_or_default(), ""))
                (field("Has all these tags", "tags", &tags.join(", "), "With commas between them"))
                (field("Verified sender is", "sender", sender.as_deref().unwrap_or_default(), "A name or an address"))
            }
            (check("Leave out the channels below", "exact", "yes", self.depth == Depth::Exact))
            (check(
                "Personal messages to me instead",
                "personal",
                "yes",
                self.audience == Audience::Personal,
            ))
        }
    }

    pub(super) fn in_words(&self) -> String {
        let Filter {
            tags,
            subject,
            text,
            sender,
        } = &self.filter;
        let what = if self.audience == Audience::Personal {
            "Personal messages"
        } else {
            "Messages"
        };
        let reach = if self.depth == Depth::Tree {
            "here and below"
        } else {
            "here only"
        };
        let mut parts = vec![what.to_owned(), reach.to_owned()];
        if let Some(text) = text {
            parts.push(format!("that contain “{text}”"));
        }
        if let Some(subject) = subject {
            parts.push(format!("with “{subject}” in the subject"));
        }
        if !tags.is_empty() {
            parts.push(format!("tagged {}", tags.join(" and ")));
        }
        if let Some(sender) = sender {
            parts.push(format!("from {sender}"));
        }
        parts.join(" ")
    }
}

/// An address as people type it. One with no scheme is for mail.
pub(super) struct TypedAddress(pub(super) Address);

impl FromStr for TypedAddress {
    type Err = <Address as FromStr>::Err;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        match typed.parse() {
            Ok(address) => Ok(Self(address)),
            Err(_) if typed.contains('@') => Ok(Self(Address::new("mailto", typed))),
            Err(error) => Err(error),
        }
    }
}

/// People type tags with commas between them, or as they are shown: each behind a `#`.
pub(super) fn tags_in(form: &Form) -> Vec<String> {
    let entries = list_in(form, "tags");
    let tags = entries.iter().flat_map(|entry| entry.split(" #"));
    let bare = tags.map(|tag| tag.trim().trim_start_matches('#'));
    bare.filter(|tag| !tag.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Reads a field with commas between its entries.
pub(super) fn list_in(form: &Form, name: &str) -> Vec<String> {
    let entries = form.get(name).unwrap_or_default().split(',').map(str::trim);
    entries
        .filter(|entry| !entry.is_empty())
        .map(str::to_owned)
        .collect()
}
