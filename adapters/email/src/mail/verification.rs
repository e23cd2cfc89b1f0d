//! Whether our own MTA's results show that a mail's author sent it to this list.

use super::results::{Method, Pass, Results};
use super::signature::Signature;

pub(super) const LOGIN_HEADER: &str = "windrose-login";

/// The headers that bear on who sent a mail.
#[derive(Debug, Clone, Default)]
pub(crate) struct Evidence {
    /// The topmost is first.
    pub(super) results: Vec<Results>,
    pub(super) logins: Vec<Login>,
    pub(super) signatures: Vec<Signature>,
    pub(super) subject_count: usize,
    pub(super) to: AddressHeaders,
    pub(super) cc: AddressHeaders,
}

/// A header in which Postfix, set up as the manual says, names the user who logged in.
#[derive(Debug, Clone)]
pub(super) struct Login {
    /// The name is in lower case.
    pub(super) name: String,
    pub(super) is_above_received: bool,
}

/// All headers of one name, To or Cc.
#[derive(Debug, Clone, Default)]
pub(super) struct AddressHeaders {
    pub(super) header_count: usize,
    pub(super) addresses: Vec<String>,
}

/// What is to be proved, and whose word is taken for it.
pub(crate) struct VerificationRequest<'a> {
    pub(crate) authserv_id: &'a str,
    /// This is the domain of the one address in From.
    pub(crate) domain: &'a str,
    pub(crate) is_authors_login: &'a dyn Fn(&str) -> bool,
    /// This tells whether an address is the one that the mail was delivered to.
    pub(crate) is_list: &'a dyn Fn(&str) -> bool,
}

/// Why an author is not verified.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum VerificationError {
    #[error(
        "you are not verified, since nothing vouches for your address; send it through your own mail server"
    )]
    NoProof,
    #[error(
        "you are not verified, since your DKIM signature covers no To or Cc that names this list; \
         put the list's own address in To or Cc, and use neither Bcc nor an alias"
    )]
    NotAddressed,
    #[error(
        "you are not verified, since your DKIM signature leaves out the Subject, or has `l=`; have your server sign all of the mail"
    )]
    PartlySigned,
    #[error(
        "you are not verified, since this mail left our server and came back; log in, and send it straight to the list"
    )]
    SignedHere,
    #[error(
        "you are not verified, since From is not the address of the user who logged in; write from your own"
    )]
    OtherLogin,
}

impl Evidence {
    pub(crate) fn verify(
        &self,
        request: &VerificationRequest<'_>,
    ) -> Result<(), VerificationError> {
        let is_ours = |results: &&Results| {
            results
                .authserv_id
                .eq_ignore_ascii_case(request.authserv_id)
        };
        let ours: Vec<&Results> = self.results.iter().filter(is_ours).collect();

        let in_results = ours.iter().flat_map(|results| {
            let logins = results.passes.iter().filter_map(Pass::login);
            logins.map(|name| (name, results.is_above_received))
        });
        let in_own_header = self
            .logins
            .iter()
            .map(|login| (login.name.as_str(), login.is_above_received));
        let logins: Vec<(&str, bool)> = in_results.chain(in_own_header).collect();
        // A server signs whatever From a user writes, so the login overrules the signature.
        let is_authors = |(name, _): &(&str, bool)| (request.is_authors_login)(name);
        if !logins.iter().all(is_authors) {
            return Err(VerificationError::OtherLogin);
        }
        // A login below the Received line is from an earlier trip, and the mail was sent on since.
        if logins
            .iter()
            .any(|(_, is_above_received)| *is_above_received)
        {
            return Ok(());
        }

        // Each milter writes a header of its own, and some put it just below the Received line.
        let fresh = ours
            .iter()
            .enumerate()
            .filter(|(index, results)| *index == 0 || results.is_above_received);
        let passes = fresh.flat_map(|(_, results)| &results.passes);
        let mut verification_error = VerificationError::NoProof;
        for pass in passes.filter(|pass| pass.domain() == Some(request.domain)) {
            let outcome = match pass.method {
                Method::Auth => continue,
                Method::Spf => Ok(()),
                Method::Dkim => self.check_dkim(pass, request),
                Method::Dmarc => self.check_dmarc(&ours, request),
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(found) => verification_error = found,
            }
        }
        Err(verification_error)
    }

