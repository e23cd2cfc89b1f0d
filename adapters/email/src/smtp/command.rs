//! One line from a client. Devices leave out brackets, domains and their own names, and that is let
//! pass.

use super::{Protocol, Reply};

const MAX_PATH_BYTES: usize = 320;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Command<'a> {
    /// HELO has no extensions.
    Hello {
        protocol: Protocol,
        is_extended: bool,
    },
    Mail {
        from: String,
        size: usize,
    },
    Recipient(String),
    Auth {
        mechanism: &'a str,
        response: Option<&'a str>,
    },
    Data,
    StartTls,
    Reset,
    Noop,
    Verify,
    Quit,
}

impl<'a> Command<'a> {
    pub(super) fn parse(line: &'a str) -> Result<Self, Reply> {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let rest = rest.trim();
        Ok(match &*verb.to_ascii_uppercase() {
            "HELO" => Self::Hello {
                protocol: Protocol::Smtp,
                is_extended: false,
            },
            "EHLO" => Self::Hello {
                protocol: Protocol::Smtp,
                is_extended: true,
            },
            "LHLO" => Self::Hello {
                protocol: Protocol::Lmtp,
                is_extended: true,
            },
            "MAIL" => {
                let (from, parameters) = path(rest, "FROM")
                    .ok_or_else(|| Reply::new(501, "5.1.7", "write MAIL FROM:<ADDRESS>"))?;
                Self::Mail {
                    from,
                    size: declared_size(parameters)?,
                }
            }
            "RCPT" => match path(rest, "TO").filter(|(to, _)| !to.is_empty()) {
                Some((to, "")) => Self::Recipient(to),
                Some(_) => return Err(Reply::new(555, "5.5.4", "RCPT takes no parameters here")),
                None => return Err(Reply::new(501, "5.1.3", "write RCPT TO:<ADDRESS>")),
            },
            "AUTH" => {
                let mut words = rest.split_whitespace();
                Self::Auth {
                    mechanism: words.next().unwrap_or_default(),
                    response: words.next(),
                }
            }
            "DATA" => Self::Data,
            "STARTTLS" => Self::StartTls,
            "RSET" => Self::Reset,
            "NOOP" | "HELP" => Self::Noop,
            "VRFY" => Self::Verify,
            "QUIT" => Self::Quit,
            _ => return Err(Reply::new(500, "5.5.2", "unknown command")),
        })
    }
}

/// Returns the address after a keyword, without quotes or a source route, and the parameters after
/// it.
fn path<'a>(rest: &'a str, keyword: &str) -> Option<(String, &'a str)> {
    let (word, rest) = rest.split_once(':')?;
    if !word.trim_end().eq_ignore_ascii_case(keyword) {
        return None;
    }
    let rest = rest.trim_start();
    let (written, parameters) = match rest.strip_prefix('<') {
        Some(bracketed) => {
            let mut is_quoted = false;
            bracketed.split_once(|character| {
                is_quoted ^= character == '"';
                character == '>' && !is_quoted
            })?
        }
        None => rest.split_once(' ').unwrap_or((rest, "")),
    };
    let written = if written.starts_with('@') {
        written.split_once(':')?.1
    } else {
        written
    };
    let is_sound = written.len() <= MAX_PATH_BYTES && !written.contains(char::is_control);
    is_sound.then(|| (written.replace(['"', '\\'], ""), parameters.trim()))
}

fn declared_size(parameters: &str) -> Result<usize, Reply> {
    let mut size = 0;
    for parameter in parameters.split_whitespace() {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        match &*name.to_ascii_uppercase() {
            "SIZE" => match value.parse::<u128>() {
                Ok(declared) => size = declared.try_into().unwrap_or(usize::MAX),
                Err(_) => return Err(Reply::new(501, "5.5.4", "SIZE takes a number")),
            },
            "BODY" | "SMTPUTF8" | "AUTH" => {}
            _ => {
                let why = "MAIL takes only SIZE, BODY, SMTPUTF8 and AUTH";
                return Err(Reply::new(555, "5.5.4", why));
            }
        }
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_devices_write_them() {
        let mail = |from: &str, size| {
            Ok(Command::Mail {
                from: from.into(),
                size,
            })
        };
        assert_eq!(Command::parse("mail from: printer"), mail("printer", 0));
        assert_eq!(
            Command::parse("MAIL FROM:<> BODY=8BITMIME size=12"),
            mail("", 12)
        );
        assert_eq!(
            Command::parse("RCPT TO:<@a,@b:\"x> y\"@c>"),
            Ok(Command::Recipient("x> y@c".into()))
        );
        for wrong in [
            "RCPT TO:<>",
            "RCPT TO:<a\rb@c>",
            "RCPT <a@b>",
            "MAIL FROM:<a@b",
            "MAIL FROM:<> SIZE=x",
        ] {
            assert_eq!(
                Command::parse(wrong).map_err(|reply| reply.code),
                Err(501),
                "{wrong}"
            );
        }
    }
}
