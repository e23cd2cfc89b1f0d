//! `/manage-hooks/PATH`: the URLs at which tools post to a channel.

use maud::{Markup, html};
use windrose_core::control::hooks::{HookFormat, HookRequest, HookView, NewHookView};
use windrose_core::model::Channel;
use windrose_core::policy::Action;
use windrose_http::{Form, Problem, channel_in};

use super::frame::{self, Tab};
use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::paths::{self, HOOKS};
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, badge, choice, confirm_button, copyable, empty, field, name, once_field, quoted,
    sentence, time,
};

pub(super) const REVOKE: &str = "/revoke-hook";

fn managed(visitor: &Visitor) -> Result<Channel, Problem> {
    visitor.signed_in()?;
    let channel = channel_in(&visitor.uri, HOOKS)?;
    if !visitor.session.caller().is_admin() {
        visitor.session.require_action(Action::Own, &channel)?;
    }
    Ok(channel)
}

pub(super) async fn show(visitor: Visitor) -> Reply {
    let channel = managed(&visitor)?;
    let session = &visitor.session;
    let service = visitor.console.control.hooks()?;
    let formats = service.formats();
    let mut hooks = service.list(session.caller())?;
    hooks.retain(|hook| channel.contains(&hook.channel));
    let may_make = session.may(Action::Own, &channel) && session.may(Action::Publish, &channel);
    let content = html! {
        p.quiet {
            "A hook is a URL at which a tool posts here, in its maker's name. Its secret is shown only once, when it is "
            "made."
            @if !session.caller().is_admin() { " Hooks in the settings file are not listed." }
        }
        @if hooks.is_empty() {
            (empty("No hook has been made here.", html! { "Make one to have builds or alerts posted." }))
        } @else {
            ul.rows.card { @for hook in &hooks { (row(hook, &formats, &visitor)) } }
        }
        section {
            h2 { "Make a hook" }
            @if may_make {
                form.card.line method="post" action=(paths::hooks(&channel)) data-plain {
                    (once_field())
                    (field("What is it for?", "label", "", ""))
                    (choice("The tool", "format", formats.iter().map(|it| (it.name, it.title)), ""))
                    button.primary { "Make a hook" }
                }
            } @else {
                p.card { "Only an owner who may post here can make one." }
            }
        }
    };
    Ok(frame::render(&visitor, &channel, Tab::Hooks, content))
}

fn row(hook: &HookView, formats: &[HookFormat], visitor: &Visitor) -> Markup {
    let label = hook.label.as_deref().unwrap_or(hook.name.as_str());
    let format = formats.iter().find(|it| Some(it.name) == hook.format);
    let question = format!(
        "Revoke the hook {}, which posts to {} as {}?",
        quoted(label),
        quoted(&hook.channel),
        quoted(&hook.principal)
    );
    let fields = [("name", hook.name.as_str()), ("back", &*visitor.here())];
    html! {
        li {
            div.about {
                p {
                    strong { (name(label)) } " "
                    (badge(Tone::Plain, format.map_or("template", |it| it.title)))
                    @if hook.stopped.is_some() { (badge(Tone::Bad, "stopped")) }
                }
                p.quiet {
                    "Posts to " (name(&hook.channel)) " as " (name(&hook.principal))
                    @if let Some(created) = hook.created { ", made " (time(created)) }
                }
                p.quiet { code { (whole_url(&hook.url, visitor)) } }
                @if let Some(reason) = &hook.stopped { p.trouble { (sentence(reason)) } }
            }
            @if hook.created.is_some() {
                (confirm_button("Revoke", &question, REVOKE, &fields))
            } @else {
                span.quiet { "from the site's settings" }
            }
        }
    }
}

fn whole_url(url: &str, visitor: &Visitor) -> String {
    if url.starts_with('/') {
        format!("{}{url}", visitor.base_url)
    } else {
        url.into()
    }
}

pub(super) async fn issue(visitor: Visitor, form: Form) -> Reply {
    let channel = managed(&visitor)?;
    let request = HookRequest {
        channel: channel.clone(),
        format: Some(form.require("format")?),
        template: None,
        label: form.parse("label")?,
        once: form.parse("once")?,
    };
    let service = visitor.console.control.hooks()?;
    let NewHookView {
        hook,
        secret,
        secret_url,
    } = service.issue(visitor.session.caller(), request).await?;
    let content = html! {
        div.card {
            h2 { "Your new hook" }
            p { "Copy the secret now. It is shown only this once." }
            dl.signs {
                dt { "URL" }
                dd #hook-url { (copyable("the URL", &whole_url(&hook.url, &visitor))) }
                dt { "Secret" }
                dd #hook-secret { (copyable("the secret", &secret)) }
                dt { "For a tool that takes only a URL" }
                dd #hook-secret-url { (copyable("the secret URL", &whole_url(&secret_url, &visitor))) }
            }
            p.quiet {
                "It works while you own this channel and may post here. If you signed in with a token, it ends with "
                "that token."
            }
            p { a.button href=(paths::hooks(&channel)) { "Back to the hooks" } }
        }
    };
    Ok(frame::render(&visitor, &channel, Tab::Hooks, content))
}

pub(super) async fn revoke(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let service = visitor.console.control.hooks()?;
    let hook = form.require("name")?;
    service.revoke(visitor.session.caller(), hook).await?;
    Ok(Flash::Revoked.redirect(paths::back(&form, "/")))
}
