//! Who is who: principals, their addresses, and how far a claimed name is believed.

mod caller;
mod change;
mod copy;
mod disabled;
mod issued;
mod packed;
mod people;
mod scheme;
mod source;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::caller::{Assumption, Doubt};
pub use self::caller::{Caller, Claim, Proof};
pub(crate) use self::change::{Alarm, DirectoryChange};
pub use self::copy::DirectoryCopy;
pub(crate) use self::disabled::Disabled;
pub use self::disabled::DisabledCause;
pub(crate) use self::issued::{Form, Issued};
pub use self::scheme::Scheme;
pub use self::source::{
    DirectoryEntries, DirectorySettings, DirectorySource, GroupEntry, PersonEntry,
};
use super::error::PolicyError;
use crate::model::{
    Address, Digest, GroupName, MAX_NAME_BYTES, Party, PrincipalName, SettingError,
};
use crate::runtime::{Secret, SecretSource, StartError};

const SESSION_SCHEME: &str = "web";
const MIN_TOKEN_BYTES: usize = 16;

/// A `[principal.NAME]` table.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PrincipalSettings {
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    groups: Vec<GroupName>,
    addresses: Vec<Address>,
    public_key: Option<String>,
    admin: bool,
}

#[derive(Debug, Default)]
struct Profile {
    token: Option<SecretSource>,
    groups: Vec<GroupName>,
    addresses: Vec<Address>,
    public_key: Option<[u8; 32]>,
    admin: bool,
}

/// What each principal's `token_file` held when it was read.
#[derive(Debug, Default)]
pub struct TokenFiles(pub(crate) Vec<(PrincipalName, Secret)>);

/// The site's principals, and the addresses and tokens that stand for them.
#[derive(Debug, Default)]
pub struct Directory {
    schemes: Vec<Scheme>,
    profiles: BTreeMap<PrincipalName, Profile>,
    holders: HashMap<Address, PrincipalName>,
    /// The groups that the settings define.
    members: HashMap<GroupName, Vec<PrincipalName>>,
    source: Option<DirectorySettings>,
    copy: Option<Arc<DirectoryCopy>>,
    disabled: BTreeMap<PrincipalName, Disabled>,
    /// The addresses that those who are disabled have had, by digest.
    former_holders: HashMap<Digest, PrincipalName>,
    /// The tokens in the settings. They are kept by digest, so that the time of a look-up says
    /// nothing about a token.
    tokens: HashMap<Digest, PrincipalName>,
    pub(crate) issued: HashMap<Digest, Issued>,
    /// Addresses joined by proof, in both directions.
    provers: HashMap<Address, PrincipalName>,
    proved: HashMap<PrincipalName, Vec<Address>>,
}

impl Directory {
    pub fn new(mut schemes: Vec<Scheme>) -> Self {
        for scheme in &mut schemes {
            scheme.home = scheme.home.as_deref().map(|home| scheme.spell(home));
        }
        Self {
            schemes,
            ..Self::default()
        }
    }

    /// Keeps all that was decided or copied at run time.
    pub(crate) fn take_settings(&mut self, settings: Self) {
        self.schemes = settings.schemes;
        self.profiles = settings.profiles;
        self.holders = settings.holders;
        self.members = settings.members;
        self.source = settings.source;
        self.tokens = settings.tokens;
    }

    pub fn add(
        &mut self,
        name: PrincipalName,
        settings: PrincipalSettings,
    ) -> Result<(), SettingError> {
        let PrincipalSettings {
            token,
            token_file,
            groups,
            addresses,
            public_key,
            admin,
        } = settings;
        let token = SecretSource::choose("token", token, token_file)?;
        if let Some(SecretSource::Inline(token)) = &token {
            self.add_token(&name, token)
                .map_err(|why| SettingError::new("token", why))?;
        }
        let public_key = public_key.as_deref().map(read_public_key).transpose()?;
        let addresses = addresses
            .iter()
            .map(|address| self.add_address(&name, address))
            .collect::<Result<_, _>>()
            .map_err(|why| SettingError::new("addresses", why))?;
        for group in &groups {
            self.members
                .entry(group.clone())
                .or_default()
                .push(name.clone());
        }
        let profile = Profile {
            token,
            groups,
            addresses,
            public_key,
            admin,
        };
        self.profiles.insert(name, profile);
        Ok(())
    }

