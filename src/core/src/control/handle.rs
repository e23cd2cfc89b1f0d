//! Finding out who a caller is, and what else needs no caller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use super::error::ControlResult;
use super::hooks::HookService;
use super::services::Services;
use super::session::Session;
use super::sign_in;
use super::sign_in::SignInMethod;
use super::subscriptions::SubscribeRequest;
use crate::log::store::Extent;
use crate::model::{Address, Channel, Cursor, Digest, Event, Party, PrincipalName};
use crate::policy::{Availability, Caller, Claim, DefaultSubscription, Form, ItemRules};

/// Where sessions are opened.
#[derive(Clone)]
pub struct Control {
    pub(crate) services: Arc<Services>,
}

impl Control {
    /// Who holds a bearer token, if anybody does.
    pub fn bearer_of(&self, token: &str) -> Option<Caller> {
        let state = self.services.policy.read();
        state.directory.bearer_of(token, Timestamp::now())
    }

    /// Stands for the token that a caller showed, so that what they sign over to others can end
    /// with it.
    pub fn token_digest_of(&self, caller: &Caller) -> Option<Digest> {
        if caller.token.is_some() {
            return caller.token;
        }
        let state = self.services.policy.read();
        let tokens = state
            .directory
            .tokens_of(caller.principal()?, Timestamp::now());
        tokens.first().copied()
    }

    /// Stands for the bearer token that a caller showed, or signed in with. One who signed in by a link or by the
    /// site's sign-on has none.
    pub fn bearer_digest_of(&self, caller: &Caller) -> Option<Digest> {
        if !caller.is_signed_in() {
            return self.token_digest_of(caller);
        }
        let state = self.services.policy.read();
        let session = state.directory.issued.get(&caller.token?)?;
        session.parent_tokens.last().copied()
    }

    /// Identifies one who shows rights that were signed over with a token that still holds. They
    /// are no administrator.
    pub fn acting_for(
        &self,
        principal: &PrincipalName,
        is_theirs: impl Fn(Digest) -> bool,
    ) -> Option<Caller> {
        let directory = &self.services.policy.read().directory;
        let tokens = directory.tokens_of(principal, Timestamp::now());
        let token = tokens.into_iter().find(|token| is_theirs(*token))?;
        directory.holder_of_digest(token, Timestamp::now())?;
        Some(Caller {
            admin: false,
            token: Some(token),
            ..directory.member(principal)
        })
    }

    /// The Ed25519 keys that principals sign events with.
    pub fn public_keys(&self) -> Vec<(PrincipalName, [u8; 32])> {
        let directory = &self.services.policy.read().directory;
        directory
            .listed()
            .filter_map(|name| Some((name.clone(), directory.public_key_of(name)?)))
            .collect()
    }

    pub fn public_key_of(&self, principal: &PrincipalName) -> Option<[u8; 32]> {
        let state = self.services.policy.read();
        state.directory.public_key_of(principal)
    }

    /// Waits until all that other gateways had stored can be seen here. It fails if this one is cut
    /// off from them.
    pub async fn catch_up(&self, extent: Extent) -> ControlResult<()> {
        match self.services.log.store.shared() {
            Some(shared) => Ok(shared.catch_up(extent).await?),
            None => Ok(()),
        }
    }

    /// Fails if this gateway is cut off from the others, and so may have outdated rules.
    pub fn require_current(&self) -> ControlResult<()> {
        Ok(self.services.log.require_current()?)
    }

    /// Whether other gateways use the same store.
    pub fn is_clustered(&self) -> bool {
        !self.services.log.is_alone()
    }

    /// The newest event's cursor.
    pub fn head(&self) -> Cursor {
        self.services.log.head()
    }

    /// Decides how much of a claim to believe.
    pub fn identify(&self, claim: Claim) -> Caller {
        self.services.policy.read().directory.identify(claim)
    }

    /// A party's address in one protocol, if it has one.
    pub fn address_of(&self, party: &Party, scheme: &str) -> Option<Address> {
        let caller = self.services.policy.read().directory.caller_for(party);
        let mut addresses = caller.addresses;
        // The last address is taken, since one that somebody named is likelier to exist than one
        // that the home domain implies.
        addresses.retain(|address| address.scheme() == scheme);
        addresses.pop()
    }

