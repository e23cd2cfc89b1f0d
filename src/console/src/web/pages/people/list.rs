//! `/admin/people`: all whom the gateway knows.

use maud::{Markup, html};
use windrose_core::control::ListPage;
use windrose_core::control::principals::{self, PrincipalSummary};
use windrose_core::model::PrincipalName;
use windrose_http::Form;

use crate::web::Reply;
use crate::web::layout::{Page, Section};
use crate::web::paths::{self, PEOPLE};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, empty, more, name};

const ROWS: usize = 100;

pub(super) async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let part = form.get("name").unwrap_or_default().trim();
    let after: Option<PrincipalName> = form.parse("after")?;
    let ListPage { items, next } =
        principals::search(&visitor.session, part, after.as_ref(), ROWS)?;
    let unlisted = PrincipalName::in_any_case(part).ok();
    let unlisted = unlisted.filter(|typed| items.iter().all(|it| it.name != *typed));
    let content = html! {
        p.lead { "All whom the directory or the settings name, and all who hold a token, a grant or a subscription." }
        form.search action=(PEOPLE) {
            input type="search" name="name" value=(part) aria-label="Name" placeholder="Part of a name"
                autocapitalize="none";
            button { "Find" }
        }
        @if items.is_empty() {
            (empty("Nobody listed has such a name.", html! { "Somebody who has only posted is not listed." }))
        } @else {
            ul.rows.card.people { @for person in &items { (row(person)) } }
        }
        @if let Some(typed) = unlisted.filter(|_| after.is_none()) {
            p { a href=(paths::person(&typed)) { "Open the page of " (name(&typed)) " anyway" } }
        }
        (more("More people", &visitor.here(), "after", next))
    };
    Ok(Page::new(Section::People, "People", content).render(&visitor))
}

fn row(person: &PrincipalSummary) -> Markup {
    html! {
        li {
            p.about {
                strong { a href=(paths::person(&person.name)) { (name(&person.name)) } }
                @if person.disabled { " " (badge(Tone::Bad, "disabled")) }
            }
            span.quiet { (source(person)) }
        }
    }
}

pub(super) fn source(person: &PrincipalSummary) -> &'static str {
    match (person.in_directory, person.in_settings) {
        (true, true) => "In the directory and the settings",
        (true, false) => "In the directory",
        (false, true) => "In the settings",
        (false, false) => "Not in the directory or the settings",
    }
}
