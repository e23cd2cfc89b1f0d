//! The names under which people from outside the realm send personals, and are answered.

/// BarnOwl's reply cuts a name at a `.` or a `/` before its `@`, and would so go to somebody else.
const ESCAPES: [(&str, &str); 3] = [("%", "%25"), (".", "%2E"), ("/", "%2F")];

pub(super) fn escape(address: &str) -> String {
    let (local, domain) = address.split_at(address.find('@').unwrap_or(0));
    let mut local = local.to_owned();
    for (plain, escaped) in ESCAPES {
        local = local.replace(plain, escaped);
    }
    local + domain
}

pub(super) fn unescape(name: &str) -> String {
    let mut address = name.to_owned();
    for (plain, escaped) in ESCAPES.into_iter().rev() {
        address = address.replace(escaped, plain);
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_nothing_that_a_client_would_cut_off() {
        let address = "xmpp:j.doe%2E@far.example";
        assert_eq!(escape(address), "xmpp:j%2Edoe%252E@far.example");
        assert_eq!(unescape(&escape(address)), address);
    }
}
