//! Bearer tokens that are issued at run time.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{ControlError, ControlResult};
use super::paging::ListPage;
use super::session::Session;
use super::validation::{check_length, end_after};
use crate::model::{AuditAction, Channel, Digest, Party, PrincipalName};
use crate::policy::{Directory, Form, Issued, PolicyRecord};

/// A token of one's own ends, so that somebody whom the site's sign-on no longer knows does not
/// stay in for good.
const LONGEST_OWN_DAYS: u64 = 90;
const MAX_OWN: usize = 100;
const MAX_PARENT_TOKENS: usize = 8;

/// A request for a token.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub principal: PrincipalName,
    pub label: Option<String>,
    /// How long it lasts, in seconds. If this is absent, it lasts until it is revoked.
    pub ttl: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TokenView {
    pub id: String,
    /// The secret, which is shown once, when it is issued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub principal: PrincipalName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The administrator who has issued it for somebody else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<PrincipalName>,
    #[schemars(with = "String")]
    pub created: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
}

/// Issues a token, for an administrator or for a person at the console. A token that could make
/// another would outlive its own end.
pub async fn issue(session: &Session, request: TokenRequest) -> ControlResult<TokenView> {
    let TokenRequest {
        principal,
        label,
        ttl,
    } = request;
    let is_self_service =
        session.caller.is_signed_in() && session.caller.principal() == Some(&principal);
    let parent_tokens = if is_self_service {
        allow_own_token(session, &principal, ttl)?
    } else {
        session.require_admin()?;
        Vec::new()
    };
    if session
        .services
        .policy
        .read()
        .directory
        .disabled(&principal)
        .is_some()
    {
        return Err(ControlError::Conflict(format!(
            "{principal} is disabled; enable them first"
        )));
    }
    check_length("label", label.as_deref())?;
    let expires = end_after("ttl", ttl)?;
    let issuer = session
        .caller
        .principal()
        .filter(|issuer| **issuer != principal)
        .cloned();
    let (issued, token) = Issued::new(Form::Bearer, principal, expires);
    let issued = Issued {
        label,
        parent_tokens,
        issuer,
        ..issued
    };
    session
        .change_own(async move |session| {
            let record = PolicyRecord::Token(issued.clone());
            session.services.policy.record(vec![record]).await?;
            let holder = Party::Member(issued.principal.clone());
            let audit = &session.services.audit;
            audit.note_grant(
                &session.caller,
                AuditAction::Token,
                &Channel::root(),
                &holder,
            );
            Ok(TokenView {
                token: Some(token),
                ..view_of(issued)
            })
        })
        .await
}

/// Lists the caller's own tokens or, for an administrator, all, with the console's sessions. Those
/// in the settings are not listed.
pub fn list(session: &Session) -> ControlResult<ListPage<TokenView>> {
    Ok(ListPage {
        items: live_tokens(session)?.into_iter().map(view_of).collect(),
        next: None,
    })
}

/// The id of the token or session that the caller showed.
pub fn shown_token(session: &Session) -> Option<String> {
    session.caller.token.map(Issued::id_of)
}

pub async fn revoke(session: &Session, id: String) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let issued = live_tokens(&session)?
                .into_iter()
                .find(|issued| issued.id().eq_ignore_ascii_case(&id));
            let issued = issued.ok_or(ControlError::NotFound("token"))?;
            let record = PolicyRecord::Token(issued);
            session.services.policy.erase(vec![record]).await?;
            Ok(())
        })
        .await
}

/// Gives the tokens that a new one of the caller's own must end with.
fn allow_own_token(
    session: &Session,
    principal: &PrincipalName,
    ttl: Option<u64>,
) -> ControlResult<Vec<Digest>> {
    let directory = &session.services.policy.read().directory;
    let shown = session
        .caller
        .token
        .and_then(|digest| directory.issued.get(&digest));
    let parent_tokens = shown
        .map(|shown| shown.parent_tokens.clone())
        .unwrap_or_default();
    if ttl.is_none_or(|seconds| seconds > LONGEST_OWN_DAYS * 86_400) {
        let why = format!(
            "a token of your own lasts up to {LONGEST_OWN_DAYS} days; ask an administrator for a longer one"
        );
        Err(ControlError::invalid(why))
    } else if directory.issued_to(principal, Form::Bearer).count() >= MAX_OWN {
        Err(ControlError::TooMany(format!(
            "you may have {MAX_OWN} tokens; revoke some"
        )))
    } else if parent_tokens.len() > MAX_PARENT_TOKENS {
        Err(ControlError::Denied(
            "this token descends from too many others; sign in with an older one".into(),
        ))
    } else {
        Ok(parent_tokens)
    }
}

fn live_tokens(session: &Session) -> ControlResult<Vec<Issued>> {
    session.party()?;
    let state = session.services.policy.read();
    let now = Timestamp::now();
    let may_see = |issued: &&Issued| {
        session.caller.admin || session.caller.principal() == Some(&issued.principal)
    };
    let mut live = Vec::new();
    for issued in state.directory.issued.values().filter(may_see) {
        if issued.form != Form::Link && state.directory.is_live(issued, now) {
            live.push(issued.clone());
        }
    }
    live.sort_by_key(|issued| issued.created);
    Ok(live)
}

/// Shows one principal's tokens and sessions, the oldest first.
pub(crate) fn views_of(directory: &Directory, name: &PrincipalName) -> Vec<TokenView> {
    let now = Timestamp::now();
    let issued = [Form::Bearer, Form::Session]
        .into_iter()
        .flat_map(|form| directory.issued_to(name, form));
    let mut views: Vec<TokenView> = issued
        .filter(|issued| directory.is_live(issued, now))
        .cloned()
        .map(view_of)
        .collect();
    views.sort_by_key(|view| view.created);
    views
}

/// Shows the live tokens that somebody has issued for others.
pub(crate) fn issued_for_others(directory: &Directory, name: &PrincipalName) -> Vec<TokenView> {
    let now = Timestamp::now();
    let is_theirs =
        |issued: &&Issued| issued.issuer.as_ref() == Some(name) && directory.is_live(issued, now);
    let mut views: Vec<TokenView> = directory
        .issued
        .values()
        .filter(is_theirs)
        .cloned()
        .map(view_of)
        .collect();
    views.sort_by_key(|view| view.created);
    views
}

fn view_of(issued: Issued) -> TokenView {
    let id = issued.id();
    let Issued {
        principal,
        label,
        issuer,
        created,
        expires,
        ..
    } = issued;
    TokenView {
        id,
        token: None,
        principal,
        label,
        issuer,
        created,
        expires,
    }
}