    fn add_address(
        &mut self,
        holder: &PrincipalName,
        written: &Address,
    ) -> Result<Address, PolicyError> {
        let address = self.spell_address(written)?;
        match self.holders.insert(address.clone(), holder.clone()) {
            Some(other) if other != *holder => Err(PolicyError::AddressTaken {
                address,
                holder: other,
            }),
            _ => Ok(address),
        }
    }

    fn add_token(&mut self, holder: &PrincipalName, token: &Secret) -> Result<(), PolicyError> {
        let token = token.expose();
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(PolicyError::WeakToken {
                least: MIN_TOKEN_BYTES,
            });
        }
        let digest = Digest::of(&[token.as_bytes()]);
        match self.tokens.insert(digest, holder.clone()) {
            Some(other) => Err(PolicyError::SharedToken(other)),
            None => Ok(()),
        }
    }

    /// The tokens that must be read from files.
    pub(crate) fn token_files(&self) -> impl Iterator<Item = (&PrincipalName, &SecretSource)> {
        let tokens = self
            .profiles
            .iter()
            .filter_map(|(name, profile)| Some((name, profile.token.as_ref()?)));
        tokens.filter(|(_, source)| matches!(source, SecretSource::File(_)))
    }

    pub(crate) fn add_token_files(
        &mut self,
        TokenFiles(tokens): &TokenFiles,
    ) -> Result<(), StartError> {
        for (name, token) in tokens {
            self.add_token(name, token)
                .map_err(|why| StartError::new(format!("principal.{name}.token_file: {why}")))?;
        }
        Ok(())
    }

    /// One person's address, as the protocol itself would spell it.
    pub(crate) fn spell_address(&self, written: &Address) -> Result<Address, PolicyError> {
        let address = self.spell_pattern(written)?;
        self.check_case(&address)?;
        if !address.name().contains('@') || address.name().contains('*') {
            return Err(PolicyError::NotOneAddress {
                written: written.to_string(),
            });
        }
        Ok(address)
    }

    /// An address or pattern from the settings, as the protocol itself would spell it.
    pub(crate) fn spell_pattern(&self, written: &Address) -> Result<Address, PolicyError> {
        let Some(scheme) = self.scheme_of(written) else {
            let known: Vec<_> = self.schemes.iter().map(|scheme| scheme.name).collect();
            return Err(PolicyError::SchemelessAddress {
                written: written.to_string(),
                known,
            });
        };
        Ok(Address::new(scheme.name, &scheme.spell(written.name())))
    }

    /// Refuses an address whose domain differs from the site's own only in case.
    pub(crate) fn check_case(&self, address: &Address) -> Result<(), PolicyError> {
        let home = self
            .scheme_of(address)
            .and_then(|scheme| scheme.home.as_deref());
        match (address.name().rsplit_once('@'), home) {
            (Some((_, domain)), Some(home))
                if domain != home && domain.eq_ignore_ascii_case(home) =>
            {
                Err(PolicyError::DomainCase {
                    scheme: address.scheme().into(),
                    home: home.into(),
                    written: domain.into(),
                })
            }
            _ => Ok(()),
        }
    }

    /// Principals whom no entry can name. What holds for both holds for the site's people as such.
    pub(crate) fn unnamed_members(&self) -> [Caller; 2] {
        // Two lengths tell `*` from a row of `?`.
        [1, 2].map(|length| self.member(&PrincipalName::unwritable(length)))
    }

    pub(crate) fn public_key_of(&self, name: &PrincipalName) -> Option<[u8; 32]> {
        self.profiles.get(name)?.public_key
    }

    /// Joins an address to the principal that proved it, or to nobody.
    pub(crate) fn set_prover(&mut self, address: &Address, prover: Option<PrincipalName>) {
        if let Some(earlier) = self.provers.remove(address)
            && let Some(addresses) = self.proved.get_mut(&earlier)
        {
            addresses.retain(|proved| proved != address);
        }
        if let Some(prover) = prover {
            let addresses = self.proved.entry(prover.clone()).or_default();
            addresses.push(address.clone());
            self.provers.insert(address.clone(), prover);
        }
    }

    pub(crate) fn proved_by(&self, name: &PrincipalName) -> &[Address] {
        self.proved.get(name).map_or(&[], Vec::as_slice)
    }

    /// A party as the rules see it today.
    pub(crate) fn caller_for(&self, party: &Party) -> Caller {
        match party {
            Party::Member(name) => self.member(name),
            Party::Outsider(address) => outsider(address.clone()),
        }
    }

    /// Decides how much of a claim to believe.
    pub(crate) fn identify(&self, claim: Claim) -> Caller {
        let scheme = self.scheme_of(&claim.address);
        let verified = match &claim.proof {
            Proof::None => false,
            Proof::Checked | Proof::Trusted => true,
            Proof::VouchedBy(by) | Proof::Confided { by, .. } => {
                scheme.is_some_and(|scheme| scheme.is_under_home(by))
            }
        };
        let pseudonym = match &claim.proof {
            Proof::Confided { pseudonym, .. } => {
                let unproved = Claim {
                    address: pseudonym.clone(),
                    proof: Proof::None,
                    ..claim.clone()
                };
                Some(Box::new(self.identify(unproved).sender))
            }
            _ => None,
        };
        let mut caller = if verified {
            self.holder_of(claim.address)
        } else {
            let local = scheme.and_then(|scheme| scheme.local_part(&claim.address));
            let handle = claim.handle.or(local.map(str::to_owned));
            let mut caller = Caller::unverified(claim.address);
            caller.sender.handle = handle.map(shorten);
            caller
        };
        caller.sender.name = claim.name.map(shorten);
        caller.pseudonym = pseudonym;
        caller.via = scheme.map(|scheme| scheme.name);
        caller.is_on_trust = claim.proof == Proof::Trusted;
        caller.admin &= !caller.is_on_trust;
        caller
    }

    pub(crate) fn holder_of(&self, address: Address) -> Caller {
        let address = match self.scheme_of(&address) {
            Some(scheme) => Address::new(scheme.name, &scheme.spell(address.name())),
            None => address,
        };
        let mut caller = match self.principal_at(&address) {
            Some(name) => self.member(&name),
            None => outsider(address.clone()),
        };
        if self.may_learn_holder_of(&address) {
            caller.doubt = Doubt::Identity;
        }
        caller.sender.address = address;
        caller
    }

    /// The schemes by which a secret may be sent.
    pub(crate) fn private_schemes(&self) -> impl Iterator<Item = &Scheme> {
        self.schemes.iter().filter(|scheme| scheme.is_private)
    }

    /// The principal that another system means by a bare name, or by `NAME@DOMAIN` in any protocol.
    pub(crate) fn principal_called(&self, name: &str) -> Option<PrincipalName> {
        let in_scheme =
            |scheme: &Scheme| self.principal_at(&Address::new(scheme.name, &scheme.spell(name)));
        name.parse()
            .ok()
            .or_else(|| self.spelled_as(name))
            .or_else(|| self.schemes.iter().find_map(in_scheme))
    }

    /// The name of one of the schemes that people's addresses have.
    pub(crate) fn scheme_named(&self, name: &str) -> Result<&'static str, PolicyError> {
        let names = || self.schemes.iter().map(|scheme| scheme.name);
        let found = names().find(|known| known.eq_ignore_ascii_case(name));
        found.ok_or_else(|| PolicyError::UnknownScheme {
            written: name.into(),
            known: names().collect(),
        })
    }

    pub(crate) fn scheme_of(&self, address: &Address) -> Option<&Scheme> {
        self.schemes
            .iter()
            .find(|scheme| scheme.name == address.scheme())
    }
}

