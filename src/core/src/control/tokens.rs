//! Bearer tokens that are issued at run time.

use jiff::{SignedDuration, Timestamp};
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
/// A browser shows only the answer to the second of two clicks, so that must have the secret too.
pub const SECRET_SHOWN_FOR: SignedDuration = SignedDuration::from_secs(60);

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
    /// Its own end or, if that is sooner, the end of a token that it was got with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
}

/// Issues a token, for an administrator or for a person at the console. A token that could make
/// another would outlive its own end.
pub async fn issue(session: &Session, request: TokenRequest) -> ControlResult<TokenView> {
    let (issued, secret) = prepare(session, request)?;
    session
        .change_own(async move |session| store(&session, issued, secret).await)
        .await
}

/// Like [`issue`], but a request that is repeated with the same key makes no second token, on any gateway. It is given
/// the first, with its secret only for [`SECRET_SHOWN_FOR`].
pub async fn issue_once(
    session: &Session,
    request: TokenRequest,
    key: String,
) -> ControlResult<TokenView> {
    session.party()?;
    session
        .change_alone(async move |session| {
            let secret_at = |created| secret_for(&session, &request, &key, created);
            let earlier = {
                let directory = &session.services.policy.read().directory;
                let is_same =
                    |it: &&Issued| it.digest == Digest::of(&[secret_at(it.created).as_bytes()]);
                let mut tokens = directory.issued_to(&request.principal, Form::Bearer);
                tokens.find(is_same).map(|it| view_of(directory, it))
            };
            if let Some(earlier) = earlier {
                let is_fresh = Timestamp::now().duration_since(earlier.created) < SECRET_SHOWN_FOR;
                let token = is_fresh.then(|| secret_at(earlier.created));
                return Ok(TokenView { token, ..earlier });
            }
            let (mut issued, _) = prepare(&session, request.clone())?;
            let secret = secret_at(issued.created);
            issued.digest = Digest::of(&[secret.as_bytes()]);
            store(&session, issued, secret).await
        })
        .await
}

/// The time is part of it, so that a request that is sent again cannot bring back a secret that was revoked.
fn secret_for(session: &Session, request: &TokenRequest, key: &str, created: Timestamp) -> String {
    let caller = shown_token(session).unwrap_or_else(|| session.asker());
    let bytes = session.services.codes.token_bytes(&[
        caller.as_bytes(),
        key.as_bytes(),
        &serde_json::to_vec(request).unwrap_or_default(),
        &created.as_nanosecond().to_be_bytes(),
    ]);
    Issued::secret_of(&bytes)
}

/// Makes the record and its secret, if the caller may have them.
fn prepare(session: &Session, request: TokenRequest) -> ControlResult<(Issued, String)> {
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
    Ok((issued, token))
}

async fn store(session: &Session, issued: Issued, secret: String) -> ControlResult<TokenView> {
    let services = &session.services;
    let record = PolicyRecord::Token(issued.clone());
    services.policy.record(vec![record]).await?;
    let holder = Party::Member(issued.principal.clone());
    let root = Channel::root();
    services
        .audit
        .note_grant(&session.caller, AuditAction::Token, &root, &holder);
    Ok(TokenView {
        token: Some(secret),
        ..view_of(&services.policy.read().directory, &issued)
    })
}

/// Lists the caller's own tokens or, for an administrator, all, with the console's sessions. Those
/// in the settings are not listed.
pub fn list(session: &Session) -> ControlResult<ListPage<TokenView>> {
    let live = live_tokens(session)?;
    let directory = &session.services.policy.read().directory;
    Ok(ListPage {
        items: live.iter().map(|it| view_of(directory, it)).collect(),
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
        .map(|issued| view_of(directory, issued))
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
        .map(|issued| view_of(directory, issued))
        .collect();
    views.sort_by_key(|view| view.created);
    views
}

fn view_of(directory: &Directory, issued: &Issued) -> TokenView {
    TokenView {
        id: issued.id(),
        token: None,
        principal: issued.principal.clone(),
        label: issued.label.clone(),
        issuer: issued.issuer.clone(),
        created: issued.created,
        expires: directory.end_of(issued),
    }
}
