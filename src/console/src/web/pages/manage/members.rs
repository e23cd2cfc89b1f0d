//! Who has been let into a channel, and who subscribes to it.

use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::approvals::StillReads;
use windrose_core::control::listing::ChannelView;
use windrose_core::control::{ListPage, SubscriptionView};
use windrose_core::model::Channel;
use windrose_core::policy::Grant;
use windrose_http::{Form, Problem};

use crate::web::flash::Flash;
use crate::web::pages::subscribing::state_badge;
use crate::web::pages::subscriptions::destination;
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, confirm_button, more, name, quoted, time};
use crate::web::{Reply, paths};

pub(super) const REVOKE: &str = "/revoke";

pub(super) fn grants(visitor: &Visitor, view: &ChannelView) -> Result<Markup, Problem> {
    let grants = control::approvals::grants(&visitor.session, &view.channel)?.items;
    Ok(html! {
        @if view.secure || !grants.is_empty() {
            section {
                h2 { "Who has been let in" }
                @if grants.is_empty() {
                    p.card {
                        "Nobody yet. Applications come under " a href="/requests" { "Requests" } "."
                    }
                } @else {
                    ul.rows.card { @for granted in &grants { (grant(granted, visitor)) } }
                }
            }
        }
    })
}

fn grant(grant: &Grant, visitor: &Visitor) -> Markup {
    let Grant {
        channel,
        principal,
        by,
        time: given,
    } = grant;
    let fields = [
        ("channel", &*channel.to_string()),
        ("principal", &*principal.to_string()),
        ("back", &*visitor.here()),
    ];
    let is_owner = control::approvals::is_held_by_owner(&visitor.session, grant);
    let (who, what) = (quoted(principal), quoted(channel));
    let question = if is_owner {
        format!("Take the grant for {what} from {who}? They would still read it, as an owner.")
    } else {
        format!("Take the grant for {what} from {who}?")
    };
    html! {
        li {
            div.about {
                p {
                    strong { (name(principal)) } " has a grant for " (name(channel))
                    @if is_owner { " " (badge(Tone::Plain, "owner")) }
                }
                p.quiet {
                    "Approved by " (name(by)) ", " (time(*given))
                    @if is_owner { ". An owner reads without a grant." }
                }
            }
            (confirm_button("Revoke", &question, REVOKE, &fields))
        }
    }
}

pub(super) fn subscribers(
    visitor: &Visitor,
    channel: &Channel,
    query: &Form,
) -> Result<Markup, Problem> {
    let after = query.parse("after")?;
    let ListPage { items, next } =
        control::subscriptions::list(&visitor.session, channel, None, after)?;
    let here = visitor.here();
    Ok(html! {
        section {
            h2 { "Subscribers" }
            @if items.is_empty() {
                p.card { "Nobody has subscribed yet." }
            } @else {
                ul.rows.card { @for subscription in &items { (subscriber(subscription, &here)) } }
            }
            (more("More subscribers", &here, "after", next))
        }
    })
}

fn subscriber(subscription: &SubscriptionView, back: &str) -> Markup {
    let who = match &subscription.principal {
        Some(principal) => principal.to_string(),
        None => "Nameless".into(),
    };
    let channel = &subscription.scope.channel;
    let question = format!(
        "End the subscription of {} to {}?",
        quoted(&who),
        quoted(channel)
    );
    let path = format!("/subscriptions/{}/remove", subscription.id);
    html! {
        li {
            div.about {
                p { strong { (name(who)) } " " (state_badge(subscription)) }
                p.quiet { (name(channel)) " · " (name(destination(subscription.endpoint.as_ref()))) }
            }
            (confirm_button("Remove", &question, &path, &[("back", back)]))
        }
    }
}

pub(super) async fn revoke(visitor: Visitor, form: Form) -> Reply {
    let channel = form.require("channel")?;
    let principal = form.require("principal")?;
    let flash = match control::approvals::revoke(&visitor.session, channel, principal).await? {
        None => Flash::Revoked,
        Some(StillReads::AsOwner) => Flash::GrantGoneStillOwner,
        Some(StillReads::AsAnybody) => Flash::GrantGoneChannelOpen,
    };
    Ok(flash.redirect(paths::back(&form, "/")))
}