    /// Whom somebody means by a typed name: a principal's, or an address with its scheme.
    pub fn party_called(&self, typed: &str) -> Option<Party> {
        let state = self.services.policy.read();
        let Ok(written) = typed.parse::<Address>() else {
            let name = state.directory.principal_called(typed);
            let name = name.or_else(|| PrincipalName::in_any_case(typed).ok());
            return name.map(Party::Member);
        };
        let address = state.directory.spell_address(&written).ok()?;
        state.directory.holder_of(address).party()
    }

    pub fn session(&self, caller: Caller) -> Session {
        Session {
            services: Arc::clone(&self.services),
            caller,
            keeps_nameless: false,
        }
    }

    /// The states in which an endpoint takes news.
    pub fn news_while(&self, endpoint: &Address) -> BTreeSet<Availability> {
        self.services.policy.read().news_while(endpoint)
    }

    /// Whether to send an event now, or to report it as [`crate::Outcome::Unread`]. Personal ones
    /// never wait, and nor does what has no words to read later.
    pub fn is_welcome(&self, event: &Event, endpoint: &Address, reader: Availability) -> bool {
        !event.is_broadcast() || !event.has_words() || self.news_while(endpoint).contains(&reader)
    }

    /// The site's default subscriptions, for an outlet that asks for them.
    pub fn default_requests(&self) -> Vec<SubscribeRequest> {
        let request = |default: &DefaultSubscription| SubscribeRequest {
            depth: default.depth,
            audience: default.audience,
            filter: default.filter.clone(),
            ..SubscribeRequest::new(default.channel.clone(), None)
        };
        let setup = self.services.policy.setup();
        setup
            .defaults
            .iter()
            .map(|(_, default)| request(default))
            .collect()
    }

    /// Whether `owners` is set on a channel or above it.
    pub fn has_owners(&self, channel: &Channel) -> bool {
        self.services.policy.read().rules.has_owners(channel)
    }

    pub fn item_rules(&self, channel: &Channel) -> ItemRules {
        self.services.policy.read().rules.item_rules(channel)
    }

    pub fn session_of(&self, secret: &str) -> Option<Caller> {
        let directory = &self.services.policy.read().directory;
        let issued = directory.shown(secret, Form::Session, Timestamp::now())?;
        // Release 0.1 opened such sessions.
        if issued.principal.is_gateways() {
            return None;
        }
        Some(directory.signed_in(&issued.principal, Some(issued.digest)))
    }

    /// Identifies a name that the site's own sign-on has checked.
    pub fn signed_on(&self, name: &str) -> Option<Caller> {
        let directory = &self.services.policy.read().directory;
        let principal = directory.principal_called(name)?;
        if principal.is_gateways() || directory.disabled(&principal).is_some() {
            return None;
        }
        Some(directory.signed_in(&principal, None))
    }

    pub fn hooks(&self) -> ControlResult<Arc<dyn HookService>> {
        self.services.hooks.get()
    }

    pub fn sign_in_methods(&self) -> Vec<SignInMethod> {
        let state = self.services.policy.read();
        let method = |scheme: &'static str| {
            Some(SignInMethod {
                scheme,
                protocol: state.carriers.get(scheme)?.protocol,
            })
        };
        state
            .directory
            .private_schemes()
            .filter_map(|scheme| method(scheme.name))
            .collect()
    }

    /// Whom a link would sign in. Asking does not use it up.
    pub fn holder_of_link(&self, secret: &str) -> Option<PrincipalName> {
        let state = self.services.policy.read();
        let link = state
            .directory
            .shown(secret, Form::Link, Timestamp::now())?;
        Some(link.principal.clone())
    }

    /// The secret of a link, for the operator to hand over.
    pub async fn invite(&self, principal: PrincipalName, life: Duration) -> ControlResult<String> {
        sign_in::issue_link(&self.services, principal, life, None).await
    }

    /// Marks each change of subscriptions, grants, channels or tokens.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.services.policy.changes.subscribe()
    }
}

impl AsRef<Self> for Control {
    fn as_ref(&self) -> &Self {
        self
    }
}
