//! Affiliations, which are the core's roles.

use windrose_core::control;
use windrose_core::model::{Channel, Party};
use windrose_core::policy::Role;

use super::nodes;
use super::request::Request;
use crate::component::address::Peer;
use crate::component::context::{Answer, StanzaContext};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element};

const NAMES: [(&str, Option<Role>); 5] = [
    ("owner", Some(Role::Owner)),
    ("publisher", Some(Role::Publisher)),
    ("member", Some(Role::Member)),
    ("outcast", Some(Role::Outcast)),
    ("none", None),
];

pub(super) fn list_own(context: &StanzaContext, request: Request<'_>) -> Answer {
    let only = request.node().map(Channel::from_foreign).transpose()?;
    let is_wanted =
        |channel: &Channel| !channel.is_root() && only.as_ref().is_none_or(|only| only == channel);
    let roles = control::policies::own_roles(&context.session)?
        .into_iter()
        .filter(|(channel, _)| is_wanted(channel));
    let listed = |(channel, role): (Channel, Role)| {
        (
            channel.to_string(),
            entry(request, Some(role)).with("node", channel.to_foreign()),
        )
    };
    request.answer_with_list(context, roles.map(listed))
}

pub(super) async fn list(context: &StanzaContext, request: Request<'_>) -> Answer {
    let roles = control::policies::roles(&context.session, &request.owned_channel(context).await?)?;
    let listed = |(party, role): (Party, Role)| {
        (
            party.to_string(),
            entry(request, Some(role)).with("jid", context.service.jid_of_party(&party)),
        )
    };
    request.answer_with_list(context, roles.into_iter().map(listed))
}

pub(super) async fn change(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    let mut failed = Vec::new();
    let party_in = |wanted: &Element| context.service.party_at(&Peer::parse(wanted.attr("jid")?)?);
    let mut changes: Vec<_> = request
        .changes()?
        .into_iter()
        .map(|wanted| (party_in(wanted), wanted))
        .collect();
    // The caller's own change goes last, so that an owner can hand a node over in one request.
    changes.sort_by_key(|(party, _)| *party == context.session.caller().party());
    for (party, wanted) in changes {
        let Some(name) = wanted.attr("affiliation") else {
            continue;
        };
        if let Err(error) = set(context, &channel, party.clone(), name).await {
            let role = party.and_then(|party| {
                control::policies::roles(&context.session, &channel)
                    .ok()?
                    .remove(&party)
            });
            let unchanged = entry(request, role).with_optional("jid", wanted.attr("jid"));
            failed.push((unchanged, error));
        }
    }
    request.answer_to_changes(failed)
}

async fn set(
    context: &StanzaContext,
    channel: &Channel,
    party: Option<Party>,
    name: &str,
) -> Result<(), ErrorReply> {
    let party = party.ok_or_else(|| ErrorKind::MALFORMED_JID.because("that is not a JID"))?;
    let role = match NAMES.iter().find(|(known, _)| *known == name) {
        Some((_, role)) => *role,
        None if name == "publish-only" => {
            return Err(ErrorReply::unsupported("publish-only-affiliation"));
        }
        None => {
            return Err(ErrorKind::NOT_ACCEPTABLE
                .because("choose owner, publisher, member, outcast or none"));
        }
    };
    control::policies::set_role(&context.session, channel.clone(), party, role)
        .await
        .map_err(nodes::unchangeable)
}

fn entry(request: Request<'_>, role: Option<Role>) -> Element {
    let named = NAMES.iter().find(|(_, it)| *it == role);
    request
        .part("affiliation")
        .with_optional("affiliation", named.map(|(name, _)| name))
}
