//! One ACL file as a list of the rules.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::{Imported, Line};
use crate::SCHEME;

enum AclError {
    /// It matches nobody on zephyrd either.
    MatchesNobody(&'static str),
    Inexpressible,
    /// zephyrd then refuses everybody.
    BadAddress,
}

/// The list never lets in anybody whom the file keeps out.
pub(crate) fn list_of(lines: &[Line]) -> Imported<Vec<String>> {
    let mut list = Imported::<Vec<String>>::default();
    let mut is_closed = false;
    for line in lines {
        let written: Vec<u8> = line
            .bytes
            .iter()
            .copied()
            .filter(|byte| !byte.is_ascii_whitespace())
            .collect();
        let is_denial = written.starts_with(b"!");
        let entry = match str::from_utf8(&written) {
            Ok(written) => entry_for(written),
            Err(_) => Err(AclError::Inexpressible),
        };
        let remark = match entry {
            Ok(entry) => {
                list.result.push(entry);
                continue;
            }
            Err(AclError::MatchesNobody(why)) => format!("left out, since {why}"),
            Err(AclError::Inexpressible) if !is_denial => {
                "left out, since only `*` and `?` are wildcards here and names are UTF-8; list these names by hand"
                    .into()
            }
            Err(AclError::Inexpressible) => {
                is_closed = true;
                "this denial cannot be written with `*` and `?`, so the list lets nobody in; write it by hand".into()
            }
            Err(AclError::BadAddress) => {
                is_closed = true;
                "this is not @A.B.C.D[/BITS], so the list lets nobody in; mend it and import again".into()
            }
        };
        list.remarks.push(line.remark(remark));
    }
    if is_closed {
        list.result.clear();
    }
    list
}

fn entry_for(line: &str) -> Result<String, AclError> {
    let denied = line.strip_prefix('!');
    match (denied, denied.unwrap_or(line).strip_prefix('@')) {
        // On zephyrd an address let in only Zephyr's clients. A denial may as well hold for every
        // protocol.
        (None, Some(network)) => Ok(format!("via:{SCHEME}:{}", read_network(network)?)),
        (Some(_), Some(network)) => Ok(format!("!net:{}", read_network(network)?)),
        (None, None) => pattern_for(line),
        (Some(who), None) => Ok(format!("!{}", pattern_for(who)?)),
    }
}

fn read_network(written: &str) -> Result<Ipv4Net, AclError> {
    let network = written
        .parse()
        .or_else(|_| written.parse::<Ipv4Addr>().map(Ipv4Net::from));
    network
        .map(|network| network.trunc())
        .map_err(|_| AclError::BadAddress)
}

fn pattern_for(who: &str) -> Result<String, AclError> {
    match who.split_once('@') {
        _ if who.starts_with('#') => Err(AclError::MatchesNobody("it is a comment")),
        None | Some((_, "")) => Err(AclError::MatchesNobody(
            "a name without its @REALM matches nobody",
        )),
        _ if who.contains(['[', ']', '\\']) || who.contains(char::is_whitespace) => {
            Err(AclError::Inexpressible)
        }
        Some(("*.*", realm)) => Ok(format!("{SCHEME}:*@{realm}")),
        Some(_) => Ok(format!("{SCHEME}:{who}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str) -> (Vec<String>, usize) {
        let lines: Vec<_> = file
            .lines()
            .map(|line| Line {
                file: "f".into(),
                number: 1,
                bytes: line.into(),
            })
            .collect();
        let Imported { result, remarks } = list_of(&lines);
        (result, remarks.len())
    }

    #[test]
    fn names_networks_and_denials_carry_over() {
        let (list, remarks) = read("*.*@*\n! mal lory@R\n@10.1.2.3/8\n!@10.0.0.1\nalice\nb[ao]b@R");
        assert_eq!(
            list,
            [
                "zephyr:*@*",
                "!zephyr:mallory@R",
                "via:zephyr:10.0.0.0/8",
                "!net:10.0.0.1/32"
            ]
        );
        assert_eq!(remarks, 2);
    }

    #[test]
    fn what_cannot_be_denied_closes_the_list() {
        for flawed in ["!m[ae]l@R", "@10.0.0.0/33", "!@host.example"] {
            assert_eq!(
                read(&format!("*@R\n{flawed}\nbob@R")),
                (Vec::new(), 1),
                "{flawed}"
            );
        }
    }
}
