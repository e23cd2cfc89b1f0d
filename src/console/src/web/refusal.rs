//! The page that says why something was refused, and gives back what was typed.

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use windrose_http::{Form, Problem};

use super::layout::{Page, Section};
use super::paths;
use super::visitor::Visitor;
use super::widgets::{field, hidden, sentence};

/// The fields that people type, with their labels. All others go back as they came.
const TYPED: [(&str, &str); 16] = [
    ("text", "Text"),
    ("subject", "Subject"),
    ("tags", "Tags"),
    ("channel", "Channel"),
    ("name", "Name"),
    ("owner", "New owner"),
    ("title", "Title"),
    ("description", "Description"),
    ("owners", "Owners"),
    ("publish", "Who may post"),
    ("subscribe", "Who may read"),
    ("retain", "Keep for"),
    ("reason", "Reason"),
    ("label", "Label"),
    ("address", "Address"),
    ("elsewhere", "Another address"),
];
const LONG: [&str; 2] = ["text", "description"];
/// No page repeats these.
const SECRET: [&str; 3] = ["token", "code", "secret"];

/// The form that a response answers.
#[derive(Clone)]
pub(super) struct Typed(pub(super) Form);

pub(super) fn page(visitor: &Visitor, problem: &Problem, typed: Option<&Typed>) -> Response {
    let status = problem.status.as_u16();
    let may_be_theirs = matches!(status, 401 | 403 | 404) && visitor.principal().is_none();
    let title = match status {
        401 => "Sign in to go on",
        403 => "This is not open to you",
        404 => "Nothing here",
        500.. => "The gateway is in trouble",
        _ => "That did not work",
    };
    let again = typed.and_then(|Typed(form)| form_again(visitor, form, status));
    let content = html! {
        div.empty {
            p { (sentence(&problem.detail)) }
            p.actions {
                @if may_be_theirs && again.is_some() {
                    a.button.primary href=(paths::sign_in("/")) target="_blank" { "Sign in, in another tab" }
                } @else if may_be_theirs {
                    a.button.primary href=(paths::sign_in(&visitor.here())) { "Sign in" }
                }
                a.button href="/" { "See the channels" }
            }
        }
        (again.unwrap_or_default())
    };
    let page = Page::new(Section::None, title, content).render(visitor);
    (problem.status, page).into_response()
}

/// Gives nothing for a form in which nothing was typed.
fn form_again(visitor: &Visitor, form: &Form, status: u16) -> Option<Markup> {
    let label_of = |name: &str| {
        let (_, label) = TYPED.iter().find(|(typed, _)| *typed == name)?;
        Some(*label)
    };
    form.iter().find_map(|(name, _)| label_of(name))?;
    // They have now been told that the channel has more readers.
    let is_overruled = status == 409 && form.get("privacy").is_some();
    let goes_back = |name: &str| !(SECRET.contains(&name) || (is_overruled && name == "privacy"));
    Some(html! {
        form.card method="post" action=(visitor.uri.path()) data-plain {
            h2 { "What you typed" }
            @for (name, value) in form.iter().filter(|(name, _)| goes_back(name)) {
                @match label_of(name) {
                    Some(label) if LONG.contains(&name) || value.contains('\n') => {
                        label.field { span { (label) } textarea name=(name) rows="6" { (value) } }
                    }
                    Some(label) => (field(label, name, value, "")),
                    None => (hidden(&[(name, value)])),
                }
            }
            @if form.get("takes_files").is_some() {
                @if form.get("text").is_none() { label.field { span { "Text" } textarea name="text" rows="6" {} } }
                p.quiet { "A browser sends files only from the form in which they were chosen. To keep any, go back." }
            }
            button.primary { @if is_overruled { "Post it for all of them" } @else { "Try again" } }
        }
    })
}
