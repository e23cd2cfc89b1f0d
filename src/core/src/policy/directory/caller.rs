//! Who is asking, and how far that is proved.

use std::net::IpAddr;

use crate::model::{
    ANONYMOUS_SCHEME, Address, Digest, LINK_SCHEME, Name, Party, PrincipalName, Sender,
};

/// What a protocol says about the author of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub address: Address,
    pub proof: Proof,
    /// Free text, such as a signature.
    pub name: Option<String>,
    /// What the author is called there, if that is not their address.
    pub handle: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proof {
    None,
    /// The adapter checked it.
    Checked,
    /// The operator has chosen to take it on trust. It counts in lists, and holds no other right.
    Trusted,
    /// A service at this domain says so. It is believed if it is the site's own.
    VouchedBy(String),
    /// A service vouches for the name, but has told only the gateway. The name serves the rules,
    /// and readers get `pseudonym`.
    Confided {
        by: String,
        pseudonym: Address,
    },
}

/// Someone who asks for something, with all that the rules may ask about them.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(crate) sender: Sender,
    /// What is recorded in place of `sender`, if their name was confided.
    pub(crate) pseudonym: Option<Box<Sender>>,
    /// Every address that they are known to hold: none, if they are not verified.
    pub(crate) addresses: Vec<Address>,
    pub(crate) groups: Vec<Name>,
    pub(crate) admin: bool,
    /// Their name rests on [`Proof::Trusted`].
    pub(crate) is_on_trust: bool,
    pub(crate) network_address: Option<IpAddr>,
    /// The scheme of the protocol that they come by, whatever name they claim.
    pub(crate) via: Option<&'static str>,
    pub(crate) link: Option<Name>,
    /// They subscribe to the channel in question.
    pub(crate) is_subscriber: bool,
    /// The token or session that they showed, which may be revoked while they wait.
    pub(crate) token: Option<Digest>,
}

impl Caller {
    /// Someone who has proved nothing.
    pub(crate) fn unverified(address: Address) -> Self {
        Self {
            sender: Sender {
                address,
                principal: None,
                name: None,
                handle: None,
                verified: false,
            },
            pseudonym: None,
            addresses: Vec::new(),
            groups: Vec::new(),
            admin: false,
            is_on_trust: false,
            network_address: None,
            via: None,
            link: None,
            is_subscriber: false,
            token: None,
        }
    }

    pub fn anonymous() -> Self {
        Self::unverified(Address::new(ANONYMOUS_SCHEME, "anonymous"))
    }

    pub(crate) fn gateway() -> Self {
        Self::of_sender(Sender::gateway())
    }

    /// Makes a caller that serves only for recording in a sender's name. It brings none of their
    /// rights.
    pub(crate) fn of_sender(sender: Sender) -> Self {
        Self {
            sender,
            ..Self::anonymous()
        }
    }

    /// The sender of what comes in by a link and has no author.
    pub(crate) fn link(link: &Name) -> Self {
        Self {
            link: Some(link.clone()),
            ..Self::unverified(Address::new(LINK_SCHEME, link.as_str()))
        }
    }

    #[must_use]
    pub fn calling_from(self, address: IpAddr) -> Self {
        Self {
            network_address: Some(address.to_canonical()),
            ..self
        }
    }

    /// Adds the free text that they sign with.
    #[must_use]
    pub fn named(mut self, name: Option<String>) -> Self {
        self.sender.name = name.map(super::shorten);
        self
    }

    pub fn principal(&self) -> Option<&PrincipalName> {
        self.sender.principal.as_ref()
    }

    /// See [`Sender::label`].
    pub fn label(&self) -> String {
        self.shown().label()
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }

    pub fn party(&self) -> Option<Party> {
        self.sender.party()
    }

    /// What events and audit entries say of them.
    pub(crate) fn shown(&self) -> &Sender {
        self.pseudonym.as_deref().unwrap_or(&self.sender)
    }

    /// Whether they can apply, hold a grant and own a channel.
    pub(crate) fn is_proved(&self) -> bool {
        self.sender.verified && !self.is_on_trust
    }

    /// Their principal's name, and their name in each protocol.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let principal = self.principal().map(PrincipalName::as_str);
        let in_protocols = self.addresses.iter().map(Address::name);
        principal.into_iter().chain(in_protocols)
    }
}
