//! Signing in at a browser: with a token, by a link, or on another system's word.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use super::notices::Notice;
use super::{Answer, Desk, Objection, Office, carry_out};
use crate::gateway::Core;
use crate::identity::{Form, Issued};
use crate::state::Fact;
use crate::{Address, Caller, Party, PrincipalName};

pub const SESSION_LIFE: Duration = Duration::from_secs(14 * 86_400);
/// As long as the allowance for an address, so that whoever uses that up has left its holder a link that works.
pub const LINK_LIFE: Duration = Duration::from_secs(3600);
/// Of one principal. The oldest gives way.
const MAX_SESSIONS: usize = 32;

/// A protocol by which a sign-in link can be sent.
#[derive(Debug, Clone, Copy)]
pub struct Way {
    pub scheme: &'static str,
    pub protocol: &'static str,
}

impl Office {
    pub fn session_of(&self, secret: &str) -> Option<Caller> {
        let directory = &self.core.state.read().directory;
        let session = directory.shown(secret, Form::Session, Timestamp::now())?;
        Some(directory.signed_in(&session.principal, Some(session.digest)))
    }

    /// For a name that the site's own sign-on has checked.
    pub fn signed_on(&self, name: &str) -> Option<Caller> {
        let directory = &self.core.state.read().directory;
        Some(directory.signed_in(&directory.principal_called(name).filter(|name| name.as_str() != "windrose")?, None))
    }

    pub fn ways_to_sign_in(&self) -> Vec<Way> {
        let state = self.core.state.read();
        let way = |scheme: &'static str| Some(Way { scheme, protocol: state.carriers.get(scheme)?.protocol });
        state.directory.private_schemes().filter_map(|scheme| way(scheme.name)).collect()
    }

    /// Whom a link would sign in. Asking does not use it up.
    pub fn holder_of_link(&self, secret: &str) -> Option<PrincipalName> {
        Some(self.core.state.read().directory.shown(secret, Form::Link, Timestamp::now())?.principal.clone())
    }

    /// The secret of a link, for the operator to hand over.
    pub async fn invite(&self, principal: PrincipalName, life: Duration) -> Answer<String> {
        self.core.issue_link(principal, life, None).await
    }

    /// Marks each change of subscriptions, grants, channels or tokens.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.core.changes.subscribe()
    }
}

impl Desk {
    /// Gives the secret of a session, which ends with the token.
    pub async fn sign_in_with_token(self, token: String) -> Answer<String> {
        carry_out(self.core.shared_turn().await?, async move {
            let (principal, warrants) = {
                let directory = &self.core.state.read().directory;
                let bearer = directory.bearer_of(&token, Timestamp::now());
                let (principal, digest) = (bearer.and_then(|bearer| bearer.sender.principal.zip(bearer.token)))
                    .ok_or_else(|| {
                        self.false_proof("that token is wrong or has ended; check it, or ask for another")
                    })?;
                let earlier = directory.issued.get(&digest).into_iter().flat_map(|issued| &issued.warrants);
                (principal, earlier.copied().chain([digest]).collect())
            };
            let (session, secret) = new_session(principal);
            self.open_session(Issued { warrants, ..session }).await.map(|()| secret)
        })
        .await
    }

    /// Uses the link up, and gives the secret of a session.
    pub async fn sign_in_by_link(self, secret: String) -> Answer<String> {
        carry_out(self.core.turn_alone().await?, async move {
            let link = self.core.state.read().directory.shown(&secret, Form::Link, Timestamp::now()).cloned();
            let link = link.ok_or_else(|| self.false_proof("that link is used up or too old; ask for a new one"))?;
            let (session, secret) = new_session(link.principal.clone());
            let session = Issued { sent_to: link.sent_to.clone(), ..session };
            self.core.erase(vec![Fact::Token(link)]).await?;
            self.open_session(session).await.map(|()| secret)
        })
        .await
    }

    pub async fn sign_out(self) -> Answer<()> {
        carry_out(self.core.shared_turn().await?, async move { self.end_session().await }).await
    }

