//! Who is asking, and how far that is proved.

use jiff::Timestamp;
use std::net::IpAddr;

use crate::model::{
    ANONYMOUS_SCHEME, Address, Digest, GroupName, LINK_SCHEME, Name, Party, PrincipalName, Sender,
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
    pub(crate) groups: Vec<GroupName>,
    /// The entry `authenticated` stands for them.
    pub(crate) is_authenticated: bool,
    /// They were disabled when they were identified.
    pub(crate) is_disabled: bool,
    pub(crate) doubt: Doubt,
    pub(crate) assumption: Assumption,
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
    /// When the proof that they showed ends, if that is no token of their own.
    pub(crate) expires: Option<Timestamp>,
}

/// What is not known of a caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// They are in a group of each of these names, and other groups have the same.
    Groups(Vec<GroupName>),
    /// There is no copy of the directory yet, so their groups and their addresses in one scheme are unknown.
    Entry { address_scheme: &'static str },
    /// There is no copy yet, and that may say whose their address is.
    Identity,
}

/// How the rules take an entry that may or may not stand for a caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assumption {
    /// It denies them, and does not admit them.
    Worst,
    /// It admits them, and does not deny them. This serves only to find out whether the doubt matters.
    Best,
}

impl Caller {
    /// Someone who has proved nothing.
    pub(crate) fn unverified(address: Address) -> Self {
        Self::of_sender(Sender {
            address,
            principal: None,
            name: None,
            handle: None,
            verified: false,
        })
    }

    /// Makes a caller that has a sender's name, and none of their addresses or groups.
    pub(crate) fn of_sender(sender: Sender) -> Self {
        Self {
            sender,
            pseudonym: None,
            addresses: Vec::new(),
            groups: Vec::new(),
            is_authenticated: false,
            is_disabled: false,
            doubt: Doubt::Groups(Vec::new()),
            assumption: Assumption::Worst,
            admin: false,
            is_on_trust: false,
            network_address: None,
            via: None,
            link: None,
            is_subscriber: false,
            token: None,
            expires: None,
        }
    }

    pub fn anonymous() -> Self {
        Self::unverified(Address::new(ANONYMOUS_SCHEME, "anonymous"))
    }

    pub(crate) fn gateway() -> Self {
        Self::of_sender(Sender::gateway())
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

    /// Has the URLs of files that they are given end with their proof.
    #[must_use]
    pub fn until(self, expires: Timestamp) -> Self {
        Self {
            expires: Some(expires),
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

    /// Whether they were disabled when they were identified.
    pub fn is_disabled(&self) -> bool {
        self.is_disabled
    }

    pub fn party(&self) -> Option<Party> {
        self.sender.party()
    }

    pub(crate) fn awaits_directory(&self) -> bool {
        !matches!(self.doubt, Doubt::Groups(_))
    }

    /// The same caller as the directory's first copy may show them at best, while that is awaited.
    pub(crate) fn at_best(&self) -> Option<Self> {
        (self.awaits_directory() && self.assumption == Assumption::Worst).then(|| Self {
            assumption: Assumption::Best,
            ..self.clone()
        })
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
