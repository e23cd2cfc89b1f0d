//! The secrets that stand for a principal: bearer tokens, browsers' sessions and sign-in links.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, Doubt};
use super::{Directory, SESSION_SCHEME};
use crate::model::{Address, Digest, PrincipalName};

/// A secret that was issued at run time. Only its digest is kept.
#[derive(Debug, Clone)]
pub(crate) struct Issued {
    pub(crate) digest: Digest,
    pub(crate) form: Form,
    pub(crate) principal: PrincipalName,
    pub(crate) label: Option<String>,
    pub(crate) created: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    /// The tokens that it was got with. It ends with any of them.
    pub(crate) parent_tokens: Vec<Digest>,
    /// Where the link that it came by was sent. It ends when the address is no longer its
    /// principal's.
    pub(crate) sent_to: Option<Address>,
    /// The administrator who has issued it for somebody else.
    pub(crate) issuer: Option<PrincipalName>,
}

/// What a secret is for. One form is never accepted in place of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Form {
    Bearer,
    Session,
    Link,
}

impl Issued {
    /// Makes a new secret, and gives it beside its record.
    pub(crate) fn new(
        form: Form,
        principal: PrincipalName,
        expires: Option<Timestamp>,
    ) -> (Self, String) {
        let secret = Self::secret_of(&rand::random::<[u8; 24]>());
        let digest = Digest::of(&[secret.as_bytes()]);
        let created = Timestamp::now();
        let issued = Self {
            digest,
            form,
            principal,
            label: None,
            created,
            expires,
            parent_tokens: Vec::new(),
            sent_to: None,
            issuer: None,
        };
        (issued, secret)
    }

    pub(crate) fn secret_of(bytes: &[u8]) -> String {
        format!("wr_{}", hex::encode(bytes))
    }

    /// What people call it by. It does not give the secret away.
    pub(crate) fn id(&self) -> String {
        Self::id_of(self.digest)
    }

    pub(crate) fn id_of(digest: Digest) -> String {
        format!("{:016x}", digest.short())
    }

    fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

impl Directory {
    pub(crate) fn bearer_of(&self, token: &str, now: Timestamp) -> Option<Caller> {
        let digest = Digest::of(&[token.as_bytes()]);
        let name = match self.tokens.get(&digest) {
            Some(_) => self.holder_of_digest(digest, now)?,
            None => &self.shown(token, Form::Bearer, now)?.principal,
        };
        Some(Caller {
            token: Some(digest),
            ..self.member(name)
        })
    }

    /// A principal in a browser.
    pub(crate) fn signed_in(&self, name: &PrincipalName, session: Option<Digest>) -> Caller {
        let mut caller = Caller {
            token: session,
            ..self.member(name)
        };
        caller.sender.address = Address::new(SESSION_SCHEME, name.as_str());
        caller
    }

    pub(crate) fn shown(&self, secret: &str, form: Form, now: Timestamp) -> Option<&Issued> {
        let issued = self.issued.get(&Digest::of(&[secret.as_bytes()]))?;
        let holds = self.holder_of_digest(issued.digest, now).is_some();
        (issued.form == form && holds).then_some(issued)
    }

    pub(crate) fn is_live(&self, issued: &Issued, now: Timestamp) -> bool {
        let holds = |digest: &Digest| {
            self.tokens.get(digest) == Some(&issued.principal)
                || self
                    .issued
                    .get(digest)
                    .is_some_and(|parent| !parent.has_expired(now))
        };
        let is_theirs =
            |address: &Address| self.principal_at(address).as_ref() == Some(&issued.principal);
        !issued.has_expired(now)
            && issued.sent_to.iter().all(is_theirs)
            && issued.parent_tokens.iter().all(holds)
    }

    /// When it ends by itself, or with a token that it was got with.
    pub(crate) fn end_of(&self, issued: &Issued) -> Option<Timestamp> {
        let parents = issued.parent_tokens.iter();
        let ends = parents.filter_map(|digest| self.issued.get(digest)?.expires);
        ends.chain(issued.expires).min()
    }

    /// Whose token or session has this digest, while it holds and they are not disabled.
    pub(crate) fn holder_of_digest(
        &self,
        digest: Digest,
        now: Timestamp,
    ) -> Option<&PrincipalName> {
        let issued = || {
            let live = self
                .issued
                .get(&digest)
                .filter(|issued| self.is_live(issued, now));
            live.map(|issued| &issued.principal)
        };
        let holder = self.tokens.get(&digest).or_else(issued)?;
        self.disabled(holder).is_none().then_some(holder)
    }

    /// Whether what a caller showed still holds.
    pub(crate) fn still_admits(&self, caller: &Caller, now: Timestamp) -> bool {
        caller.token.is_none_or(|digest| {
            let holder = self.holder_of_digest(digest, now);
            holder.is_some() && holder == caller.principal()
        })
    }

    /// The same caller as the settings now describe them, unless what they showed has ended.
    pub(crate) fn renewed(&self, caller: &Caller, now: Timestamp) -> Option<Caller> {
        let mut caller = caller.clone();
        if let Some(name) = caller.principal() {
            let member = self.member(name);
            caller.addresses = member.addresses;
            caller.groups = member.groups;
            caller.is_authenticated = member.is_authenticated;
            caller.is_disabled = member.is_disabled;
            // Who they are was settled when they came.
            if caller.doubt != Doubt::Identity {
                caller.doubt = member.doubt;
            }
            caller.admin &= member.admin;
        }
        self.still_admits(&caller, now).then_some(caller)
    }

    pub(crate) fn issued_to<'a>(
        &'a self,
        name: &'a PrincipalName,
        form: Form,
    ) -> impl Iterator<Item = &'a Issued> {
        self.issued
            .values()
            .filter(move |issued| issued.form == form && issued.principal == *name)
    }

    /// The digests of the bearer tokens that hold, the one in the settings first.
    pub(crate) fn tokens_of(&self, name: &PrincipalName, now: Timestamp) -> Vec<Digest> {
        let listed = self
            .tokens
            .iter()
            .filter(|(_, holder)| *holder == name)
            .map(|(digest, _)| *digest);
        let issued = self
            .issued_to(name, Form::Bearer)
            .filter(|issued| self.is_live(issued, now));
        listed.chain(issued.map(|issued| issued.digest)).collect()
    }

    pub(crate) fn has_token_in_settings(&self, name: &PrincipalName) -> bool {
        self.profiles
            .get(name)
            .is_some_and(|profile| profile.token.is_some())
    }

    pub(crate) fn has_token(&self, name: &PrincipalName) -> bool {
        let has_any =
            self.has_token_in_settings(name) || self.issued_to(name, Form::Bearer).next().is_some();
        has_any && self.disabled(name).is_none()
    }
}

impl Caller {
    pub(crate) fn is_signed_in(&self) -> bool {
        self.sender.address.scheme() == SESSION_SCHEME
    }
}