    /// Sends `url` with a secret at its end, if the address is a principal's. The answer does not tell whether it is.
    pub fn send_sign_in_link(&self, typed: &Address, url: String) -> Answer<()> {
        let (to, principal) = {
            let state = self.core.state.read();
            let scheme = state.directory.private_schemes().find(|scheme| scheme.name == typed.scheme());
            let scheme = scheme.ok_or_else(|| Objection::Invalid("no link is sent that way; choose another".into()))?;
            let at_home = scheme.home.as_ref().filter(|_| !typed.name().contains('@'));
            let whole =
                at_home.map_or(typed.clone(), |home| Address::new(scheme.name, &format!("{}@{home}", typed.name())));
            let to = state.person_at(&state.spell_endpoint(&whole)?);
            (to.clone(), state.directory.principal_at(&to))
        };
        self.core.codes.ration_links(&self.asker(), &to)?;
        self.core.spawn(async move |core| {
            if let Some(principal) = principal
                && let Err(error) = core.send_link(principal, to, &url).await
            {
                tracing::error!(%error, "cannot send a sign-in link");
            }
        });
        Ok(())
    }

    /// The same caller as the settings now describe them, unless what they showed has ended.
    pub fn renewed(&self) -> Option<Self> {
        self.core.require_current().ok()?;
        let caller = self.core.state.read().directory.renewed(&self.caller, Timestamp::now())?;
        Some(Self { caller, ..self.clone() })
    }

    async fn end_session(&self) -> Answer<()> {
        let shown = self.caller.token.and_then(|digest| self.core.state.read().directory.issued.get(&digest).cloned());
        let session = shown.filter(|issued| issued.form == Form::Session);
        Ok(self.core.erase(session.into_iter().map(Fact::Token).collect()).await?)
    }

    /// It takes the place of the one that the browser had.
    async fn open_session(&self, session: Issued) -> Answer<()> {
        self.end_session().await?;
        self.core.open_session(session).await
    }

    fn false_proof(&self, why: &str) -> Objection {
        self.note_false_proof();
        Objection::Invalid(why.into())
    }
}

impl Core {
    async fn open_session(&self, session: Issued) -> Answer<()> {
        let mut open: Vec<Issued> =
            self.state.read().directory.issued_to(&session.principal, Form::Session).cloned().collect();
        open.sort_by_key(|session| std::cmp::Reverse(session.created));
        self.erase(open.into_iter().skip(MAX_SESSIONS - 1).map(Fact::Token).collect()).await?;
        Ok(self.record(vec![Fact::Token(session)]).await?)
    }

    async fn issue_link(&self, principal: PrincipalName, life: Duration, sent_to: Option<Address>) -> Answer<String> {
        let (link, secret) = Issued::new(Form::Link, principal, Some(end_of(life)));
        Ok(self.record(vec![Fact::Token(Issued { sent_to, ..link })]).await.map(|()| secret)?)
    }

    async fn send_link(self: &Arc<Self>, principal: PrincipalName, to: Address, url: &str) -> Answer<()> {
        let _turn = self.shared_turn().await?;
        let subject = format!("Sign in to Windrose as {principal}");
        let secret = self.issue_link(principal, LINK_LIFE, Some(to.clone())).await?;
        let advice = format!("Open {url}{secret} within an hour.\nIf you did not ask for this, give it to nobody.");
        self.open_endpoint(&to).await?;
        let notice = Notice { tag: "sign-in", subject, advice, ttl: Some(LINK_LIFE), ..Notice::default() };
        Ok(self.tell(Party::Outsider(to), &notice).await?)
    }
}

fn new_session(principal: PrincipalName) -> (Issued, String) {
    let (session, secret) = Issued::new(Form::Session, principal, Some(end_of(SESSION_LIFE)));
    (Issued { label: Some("Signed in to the console".into()), ..session }, secret)
}

fn end_of(life: Duration) -> Timestamp {
    Timestamp::now().checked_add(life).unwrap_or(Timestamp::MAX)
}
