//! Signing in at a browser: with a token, by a link, or on another system's word.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use super::services::Services;
use super::session::Session;
use crate::ingest::Notice;
use crate::log::store::StoreError;
use crate::model::{Address, Party, PrincipalName};
use crate::policy::{Form, Issued, PolicyRecord};

pub const SESSION_LIFE: Duration = Duration::from_secs(14 * 86_400);
/// A link lasts as long as the allowance for an address, so that whoever uses that up has left its
/// holder a link that works.
pub const LINK_LIFE: Duration = Duration::from_secs(3600);
/// The most sessions that one principal may have. The oldest gives way.
const MAX_SESSIONS: usize = 32;

/// A protocol by which a sign-in link can be sent.
#[derive(Debug, Clone, Copy)]
pub struct SignInMethod {
    pub scheme: &'static str,
    pub protocol: &'static str,
}

/// Gives the secret of a session, which ends with the token.
pub async fn with_token(session: &Session, token: String) -> ControlResult<String> {
    session
        .change_own(async move |session| {
            let (principal, parent_tokens) = {
                let directory = &session.services.policy.read().directory;
                let bearer = directory.bearer_of(&token, Timestamp::now());
                let Some(bearer) = bearer else {
                    return Err(wrong_token(&session));
                };
                let (Some(principal), Some(digest)) = (bearer.sender.principal, bearer.token)
                else {
                    return Err(wrong_token(&session));
                };
                let mut parent_tokens = match directory.issued.get(&digest) {
                    Some(issued) => issued.parent_tokens.clone(),
                    None => Vec::new(),
                };
                parent_tokens.push(digest);
                (principal, parent_tokens)
            };
            let (mut issued, secret) = new_session(principal);
            issued.parent_tokens = parent_tokens;
            open_session(&session, issued).await?;
            Ok(secret)
        })
        .await
}

/// Uses the link up, and gives the secret of a session.
pub async fn by_link(session: &Session, secret: String) -> ControlResult<String> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let link = {
                let state = services.policy.read();
                let shown = state.directory.shown(&secret, Form::Link, Timestamp::now());
                shown.cloned()
            };
            let Some(link) = link else {
                let why = "that link is used up or too old; ask for a new one";
                return Err(false_proof(&session, why));
            };
            let (mut issued, secret) = new_session(link.principal.clone());
            issued.sent_to.clone_from(&link.sent_to);
            services
                .policy
                .erase(vec![PolicyRecord::Token(link)])
                .await?;
            open_session(&session, issued).await?;
            Ok(secret)
        })
        .await
}

pub async fn sign_out(session: &Session) -> ControlResult<()> {
    session
        .change_own(async move |session| end_session(&session).await)
        .await
}

/// Sends `url` with a secret at its end, if the address is a principal's. The answer does not tell
/// whether it is.
pub fn send_link_to(session: &Session, typed: &Address, url: String) -> ControlResult<()> {
    let (to, principal) = {
        let state = session.services.policy.read();
        let scheme = state
            .directory
            .private_schemes()
            .find(|scheme| scheme.name == typed.scheme());
        let scheme = scheme
            .ok_or_else(|| ControlError::invalid("no link is sent that way; choose another"))?;
        let whole = match &scheme.home {
            Some(home) if !typed.name().contains('@') => {
                Address::new(scheme.name, &format!("{}@{home}", typed.name()))
            }
            _ => typed.clone(),
        };
        let to = state.person_at(&state.spell_endpoint(&whole)?);
        if state.directory.awaits_copy() {
            return Err(StoreError::AwaitsDirectory.into());
        }
        let principal = state.directory.principal_at(&to);
        (
            to,
            principal
                .filter(|name| state.directory.disabled(name).is_none() && !name.is_gateways()),
        )
    };
    session.services.codes.count_link(&session.asker(), &to)?;
    let services = Arc::clone(&session.services);
    session.services.background.spawn_until_stopped(async move {
        if let Some(principal) = principal
            && let Err(error) = send_link(&services, principal, to, &url).await
        {
            tracing::error!(%error, "cannot send a sign-in link");
        }
    });
    Ok(())
}

async fn end_session(session: &Session) -> ControlResult<()> {
    let shown = session.caller.token.and_then(|digest| {
        let state = session.services.policy.read();
        state.directory.issued.get(&digest).cloned()
    });
    if let Some(issued) = shown
        && issued.form == Form::Session
    {
        let record = PolicyRecord::Token(issued);
        session.services.policy.erase(vec![record]).await?;
    }
    Ok(())
}

/// Stores a session in place of the one that the browser had.
async fn open_session(session: &Session, issued: Issued) -> ControlResult<()> {
    if issued.principal.is_gateways() {
        session.note_false_proof();
        return Err(ControlError::Denied(format!(
            "{} is the gateway's own name, and nobody signs in under it; ask the operator for another",
            issued.principal
        )));
    }
    end_session(session).await?;
    store_session(&session.services, issued).await
}

fn wrong_token(session: &Session) -> ControlError {
    let why = "that token is wrong or has ended; check it, or ask for another";
    false_proof(session, why)
}

fn false_proof(session: &Session, why: &str) -> ControlError {
    session.note_false_proof();
    ControlError::invalid(why)
}

async fn store_session(services: &Services, issued: Issued) -> ControlResult<()> {
    let mut open: Vec<Issued> = {
        let state = services.policy.read();
        let sessions = state.directory.issued_to(&issued.principal, Form::Session);
        sessions.cloned().collect()
    };
    open.sort_by_key(|issued| std::cmp::Reverse(issued.created));
    let surplus = open.into_iter().skip(MAX_SESSIONS - 1);
    let records = surplus.map(PolicyRecord::Token).collect();
    services.policy.erase(records).await?;
    let record = PolicyRecord::Token(issued);
    services.policy.record(vec![record]).await?;
    Ok(())
}

pub(crate) async fn issue_link(
    services: &Services,
    principal: PrincipalName,
    life: Duration,
    sent_to: Option<Address>,
) -> ControlResult<String> {
    let (link, secret) = Issued::new(Form::Link, principal, Some(end_of(life)));
    let record = PolicyRecord::Token(Issued { sent_to, ..link });
    services.policy.record(vec![record]).await?;
    Ok(secret)
}

async fn send_link(
    services: &Services,
    principal: PrincipalName,
    to: Address,
    url: &str,
) -> ControlResult<()> {
    let _lock = services.locks.lock_shared().await?;
    let subject = format!("Sign in to Windrose as {principal}");
    let secret = issue_link(services, principal, LINK_LIFE, Some(to.clone())).await?;
    let advice = format!(
        "Open {url}{secret} within an hour.\nIf you did not ask for this, give it to nobody."
    );
    services.notifier.open_endpoint(&to).await?;
    let notice = Notice {
        tag: "sign-in",
        subject,
        advice,
        ttl: Some(LINK_LIFE),
        ..Notice::default()
    };
    services
        .notifier
        .notify(Party::Outsider(to), &notice)
        .await?;
    Ok(())
}

fn new_session(principal: PrincipalName) -> (Issued, String) {
    let (mut issued, secret) = Issued::new(Form::Session, principal, Some(end_of(SESSION_LIFE)));
    issued.label = Some("Signed in to the console".into());
    (issued, secret)
}

fn end_of(life: Duration) -> Timestamp {
    Timestamp::now().checked_add(life).unwrap_or(Timestamp::MAX)
}