fn outsider(address: Address) -> Caller {
    let mut outsider = Caller::unverified(address.clone());
    outsider.sender.verified = true;
    Caller {
        addresses: vec![address],
        ..outsider
    }
}

fn read_public_key(written: &str) -> Result<[u8; 32], SettingError> {
    let why = "expected an Ed25519 key: 32 bytes in base64url, without padding";
    let key = BASE64_URL_SAFE_NO_PAD
        .decode(written)
        .ok()
        .and_then(|key| key.try_into().ok());
    key.ok_or_else(|| SettingError::new("public_key", why))
}

fn shorten(mut name: String) -> String {
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    name
}

#[cfg(test)]
pub(crate) mod tests {
    use jiff::Timestamp;

    use super::*;

    pub(crate) fn directory() -> Directory {
        let mut directory = Directory::new(vec![
            Scheme {
                name: "realm",
                ignores_case: false,
                is_private: false,
                tag_mark: None,
                home: Some("EXAMPLE.ORG".into()),
            },
            Scheme {
                name: "chat",
                ignores_case: true,
                is_private: true,
                tag_mark: None,
                home: Some("Example.org".into()),
            },
        ]);
        let frank = r#"token = "0123456789abcdef"
                       groups = ["ops"]
                       addresses = ["chat:Frank@elsewhere.example"]"#;
        directory
            .add("frank".parse().unwrap(), toml::from_str(frank).unwrap())
            .unwrap();
        directory
    }