    /// Anybody can add a signature that fails, so each one that may have passed must cover the
    /// list.
    fn check_dkim(
        &self,
        pass: &Pass,
        request: &VerificationRequest<'_>,
    ) -> Result<(), VerificationError> {
        let mut candidates = self
            .signatures
            .iter()
            .filter(|signature| signature.may_have_given(pass))
            .peekable();
        if candidates.peek().is_none() {
            return Err(VerificationError::NotAddressed);
        }
        for signature in candidates {
            self.check_coverage(signature, request)?;
        }
        Ok(())
    }

    /// DMARC does not say which check it rests on. Without a signature, that was SPF.
    fn check_dmarc(
        &self,
        ours: &[&Results],
        request: &VerificationRequest<'_>,
    ) -> Result<(), VerificationError> {
        let spf_passes = ours
            .iter()
            .flat_map(|results| &results.passes)
            .filter(|pass| pass.method == Method::Spf);
        if spf_passes
            .filter_map(Pass::domain)
            .any(|domain| is_within(domain, request.domain))
        {
            return Ok(());
        }
        for signature in &self.signatures {
            if may_align(&signature.domain, request.domain) {
                self.check_coverage(signature, request)?;
            }
        }
        Ok(())
    }

    fn check_coverage(
        &self,
        signature: &Signature,
        request: &VerificationRequest<'_>,
    ) -> Result<(), VerificationError> {
        let covers = |name: &str, headers: &AddressHeaders| {
            headers.header_count <= signature.times_signed(name)
                && headers
                    .addresses
                    .iter()
                    .any(|address| (request.is_list)(address))
        };
        if !covers("to", &self.to) && !covers("cc", &self.cc) {
            return Err(VerificationError::NotAddressed);
        }
        if signature.limits_body || self.subject_count > signature.times_signed("subject") {
            return Err(VerificationError::PartlySigned);
        }
        // Only our own MTA signs this header, and it signs any From for any local user.
        if signature.times_signed(LOGIN_HEADER) > 0 {
            return Err(VerificationError::SignedHere);
        }
        Ok(())
    }
}

