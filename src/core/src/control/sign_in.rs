//! Signing in at a browser: with a token, by a link, or on another system's word.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use super::services::Services;
use super::session::Session;
use crate::ingest::Notice;
use crate::model::{Address, Party, PrincipalName};
use crate::policy::{Form, Issued, PolicyRecord};

pub const SESSION_LIFE: Duration = Duration::from_secs(14 * 86_400);
/// As long as the allowance for an address, so that whoever uses that up has left its holder a link
/// that works.
pub const LINK_LIFE: Duration = Duration::from_secs(3600);
/// Of one principal. The oldest gives way.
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
                let (principal, digest) = (bearer
                    .and_then(|bearer| bearer.sender.principal.zip(bearer.token)))
                .ok_or_else(|| {
                    false_proof(
                        &session,
                        "that token is wrong or has ended; check it, or ask for another",
                    )
                })?;
                let earlier = directory
                    .issued
                    .get(&digest)
                    .into_iter()
                    .flat_map(|issued| &issued.parent_tokens);
                (principal, earlier.copied().chain([digest]).collect())
            };
            let (issued, secret) = new_session(principal);
            open_session(
                &session,
                Issued {
                    parent_tokens,
                    ..issued
                },
            )
            .await
            .map(|()| secret)
        })
        .await
}

/// Uses the link up, and gives the secret of a session.
pub async fn by_link(session: &Session, secret: String) -> ControlResult<String> {
    session
        .change_alone(async move |session| {
            let link = session
                .services
                .policy
                .read()
                .directory
                .shown(&secret, Form::Link, Timestamp::now())
                .cloned();
            let link = link.ok_or_else(|| {
                false_proof(
                    &session,
                    "that link is used up or too old; ask for a new one",
                )
            })?;
            let (issued, secret) = new_session(link.principal.clone());
            let issued = Issued {
                sent_to: link.sent_to.clone(),
                ..issued
            };
            session
                .services
                .policy
                .erase(vec![PolicyRecord::Token(link)])
                .await?;
            open_session(&session, issued).await.map(|()| secret)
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
        let scheme = scheme.ok_or_else(|| {
            ControlError::Invalid("no link is sent that way; choose another".into())
        })?;
        let at_home = scheme.home.as_ref().filter(|_| !typed.name().contains('@'));
        let whole = at_home.map_or(typed.clone(), |home| {
            Address::new(scheme.name, &format!("{}@{home}", typed.name()))
        });
        let to = state.person_at(&state.spell_endpoint(&whole)?);
        (to.clone(), state.directory.principal_at(&to))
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
        session
            .services
            .policy
            .read()
            .directory
            .issued
            .get(&digest)
            .cloned()
    });
    let issued = shown.filter(|shown| shown.form == Form::Session);
    Ok(session
        .services
        .policy
        .erase(issued.into_iter().map(PolicyRecord::Token).collect())
        .await?)
}

/// It takes the place of the one that the browser had.
async fn open_session(session: &Session, issued: Issued) -> ControlResult<()> {
    end_session(session).await?;
    store_session(&session.services, issued).await
}

fn false_proof(session: &Session, why: &str) -> ControlError {
    session.note_false_proof();
    ControlError::Invalid(why.into())
}

async fn store_session(services: &Services, issued: Issued) -> ControlResult<()> {
    let mut open: Vec<Issued> = services
        .policy
        .read()
        .directory
        .issued_to(&issued.principal, Form::Session)
        .cloned()
        .collect();
    open.sort_by_key(|issued| std::cmp::Reverse(issued.created));
    services
        .policy
        .erase(
            open.into_iter()
                .skip(MAX_SESSIONS - 1)
                .map(PolicyRecord::Token)
                .collect(),
        )
        .await?;
    Ok(services
        .policy
        .record(vec![PolicyRecord::Token(issued)])
        .await?)
}

pub(crate) async fn issue_link(
    services: &Services,
    principal: PrincipalName,
    life: Duration,
    sent_to: Option<Address>,
) -> ControlResult<String> {
    let (link, secret) = Issued::new(Form::Link, principal, Some(end_of(life)));
    Ok(services
        .policy
        .record(vec![PolicyRecord::Token(Issued { sent_to, ..link })])
        .await
        .map(|()| secret)?)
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
    Ok(services
        .notifier
        .notify(Party::Outsider(to), &notice)
        .await?)
}

fn new_session(principal: PrincipalName) -> (Issued, String) {
    let (issued, secret) = Issued::new(Form::Session, principal, Some(end_of(SESSION_LIFE)));
    (
        Issued {
            label: Some("Signed in to the console".into()),
            ..issued
        },
        secret,
    )
}

fn end_of(life: Duration) -> Timestamp {
    Timestamp::now().checked_add(life).unwrap_or(Timestamp::MAX)
}
