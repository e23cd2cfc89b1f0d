//! Created channels that nobody looks after, and giving them an owner.

use super::error::{ControlError, ControlResult};
use super::paging::ListPage;
use super::review::is_known;
use super::session::Session;
use super::{channels, members};
use crate::model::{AuditAction, Channel, Party};
use crate::policy::{Action, Owners, PolicyState};

const PAGE: usize = 100;
/// Other work gets its turn after this many channels.
const AT_ONCE: usize = 256;

#[derive(Debug)]
pub struct Orphan {
    pub channel: Channel,
    /// Those who would own it, if there were any sign of them.
    pub unknown_owners: Vec<Party>,
}

pub async fn list(session: &Session, after: Option<Channel>) -> ControlResult<ListPage<Orphan>> {
    session.require_admin()?;
    session.require_directory()?;
    let policy = &session.services.policy;
    let created: Vec<Channel> = {
        let state = policy.read();
        let root = Channel::root();
        let all = state.rules.made_under(&root).map(|(channel, _)| channel);
        all.filter(|channel| Some(*channel) > after.as_ref())
            .cloned()
            .collect()
    };
    let mut orphans = Vec::new();
    for channels in created.chunks(AT_ONCE) {
        orphans.extend(channels.iter().filter_map(|it| orphan(&policy.read(), it)));
        if orphans.len() >= PAGE {
            break;
        }
        tokio::task::yield_now().await;
    }
    Ok(ListPage::first(PAGE, orphans, |orphan| {
        orphan.channel.to_string()
    }))
}

/// Adds an owner to a channel that [`list`] gives. An owner reads it all, so its members are told.
pub async fn give_owner(session: &Session, channel: Channel, owner: Party) -> ControlResult<()> {
    session.require_admin()?;
    session.require_directory()?;
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let actor = session.party()?;
            let (settings, members) = {
                let state = services.policy.read();
                let earlier = state.rules.made_settings(&channel);
                let earlier = earlier.ok_or(ControlError::NotFound("channel made at run time"))?;
                if orphan(&state, &channel).is_none() {
                    let why = "this channel has an owner; ask them to add another";
                    return Err(ControlError::Conflict(why.into()));
                }
                let is_gateway = matches!(&owner, Party::Member(name) if name.is_gateways());
                if is_gateway || !(owner == actor || is_known(&state, &owner)) {
                    return Err(ControlError::invalid(format!(
                        "the gateway knows nobody called {owner}; check the name, or issue them a token first"
                    )));
                }
                let settings = earlier.clone().with_owner(&owner);
                let supposed = state
                    .rules
                    .supposing(&channel, settings.clone(), &state.directory);
                let caller = state.directory.caller_for(&owner);
                if !supposed.decide(&caller, Action::Own, &channel).allows() {
                    return Err(ControlError::Conflict(format!(
                        "{owner} cannot own {channel}, since they are disabled, denied, or kept out of the channel \
                         above; choose somebody else"
                    )));
                }
                (settings, members::members_of(&state, &channel, Some(&actor)))
            };
            if owner.to_string().contains(['*', '?']) {
                return Err(ControlError::invalid("name one person, and no pattern"));
            }
            channels::check(&session, &settings)?;
            services
                .audit
                .note_grant(&session.caller, AuditAction::Own, &channel, &owner);
            channels::apply(&session, channel, settings).await?;
            Ok(members::notify_of_new_owner(services, members, &actor, &owner).await?)
        })
        .await
}

fn orphan(state: &PolicyState, channel: &Channel) -> Option<Orphan> {
    let is_known = |party: &Party| is_known(state, party);
    let unknown_owners = match state.rules.owners_left(channel, &state.directory, is_known) {
        Owners::Known => return None,
        Owners::OnlyUnknown(owners) => owners,
        Owners::None => Vec::new(),
    };
    Some(Orphan {
        channel: channel.clone(),
        unknown_owners,
    })
}
