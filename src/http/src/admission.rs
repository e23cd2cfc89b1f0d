//! What holds for every request: where it comes from, and how much it may ask.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use ipnet::Ipv6Net;
use url::Url;
use windrose_core::model::PrincipalName;
use windrose_core::policy::Caller;
use windrose_core::runtime::RateLimit;

use crate::capacity::{Capacity, ReaderSlots};
use crate::{Problem, Settings};

/// A caller may use this much of their rate at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, Hash)]
enum RateKey {
    Principal(PrincipalName),
    Anonymous(IpAddr),
}

pub(crate) struct Admission {
    pub(crate) settings: Settings,
    rate_limit: Option<RateLimit<RateKey>>,
}

/// The server attaches this to each request, so that extractors can apply the limits.
#[derive(Clone)]
pub(crate) struct RequestContext {
    pub(crate) admission: Arc<Admission>,
    pub(crate) capacity: Arc<Capacity>,
    pub(crate) from: IpAddr,
    /// Its connection is from a trusted proxy.
    pub(crate) is_proxied: bool,
}

impl Admission {
    pub(crate) fn new(settings: Settings) -> Self {
        let rate_limit = settings
            .rate_limit
            .map(|rate| RateLimit::new(rate.get(), BURST));
        Self {
            settings,
            rate_limit,
        }
    }

    pub(crate) fn is_proxy(&self, address: IpAddr) -> bool {
        self.settings
            .trusted_proxies
            .iter()
            .any(|network| network.contains(address))
    }

    /// Each proxy adds its own client at the end, so all before the first stranger may be forged.
    pub(crate) fn client_behind(
        &self,
        peer: IpAddr,
        headers: &HeaderMap,
    ) -> Result<IpAddr, Problem> {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(','));
        let mut client = peer;
        while let Some(hop) = hops.next()
            && self.is_proxy(client)
        {
            let unreadable = |_| {
                Problem::bad_request("X-Forwarded-For must hold bare IP addresses; check the proxy")
            };
            let address: IpAddr = hop.trim().parse().map_err(unreadable)?;
            client = address.to_canonical();
        }
        Ok(client)
    }

    /// A browser lets any page post to us, from inside whatever network its user is in.
    pub(crate) fn check_origin(&self, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        let header = |name: &str| {
            headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let is_ours = |origin: &str| {
            if let Some((_, authority)) = origin.split_once("://")
                && let Some(host) = header(HOST.as_str())
                && authority.eq_ignore_ascii_case(host)
            {
                return true;
            }
            let public = self
                .settings
                .public_url()
                .and_then(|url| Url::parse(url).ok());
            public.is_some_and(|url| url.origin().ascii_serialization() == origin)
        };
        let is_own_page = match header("sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            None => header(ORIGIN.as_str()).is_none_or(is_ours),
        };
        if !method.is_safe() && !is_own_page {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "a page of another origin may not write here; call from a server",
            ));
        }
        Ok(())
    }
}

impl<S: Sync> FromRequestParts<S> for ReaderSlots {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let context = parts.extensions.get::<RequestContext>();
        let context = context.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok(Self(Arc::clone(&context.capacity)))
    }
}

impl RequestContext {
    pub(crate) fn count(&self, caller: &Caller) -> Result<(), Problem> {
        let Admission {
            settings,
            rate_limit,
        } = &*self.admission;
        let (Some(rate), Some(limit)) = (settings.rate_limit, rate_limit) else {
            return Ok(());
        };
        let key = match caller.principal() {
            Some(name) => RateKey::Principal(name.clone()),
            None => RateKey::Anonymous(client_network(self.from)),
        };
        if !limit.admits(key) {
            let why = format!(
                "a caller may make {rate} requests a second; slow down, or send events in arrays"
            );
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        Ok(())
    }
}

/// Returns the user whom a trusted proxy says that it has signed in.
pub fn proxied_user(parts: &Parts) -> Result<Option<&str>, Problem> {
    let Some(context) = parts.extensions.get::<RequestContext>() else {
        return Ok(None);
    };
    let header = match &context.admission.settings.user_header {
        Some(header) if context.is_proxied => header.as_str(),
        _ => return Ok(None),
    };
    let mut names = parts
        .headers
        .get_all(header)
        .into_iter()
        .map(|name| str::from_utf8(name.as_bytes()));
    match (names.next(), names.next()) {
        (None, _) => Ok(None),
        (Some(Ok(name)), None) => match name.trim() {
            // Apache writes "(null)" for a variable that is not set.
            "" | "(null)" => Ok(None),
            name => Ok(Some(name)),
        },
        _ => Err(Problem::bad_request(format!(
            "{header} must name one user; have the proxy replace it, not add to it"
        ))),
    }
}

/// One IPv6 customer has a whole /64.
pub(crate) fn client_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).network().into(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admission(settings: serde_json::Value) -> Arc<Admission> {
        Arc::new(Admission::new(serde_json::from_value(settings).unwrap()))
    }

    #[test]
    fn only_a_listed_proxy_is_believed() {
        let admission = admission(json!({"trusted_proxies": ["10.0.0.0/8"]}));
        let client = |peer: &str, chain: &str| {
            let headers = HeaderMap::from_iter([(
                "x-forwarded-for".parse().unwrap(),
                chain.parse().unwrap(),
            )]);
            admission
                .client_behind(peer.parse().unwrap(), &headers)
                .ok()
                .map(|client| client.to_string())
        };
        assert_eq!(client("192.0.2.1", "10.0.0.1").unwrap(), "192.0.2.1");
        assert_eq!(
            client("10.0.0.1", "junk, 127.0.0.1, 192.0.2.7, 10.0.0.2").unwrap(),
            "192.0.2.7"
        );
        assert_eq!(client("10.0.0.1", "unknown"), None);
    }

    #[test]
    fn one_customers_addresses_count_as_one() {
        let holder = |address: &str| client_network(address.parse().unwrap());
        assert_eq!(holder("2001:db8::1"), holder("2001:db8::2"));
        assert_ne!(holder("2001:db8::1"), holder("2001:db8:0:1::1"));
        assert_ne!(holder("192.0.2.1"), holder("192.0.2.2"));
    }
}
