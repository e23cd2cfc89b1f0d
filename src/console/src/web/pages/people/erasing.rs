//! `/admin/people/NAME/erase`: what erasing somebody would remove, and doing it.

use maud::html;
use windrose_core::control::principals;
use windrose_http::{Form, Problem};

use super::named::Named;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::pages::orphans;
use crate::web::visitor::Visitor;
use crate::web::widgets::{counted, name};
use crate::web::{Reply, paths};

pub(super) async fn ask(visitor: Visitor, Named(person): Named) -> Reply {
    visitor.administering()?;
    let preview = principals::preview_erasure(&visitor.session, &person).await?;
    let counts = [
        ("Messages, with the personal ones to them", preview.messages),
        ("Files", preview.files),
        ("Confirmed addresses", preview.addresses),
        ("Subscriptions", preview.subscriptions),
        ("Grants", preview.grants),
        ("Tokens and sessions", preview.tokens),
    ];
    let page = paths::person(&person);
    let content = html! {
        p.lead { "This disables " (name(&person)) " and erases what is theirs. It cannot be undone." }
        @if !preview.orphaned_channels.is_empty() {
            div.card.question #orphaned {
                h2 { "These channels would have no owner" }
                ul { @for channel in &preview.orphaned_channels { li { (name(channel)) } } }
                p.quiet {
                    "Afterwards, give a created one an owner under "
                    a href=(orphans::PATH) { "Ownerless channels" } ", and any other in the settings."
                }
            }
        }
        section {
            h2 { "What would go" }
            dl.card.facts { @for (what, count) in counts { dt { (what) } dd { (count) } } }
        }
        section {
            h2 { "What would stay" }
            div.card {
                p { "Their audit entries, the channels that they made, and the copies that were delivered elsewhere." }
                @if !preview.issued_tokens.is_empty() {
                    p { (counted(preview.issued_tokens.len(), "token")) " that they issued for others, and have seen." }
                }
                @if preview.still_listed {
                    p { "Their name in the directory or the settings, which only the operator can take out." }
                }
            }
        }
        form.card.line method="post" action={ (page) "/erase" } {
            label.field {
                span { "Type " (name(&person)) " to confirm" }
                input name="confirmation" required autocapitalize="none" autocomplete="off";
            }
            button.danger { span { "Erase " (name(&person)) } }
            a.button href=(page) { "Cancel" }
        }
    };
    let heading = html! { h1 { "Erase " (name(&person)) "?" } };
    Ok(
        Page::new(Section::People, &format!("Erase {person}?"), content)
            .headed(heading)
            .render(&visitor),
    )
}

pub(super) async fn erase(visitor: Visitor, Named(person): Named, form: Form) -> Reply {
    visitor.administering()?;
    let typed = form.get("confirmation").unwrap_or_default();
    if typed.trim().to_lowercase() != person.as_str() {
        let why = format!("nothing was erased; type `{person}` to confirm");
        return Err(Problem::bad_request(why));
    }
    let path = paths::person(&person);
    let flash = match principals::erase(&visitor.session, person).await?.erased {
        Some(true) => Flash::Erased,
        _ => Flash::Erasing,
    };
    Ok(flash.redirect(&path))
}