fn is_within(domain: &str, parent: &str) -> bool {
    domain
        .strip_suffix(parent)
        .is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// Domains of one organisation share at least their last two labels.
fn may_align(one: &str, other: &str) -> bool {
    let one = one.trim_end_matches('.');
    one.rsplit('.').take(2).eq(other.rsplit('.').take(2))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mail::Head;

    const TO_LIST: &str = "To: Help <help@lists.example.org>";
    const TO_BOB: &str = "To: bob@example.org";
    const RECEIVED: &str = "Received: by mx.example.org";
    const SIGNATURE: &str =
        "DKIM-Signature: v=1; d=example.org; s=lab;\r\n h=From :\r\n To; b=AbCd\r\n Ef";
    const DKIM: &str = "Authentication-Results: mx.example.org; dkim=pass header.d=example.org";
    const DMARC: &str =
        "Authentication-Results: mx.example.org; dmarc=pass header.from=example.org";
    const SPF: &str =
        "Authentication-Results: mx.example.org; spf=pass smtp.mailfrom=bob@example.org";
    const LOGIN: &str = "Authentication-Results: mx.example.org; auth=pass smtp.auth=alice";

    fn verify(headers: &[&str]) -> Result<(), VerificationError> {
        let head = Head::read(format!("{}\r\n\r\n", headers.join("\r\n")).as_bytes(), None).0;
        head.evidence.verify(&VerificationRequest {
            authserv_id: "MX.example.org",
            domain: "example.org",
            is_authors_login: &|login| login == "alice",
            is_list: &|address| address == "help@lists.example.org",
        })
    }

    fn verify_results(results: &str) -> Result<(), VerificationError> {
        verify(&[
            &format!("Authentication-Results: {results}"),
            SIGNATURE,
            TO_LIST,
        ])
    }

    #[test]
    fn an_aligned_pass_by_our_own_mta_counts() {
        for results in [
            "mx.Example.org;\r\n\tdkim=pass (2048-bit key; unprotected) header.d=Example.org header.b=\"AbCdE\"",
            "mx.example.org 1; spf=fail; dmarc=pass (p=none) header.from=example.org",
            "mx.example.org; spf=pass smtp.mailfrom=bob@example.org",
        ] {
            assert_eq!(verify_results(results), Ok(()), "{results}");
        }
    }

    #[test]
    fn no_other_pass_does() {
        for results in [
            "other.example; dmarc=pass header.from=example.org",
            "mx.example.org; dkim=pass header.d=evil.example header.i=@example.org",
            "mx.example.org; spf=pass smtp.helo=example.org",
            "mx.example.org; spf=none smtp.mailfrom=\"; dmarc=pass header.from=example.org ;\"@evil.example",
            "mx.example.org; spf=none (\\); dmarc=pass header.from=example.org ;)",
            "mx.example.org; spf=pass smtp.mailfrom=\"a@example.org \"@evil.example",
        ] {
            assert_eq!(
                verify_results(results),
                Err(VerificationError::NoProof),
                "{results}"
            );
        }
        assert_eq!(
            verify(&["Authentication-Results: mx.example.org; none", SPF]),
            Err(VerificationError::NoProof)
        );
    }

    #[test]
    fn a_signature_counts_only_for_a_list_that_it_covers() {
        let with_cc = SIGNATURE.replace("To", "To:Cc");
        let forged = "DKIM-Signature: d=example.org; s=lab; h=to:to:cc; b=forged";
        let cc_list = "Cc: carol@example.org, team: help@lists.example.org;";
        for results in [DKIM, DMARC] {
            assert_eq!(verify(&[results, &with_cc, TO_BOB, cc_list]), Ok(()));
            for headers in [
                &[SIGNATURE, TO_BOB][..],
                &[SIGNATURE, TO_BOB, cc_list],
                &[SIGNATURE, TO_LIST, TO_BOB],
                &[SIGNATURE, TO_BOB, "Resent-To: help@lists.example.org"],
                &[
                    SIGNATURE,
                    "To: \"help@lists.example.org\" <bob@example.org>",
                ],
                &[forged, SIGNATURE, TO_LIST, TO_BOB],
            ] {
                assert_eq!(
                    verify(&[&[results], headers].concat()),
                    Err(VerificationError::NotAddressed),
                    "{headers:?}"
                );
            }
            assert_eq!(
                verify(&[results, &format!("{SIGNATURE}; l=0"), TO_LIST]),
                Err(VerificationError::PartlySigned)
            );
        }
        assert_eq!(
            verify(&[DKIM, TO_LIST]),
            Err(VerificationError::NotAddressed)
        );
    }

    #[test]
    fn spf_needs_no_header() {
        let from_subdomain = SPF.replace("@", "@bounces.");
        assert_eq!(verify(&[SPF, SIGNATURE, TO_BOB]), Ok(()));
        assert_eq!(verify(&[DMARC, TO_BOB]), Ok(()));
        assert_eq!(verify(&[DMARC, &from_subdomain, SIGNATURE, TO_BOB]), Ok(()));
        assert_eq!(
            verify(&[DMARC, &SPF.replace("@", "@not"), SIGNATURE, TO_BOB]),
            Err(VerificationError::NotAddressed)
        );
    }

    #[test]
    fn each_milter_may_write_its_own_results() {
        let none = "Authentication-Results: mx.example.org; dkim=none";
        assert_eq!(verify(&[none, SPF, RECEIVED]), Ok(()));
        assert_eq!(
            verify(&[none, RECEIVED, SPF]),
            Err(VerificationError::NoProof)
        );
    }

    #[test]
    fn a_signature_must_cover_each_subject_and_be_from_another_server() {
        let with = |header: &str| SIGNATURE.replace("To", &format!("To:{header}"));
        assert_eq!(
            verify(&[DKIM, &with("Subject"), TO_LIST, "Subject: a"]),
            Ok(())
        );
        assert_eq!(
            verify(&[DKIM, SIGNATURE, TO_LIST, "Subject: a"]),
            Err(VerificationError::PartlySigned)
        );
        assert_eq!(
            verify(&[DKIM, &with("Subject"), TO_LIST, "Subject: b", "Subject: a"]),
            Err(VerificationError::PartlySigned)
        );
        assert_eq!(
            verify(&[DMARC, &with("Windrose-Login"), TO_LIST]),
            Err(VerificationError::SignedHere)
        );
    }

    #[test]
    fn a_login_verifies_that_user_alone_and_on_that_trip_alone() {
        for alice in [LOGIN, "Windrose-Login:\r\n Alice "] {
            let mallory = alice.to_lowercase().replace("alice", "mallory");
            assert_eq!(verify(&[alice, RECEIVED, TO_BOB]), Ok(()));
            assert_eq!(
                verify(&[RECEIVED, alice, RECEIVED, TO_BOB]),
                Err(VerificationError::NoProof)
            );
            assert_eq!(verify(&[alice, TO_BOB]), Err(VerificationError::NoProof));
            assert_eq!(
                verify(&[&mallory, RECEIVED, alice]),
                Err(VerificationError::OtherLogin)
            );
            assert_eq!(
                verify(&[DKIM, RECEIVED, SIGNATURE, &mallory, TO_LIST]),
                Err(VerificationError::OtherLogin)
            );
        }
    }
}
