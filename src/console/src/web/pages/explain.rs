//! `/admin/explain`: the rule that decides an action.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::policy::{Explanation, Question, Ruling};
use windrose_http::{Form, Problem};

use crate::web::Reply;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{cause, check, choice, field, name, sentence};

const PATH: &str = "/admin/explain";
const ACTIONS: [(&str, &str); 5] = [
    ("publish", "Post"),
    ("subscribe", "Read or subscribe"),
    ("subscribe_tree", "Subscribe to the tree"),
    ("create", "Create"),
    ("own", "Approve and configure"),
];

pub(super) fn routes() -> Router {
    Router::new().route(PATH, get(show))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let typed = |name: &str| form.get(name).unwrap_or_default();
    let answer = form.get("action").map(|_| ask(&visitor, &form));
    let content = html! {
        p.lead { "Ask what today's rules would say, with the grants and the created channels." }
        @match &answer {
            Some(Ok(explanation)) => (verdict(explanation)),
            Some(Err(problem)) => p.notice.bad role="alert" { (sentence(&problem.detail)) },
            None => {}
        }
        form.card action=(PATH) {
            div.fields {
                (field(
                    "Who",
                    "as",
                    typed("as"),
                    "A principal, an address or link:NAME. Empty is anyone.",
                ))
                (choice("Wants to", "action", ACTIONS, typed("action")))
                (field("Channel", "channel", typed("channel"), ""))
                (field("By the link", "via", typed("via"), ""))
                (field("From the IP address", "from", typed("from"), ""))
            }
            (check(
                "The name is only claimed",
                "unverified",
                "yes",
                form.get("unverified").is_some(),
            ))
            button.primary { "Explain" }
        }
    };
    Ok(Page::new(Section::Explain, "Explain the rules", content).render(&visitor))
}

fn ask(visitor: &Visitor, form: &Form) -> Result<Explanation, Problem> {
    let question = Question {
        who: form.parse("as")?.unwrap_or_else(|| "anyone".into()),
        action: form.require("action")?,
        channel: form.parse("channel")?.unwrap_or_default(),
        unverified: form.get("unverified").is_some(),
        via: form.parse("via")?,
        from: form.parse("from")?,
    };
    Ok(control::explain::ask(&visitor.session, &question)?)
}

fn verdict(explanation: &Explanation) -> Markup {
    let Explanation {
        ruling,
        reason,
        links,
    } = explanation;
    let (class, ruled) = match ruling {
        Ruling::Allow => ("notice good", "Allowed"),
        Ruling::Pending => ("notice", "Needs an owner's approval"),
        Ruling::Deny => ("notice bad", "Denied"),
    };
    html! {
        div class=(class) role="status" {
            p { strong { (ruled) } ": " (cause(reason)) }
            @for carrier in links.iter().flatten() {
                p {
                    "The link " (carrier.link) " would carry it to " (name(&carrier.remote))
                    @if carrier.filter.is_some() { ", if it passes the filter" }
                    "."
                }
            }
        }
    }
}
