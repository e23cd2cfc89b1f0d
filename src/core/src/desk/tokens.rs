//! Bearer tokens that are issued at run time.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Desk, Listed, Objection, carry_out, check_length, end_after};
use crate::identity::Issued;
use crate::state::Fact;
use crate::{Digest, PrincipalName};

/// A request for a token.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenWish {
    pub principal: PrincipalName,
    pub label: Option<String>,
    /// Seconds. Absent, it lasts until it is revoked.
    pub ttl: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TokenView {
    id: String,
    /// Shown once, when it is issued.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    principal: PrincipalName,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[schemars(with = "String")]
    created: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    expires: Option<Timestamp>,
}

impl Desk {
    /// Only an administrator may: a token that could make another would outlive its own end.
    pub async fn issue_token(self, TokenWish { principal, label, ttl }: TokenWish) -> Answer<TokenView> {
        self.require_admin()?;
        check_length("label", label.as_deref())?;
        let token = format!("wr_{}", hex::encode(rand::random::<[u8; 24]>()));
        let (digest, expires) = (Digest::of(&[token.as_bytes()]), end_after("ttl", ttl)?);
        let issued = Issued { digest, principal, label, created: Timestamp::now(), expires };
        carry_out(self.shared_turn().await, async move {
            self.core.record(vec![Fact::Token(issued.clone())]).await?;
            Ok(TokenView { token: Some(token), ..view_of(issued) })
        })
        .await
    }

    /// The caller's own or, for an administrator, all. Those in the settings are not listed.
    pub fn tokens(&self) -> Answer<Listed<TokenView>> {
        Ok(Listed { items: self.live_tokens()?.into_iter().map(view_of).collect(), next: None })
    }

    pub async fn revoke_token(self, id: String) -> Answer<()> {
        carry_out(self.shared_turn().await, async move {
            let issued = self.live_tokens()?.into_iter().find(|issued| id_of(issued).eq_ignore_ascii_case(&id));
            Ok(self.core.erase(vec![Fact::Token(issued.ok_or(Objection::NotFound("token"))?)]).await?)
        })
        .await
    }

    fn live_tokens(&self) -> Answer<Vec<Issued>> {
        self.party()?;
        let (state, now) = (self.core.state.read(), Timestamp::now());
        let may_see = |issued: &&Issued| self.caller.admin || self.caller.principal() == Some(&issued.principal);
        let mut live: Vec<Issued> = state
            .directory
            .issued
            .values()
            .filter(may_see)
            .filter(|issued| !issued.has_expired(now))
            .cloned()
            .collect();
        live.sort_by_key(|issued| issued.created);
        Ok(live)
    }
}

fn id_of(issued: &Issued) -> String {
    format!("{:016x}", issued.digest.short())
}

fn view_of(issued: Issued) -> TokenView {
    let id = id_of(&issued);
    let Issued { principal, label, created, expires, .. } = issued;
    TokenView { id, token: None, principal, label, created, expires }
}
