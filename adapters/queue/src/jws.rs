//! Signed events: compact JWS with Ed25519 (RFC 7515, RFC 8037).

use aws_lc_rs::error::Unspecified;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL, Engine};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use windrose_core::format::files::placeholders;
use windrose_core::model::{Channel, Content, EventId, Party, PrincipalName};

use crate::event_fields::{FieldsError, reference, signed_draft};

const ALGORITHM: &str = "EdDSA";
/// Libraries add these. They stay in the JWS, and mean nothing to us.
const JWT_CLAIMS: [&str; 7] = ["iss", "sub", "aud", "exp", "nbf", "iat", "jti"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwsError {
    #[error("this is not a compact JWS of a JSON object with a `channel`, signed with EdDSA")]
    Malformed,
    #[error("the signature was not made with the sender's `public_key`")]
    Forged,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Generate(#[from] Unspecified),
    #[error("it holds no Ed25519 private key in PEM; `windrose keygen` makes one")]
    NotEd25519,
}

/// Why an event cannot be shown to be what its sender signed.
#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("it is not signed")]
    Unsigned,
    #[error("its sender has no public key")]
    NoKey,
    #[error(transparent)]
    Jws(#[from] JwsError),
    #[error(transparent)]
    Fields(#[from] FieldsError),
    #[error("it does not say what was signed")]
    Altered,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    crit: Option<Value>,
}

/// What was signed.
#[derive(Debug)]
pub(crate) struct Signed {
    pub(crate) channel: Channel,
    pub(crate) fields: Map<String, Value>,
}

pub(crate) fn verify(jws: &str, key: &[u8]) -> Result<Signed, JwsError> {
    let decode = |part: &str| BASE64_URL.decode(part).map_err(|_| JwsError::Malformed);
    let (covered, signature) = jws.rsplit_once('.').ok_or(JwsError::Malformed)?;
    let (header, payload) = covered.split_once('.').ok_or(JwsError::Malformed)?;
    let header: Header =
        serde_json::from_slice(&decode(header)?).map_err(|_| JwsError::Malformed)?;
    if !matches!(&*header.alg, ALGORITHM | "Ed25519") || header.crit.is_some() {
        return Err(JwsError::Malformed);
    }
    UnparsedPublicKey::new(&ED25519, key)
        .verify(covered.as_bytes(), &decode(signature)?)
        .map_err(|_| JwsError::Forged)?;

    let mut fields: Map<String, Value> =
        serde_json::from_slice(&decode(payload)?).map_err(|_| JwsError::Malformed)?;
    let channel = fields
        .remove("channel")
        .and_then(|it| Channel::deserialize(it).ok())
        .ok_or(JwsError::Malformed)?;
    fields.retain(|name, _| !JWT_CLAIMS.contains(&name.as_str()));
    Ok(Signed { channel, fields })
}

/// A publisher's private key.
pub struct PublisherKey(Ed25519KeyPair);

impl PublisherKey {
    /// Makes a new key, in PKCS #8 and PEM.
    pub fn generate_pem() -> Result<String, KeyError> {
        let document = Ed25519KeyPair::generate()?.to_pkcs8v1()?;
        Ok(format!(
            "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
            BASE64_STANDARD.encode(document)
        ))
    }

    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let pem = text.trim_start_matches('\u{feff}').as_bytes();
        let document = PrivatePkcs8KeyDer::from_pem_slice(pem).map_err(|_| KeyError::NotEd25519)?;
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(document.secret_pkcs8_der());
        pair.map(Self).map_err(|_| KeyError::NotEd25519)
    }

    /// Returns the key in the form that a principal's `public_key` takes.
    pub fn public_key(&self) -> String {
        BASE64_URL.encode(self.0.public_key())
    }

    pub fn sign(&self, event: &Value) -> String {
        let header = BASE64_URL.encode(format!(r#"{{"alg":"{ALGORITHM}"}}"#));
        let payload = BASE64_URL.encode(event.to_string());
        let covered = format!("{header}.{payload}");
        let signature = BASE64_URL.encode(self.0.sign(covered.as_bytes()));
        format!("{covered}.{signature}")
    }
}

/// Publishers' public keys (RFC 7517).
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Jwks {
    keys: Vec<Jwk>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Jwk {
    /// The principal.
    kid: String,
    kty: String,
    crv: String,
    alg: String,
    r#use: String,
    x: String,
}

impl Jwks {
    pub(crate) fn of(keys: Vec<(PrincipalName, [u8; 32])>) -> Self {
        let jwk = |(name, key): (PrincipalName, [u8; 32])| Jwk {
            kid: name.to_string(),
            kty: "OKP".into(),
            crv: "Ed25519".into(),
            alg: ALGORITHM.into(),
            r#use: "sig".into(),
            x: BASE64_URL.encode(key),
        };
        Self {
            keys: keys.into_iter().map(jwk).collect(),
        }
    }

    /// Checks that its sender signed an event, as the API shows it, and signed just what it says.
    ///
    /// It gives the event without the attachment that the gateway makes of a payload, whose URL nobody has signed.
    pub fn check(&self, event: &Value) -> Result<Value, VerifyError> {
        let jws = event["jws"].as_str().ok_or(VerifyError::Unsigned)?;
        let key = self
            .keys
            .iter()
            .find(|key| event["sender"]["principal"] == *key.kid);
        let key = key
            .and_then(|key| BASE64_URL.decode(&key.x).ok())
            .ok_or(VerifyError::NoKey)?;
        let Signed { channel, fields } = verify(jws, &key)?;
        let mut draft = signed_draft(fields, jws)?;
        let signed = &mut draft.content;
        if signed.text.is_empty() {
            signed.text = placeholders(&signed.attachments);
        }
        let mut event = event.clone();
        if signed.payload.is_some()
            && signed.attachments.is_empty()
            && let Some(fields) = event.as_object_mut()
        {
            fields.remove("attachments");
        }
        let same_channel = Channel::deserialize(&event["channel"]).is_ok_and(|it| it == channel);
        let same_content = Content::deserialize(&event).is_ok_and(|it| it == draft.content);
        let recipient = Option::<Party>::deserialize(&event["recipient"]);
        let same_recipient = recipient.is_ok_and(|it| it == draft.recipient);
        let shown = |field: &str| Option::<EventId>::deserialize(&event[field]).ok();
        let same_reference = match (shown("replaces"), shown("reply_to")) {
            (Some(replaces), Some(reply_to)) => {
                reference(replaces, reply_to) == draft.reference
                    && !(replaces.is_some() && reply_to.is_some())
            }
            _ => false,
        };
        if !(same_channel && same_content && same_recipient && same_reference) {
            return Err(VerifyError::Altered);
        }
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_event_holds_only_as_it_was_signed() {
        let key = PublisherKey::from_pem(&PublisherKey::generate_pem().unwrap()).unwrap();
        let jwks = Jwks::of(vec![(
            "ann".parse().unwrap(),
            key.0.public_key().as_ref().try_into().unwrap(),
        )]);
        let jws = key.sign(&json!({"channel": "help", "text": "hi", "iat": 1}));
        let event =
            json!({"channel": "Help", "text": "hi", "sender": {"principal": "ann"}, "jws": jws});
        jwks.check(&event).unwrap();
        let unsigned = format!(
            "{}.{}.",
            BASE64_URL.encode(r#"{"alg":"none"}"#),
            jws.split('.').nth(1).unwrap()
        );
        for (field, value) in [
            ("text", json!("ho")),
            ("channel", json!("ops")),
            ("tags", json!(["a"])),
            ("attachments", json!([{"url": "https://b.example/a"}])),
            ("recipient", json!("bob")),
            ("sender", json!({"principal": "bob"})),
            ("jws", json!(unsigned)),
            ("jws", Value::Null),
        ] {
            let mut changed = event.clone();
            changed[field] = value;
            assert!(jwks.check(&changed).is_err(), "{field}");
        }
    }
}