    pub(crate) fn identify(address: &str, proof: Proof) -> Caller {
        directory().identify(Claim {
            address: address.parse().unwrap(),
            proof,
            name: None,
            handle: None,
        })
    }

    fn label(address: &str, proof: Proof) -> String {
        identify(address, proof).sender.label()
    }

    #[test]
    fn equal_lower_case_local_names_are_one_principal() {
        assert_eq!(label("realm:alice@EXAMPLE.ORG", Proof::Checked), "alice");
        assert_eq!(label("chat:ALICE@example.org", Proof::Checked), "alice");
        assert_eq!(
            label("chat:frank@elsewhere.example", Proof::Checked),
            "frank"
        );
        for other in [
            "realm:Alice@EXAMPLE.ORG",
            "realm:alice/root@EXAMPLE.ORG",
            "realm:alice@example.org",
            "realm:anyone@EXAMPLE.ORG",
        ] {
            let caller = identify(other, Proof::Checked);
            assert!(
                caller.sender.verified && caller.principal().is_none(),
                "{other}"
            );
        }
    }

    #[test]
    fn an_unproved_name_brings_nothing_with_it() {
        let caller = identify("realm:frank@EXAMPLE.ORG", Proof::None);
        assert_eq!(caller.sender.label(), "frank (unverified)");
        assert!(
            caller.principal().is_none() && caller.groups.is_empty() && caller.addresses.is_empty()
        );
    }

    #[test]
    fn only_the_sites_own_services_can_vouch() {
        let vouched = |by: &str| label("chat:alice@example.org", Proof::VouchedBy(by.into()));
        assert_eq!(vouched("rooms.example.org"), "alice");
        assert_eq!(vouched("example.org"), "alice");
        assert_eq!(vouched("badexample.org"), "alice (unverified)");
    }

    #[test]
    fn a_token_stands_for_all_of_its_holders_addresses() {
        let frank = directory()
            .bearer_of("0123456789abcdef", Timestamp::now())
            .unwrap();
        let addresses: Vec<_> = frank.addresses.iter().map(Address::as_str).collect();
        assert_eq!(
            addresses,
            [
                "realm:frank@EXAMPLE.ORG",
                "chat:frank@example.org",
                "chat:frank@elsewhere.example"
            ]
        );
        assert!(
            directory()
                .bearer_of("0123456789abcdeF", Timestamp::now())
                .is_none()
        );
    }
}
