//! Telling a repeated submission from a new one.

use super::Reference;
use super::draft::Draft;
use crate::model::{Attachment, Content, Digest, MessageName, Party};
use crate::policy::Caller;

/// How a repeat is recognized. A repeat is answered as the first submission was, and stores
/// nothing.
#[derive(Debug, Clone, Default)]
pub enum Dedupe {
    #[default]
    None,
    /// The id that the protocol gave the whole submission.
    NativeId(Vec<u8>),
    /// One such id for each draft, in their order. Only the drafts that are new are stored.
    NativeIds(Vec<Vec<u8>>),
    /// A key that the sender chose. The submission is refused if the key was used for other drafts.
    IdempotencyKey(Vec<u8>),
}

/// Drafts that are stored together or not at all.
pub(super) struct Group {
    pub(super) drafts: Vec<Draft>,
    /// The key includes the caller's address, so that nobody can suppress another's events.
    pub(super) key: Option<Digest>,
    pub(super) fingerprint: Option<Digest>,
}

impl Dedupe {
    pub(super) fn into_groups(self, caller: &Caller, drafts: Vec<Draft>) -> Vec<Group> {
        match self {
            Self::None => vec![Group {
                drafts,
                key: None,
                fingerprint: None,
            }],
            Self::NativeId(id) => vec![Group::with_id(caller, drafts, &id)],
            Self::NativeIds(ids) => {
                let mut groups = Vec::with_capacity(drafts.len());
                for (draft, id) in drafts.into_iter().zip(ids) {
                    groups.push(Group::with_id(caller, vec![draft], &id));
                }
                groups
            }
            Self::IdempotencyKey(key) => vec![Group::with_idempotency_key(caller, drafts, &key)],
        }
    }
}

impl Group {
    /// Stores hold the keys of earlier releases, so what goes into one never changes.
    fn with_id(caller: &Caller, drafts: Vec<Draft>, id: &[u8]) -> Self {
        let mut parts = vec![caller.sender.address.as_str().as_bytes(), id];
        if caller.party().is_none() {
            // Callers without a name may share an address, and choose the same id for different
            // words.
            parts.extend(drafts.iter().map(|draft| draft.content.text.as_bytes()));
        }
        let key = Some(Digest::of(&parts));
        Self {
            drafts,
            key,
            fingerprint: None,
        }
    }

    fn with_idempotency_key(caller: &Caller, drafts: Vec<Draft>, key: &[u8]) -> Self {
        let fingerprint = fingerprint_of(key, &drafts);
        if caller.party().is_some() {
            return Self {
                fingerprint: Some(fingerprint),
                ..Self::with_id(caller, drafts, key)
            };
        }
        // Callers without a name cannot know which keys others have used, so all that they say is
        // part of the key.
        let id = if drafts.iter().all(is_text_alone) {
            key
        } else {
            fingerprint.as_bytes()
        };
        Self::with_id(caller, drafts, id)
    }
}

fn is_text_alone(draft: &Draft) -> bool {
    if draft.recipient.is_some() || draft.reference.is_some() {
        return false;
    }
    let text_alone = Content {
        text: draft.content.text.clone(),
        ..Content::default()
    };
    draft.content == text_alone
}

/// The key keeps anybody who finds this in the store from trying guesses at the words.
fn fingerprint_of(key: &[u8], drafts: &[Draft]) -> Digest {
    let digests: Vec<Digest> = drafts.iter().map(digest_of).collect();
    let mut parts = vec![key];
    parts.extend(digests.iter().map(|digest| &digest.as_bytes()[..]));
    Digest::of(&parts)
}

fn digest_of(draft: &Draft) -> Digest {
    let Content {
        subject,
        text,
        action,
        tags,
        key,
        thread,
        payload,
        attachments,
        jws,
    } = &draft.content;
    let recipient = draft.recipient.as_ref().map(Party::to_string);
    // A gateway that tries again sends what is left of the `ttl`, so a gateway's `ttl` is left out.
    let ttl = match draft.ttl {
        Some(ttl) if draft.trail.is_none() => Some(ttl.as_nanos().to_be_bytes()),
        _ => None,
    };
    let media_type = payload
        .as_ref()
        .map(|payload| payload.media_type.as_bytes());
    let payload = payload.as_ref().map(|payload| &payload.bytes[..]);
    let [reply_to, replaces] = match &draft.reference {
        Some(Reference::ReplyTo(MessageName::Id(id))) => [Some(&id.as_bytes()[..]), None],
        Some(Reference::Replaces(MessageName::Id(id))) => [None, Some(&id.as_bytes()[..])],
        _ => [None, None],
    };
    let optional: [(&str, Option<&[u8]>); 11] = [
        ("subject", subject.as_ref().map(String::as_bytes)),
        ("key", key.as_ref().map(String::as_bytes)),
        ("thread", thread.as_ref().map(String::as_bytes)),
        ("type", media_type),
        ("payload", payload),
        ("jws", jws.as_ref().map(String::as_bytes)),
        ("recipient", recipient.as_ref().map(String::as_bytes)),
        ("ttl", ttl.as_ref().map(|bytes| &bytes[..])),
        ("action", action.then_some(&[])),
        ("reply_to", reply_to),
        ("replaces", replaces),
    ];
    let mut parts = vec![text.as_bytes()];
    for (name, value) in optional {
        if let Some(value) = value {
            parts.extend([name.as_bytes(), value]);
        }
    }
    for tag in tags {
        parts.extend([b"tag", tag.as_bytes()]);
    }
    let files: Vec<Digest> = attachments
        .iter()
        .map(|attachment| digest_of_attachment(attachment, draft))
        .collect();
    for file in &files {
        parts.extend([b"attachment", &file.as_bytes()[..]]);
    }
    Digest::of(&parts)
}

fn digest_of_attachment(attachment: &Attachment, draft: &Draft) -> Digest {
    let hash = attachment.hash().map(|hash| hash.to_string());
    // A gateway signs its URLs anew for each try, and its public URL may have changed meanwhile.
    let url = attachment.href().filter(|_| draft.trail.is_none());
    let source = hash.as_deref().or(url).unwrap_or_default();
    let info = &attachment.info;
    Digest::of(&[info.name(), info.media_type(), source].map(str::as_bytes))
}
