//! Other people's addresses: `NAME@DOMAIN`, perhaps with `?digest=PERIOD`.

use std::time::Duration;

use windrose_core::model::Address;
use windrose_core::policy::{Claim, EndpointError, ParsedEndpoint, Proof};

use crate::SCHEME;

const MAX_ADDRESS_BYTES: usize = 254;
const MAX_LOCAL_BYTES: usize = 64;
const PERIODS: [(&str, Duration); 2] = [
    ("hourly", Duration::from_secs(3600)),
    ("daily", Duration::from_secs(86_400)),
];

#[derive(Debug, thiserror::Error)]
#[error("mail to {0} would come straight back here; give a mailbox elsewhere")]
struct OwnDomain(String);

pub(crate) fn parse(name: &str) -> Result<ParsedEndpoint, EndpointError> {
    let Some(mailbox) = spell_mailbox(mailbox_in(name)) else {
        return Err(EndpointError::malformed(
            "write a mail address as mailto:NAME@DOMAIN",
        ));
    };
    if !name.contains('?') {
        return Ok(ParsedEndpoint::plain(mailbox));
    }
    let Some(period) = period_in(name) else {
        return Err(EndpointError::malformed(
            "end it in ?digest=hourly, ?digest=daily, or a time up to a day such as ?digest=15m",
        ));
    };
    Ok(ParsedEndpoint {
        person: Some(mailbox.clone()),
        digest_period: Some(period),
        ..ParsedEndpoint::plain(format!("{mailbox}?digest={}", spell_period(period)))
    })
}

fn spell_period(period: Duration) -> String {
    match PERIODS.iter().find(|(_, named)| *named == period) {
        Some((word, _)) => (*word).to_owned(),
        None => humantime::format_duration(period)
            .to_string()
            .replace(' ', ""),
    }
}

/// Accepts only a plain address, which is safe in a header and in an envelope as it stands.
pub(crate) fn spell_mailbox(written: &str) -> Option<String> {
    let is_plain = |it: char| it.is_alphanumeric() || "#$&'+-/=^_`{|}~".contains(it);
    let (local, domain) = written.rsplit_once('@')?;
    let is_dotted = local
        .split('.')
        .all(|atom| !atom.is_empty() && atom.chars().all(is_plain));
    let mailbox = format!("{}@{}", local.to_lowercase(), spell_domain(domain)?);
    let fits = local.len() <= MAX_LOCAL_BYTES && mailbox.len() <= MAX_ADDRESS_BYTES;
    (is_dotted && fits).then_some(mailbox)
}

pub(crate) fn spell_domain(written: &str) -> Option<String> {
    idna::domain_to_ascii_strict(written).ok()
}

pub(crate) fn mailbox_in(name: &str) -> &str {
    name.split_once('?').map_or(name, |(mailbox, _)| mailbox)
}

pub(crate) fn period_in(name: &str) -> Option<Duration> {
    let (_, query) = name.split_once('?')?;
    let query = query.to_ascii_lowercase();
    let written = query.strip_prefix("digest=")?;
    if let Some((_, period)) = PERIODS.iter().find(|(word, _)| *word == written) {
        return Some(*period);
    }
    let period = humantime::parse_duration(written).ok()?;
    let is_sane = (1..=86_400).contains(&period.as_secs()) && period.subsec_nanos() == 0;
    is_sane.then_some(period)
}

pub(crate) fn of_remote(remote: &str, our_domain: &str) -> Result<String, EndpointError> {
    let address = remote
        .parse::<Address>()
        .ok()
        .filter(|address| address.scheme() == SCHEME);
    let parsed = parse(address.as_ref().map_or("", Address::name))?;
    vet(&parsed.name, our_domain)?;
    Ok(parsed.name)
}

pub(crate) fn vet(name: &str, our_domain: &str) -> Result<(), EndpointError> {
    if domain_of(mailbox_in(name)) == our_domain {
        return Err(EndpointError::refused(OwnDomain(our_domain.into())));
    }
    Ok(())
}

pub(crate) fn domain_of(mailbox: &str) -> &str {
    mailbox.rsplit_once('@').map_or("", |(_, domain)| domain)
}

pub(crate) fn address(name: &str) -> Address {
    Address::new(SCHEME, name)
}

/// Returns the claim of somebody who has shown that they read what is sent there.
pub(crate) fn proved(mailbox: &str) -> Claim {
    Claim {
        address: address(mailbox),
        proof: Proof::Checked,
        name: None,
        handle: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_one_spelling() {
        assert_eq!(
            parse("Alice+x@Bücher.Example").unwrap().name,
            "alice+x@xn--bcher-kva.example"
        );
        assert_eq!(
            parse("a@b.example?Digest=60m").unwrap().name,
            "a@b.example?digest=hourly"
        );
        assert_eq!(
            parse("a@b.example?digest=90s").unwrap().name,
            "a@b.example?digest=1m30s"
        );
    }

    #[test]
    fn nothing_but_one_plain_mailbox_is_taken() {
        let wrong = [
            "",
            "a",
            "a@",
            "@b",
            "a@b\r\nRCPT TO:<c@d>",
            "a@b,c@d",
            "<a@b>",
            "a b@c",
            "a%c@b",
            "c!a@b",
            "a..b@c",
        ];
        for wrong in wrong
            .into_iter()
            .chain(["a@b?bcc=c@d", "a@b?digest=2d", "a@[127.0.0.1]"])
        {
            assert!(parse(wrong).is_err(), "{wrong:?}");
        }
    }
}
