//! Parsing an Authentication-Results header (RFC 8601).

/// One header. All of it is in lower case.
#[derive(Debug, Clone)]
pub(super) struct Results {
    pub(super) authserv_id: String,
    pub(super) passes: Vec<Pass>,
    /// An MTA puts its Received line above all that it was sent, so it wrote what stands higher.
    pub(super) is_above_received: bool,
}

/// A check that passed.
#[derive(Debug, Clone)]
pub(super) struct Pass {
    pub(super) method: Method,
    /// Each is `NAME=VALUE`.
    properties: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// A login by SMTP AUTH.
    Auth,
    Dkim,
    Dmarc,
    Spf,
}

impl Results {
    pub(super) fn parse(header: &str, is_above_received: bool) -> Self {
        let mut clauses = clauses_in(header).into_iter();
        let authserv_id = clauses
            .next()
            .and_then(|words| words.into_iter().next())
            .unwrap_or_default();
        Self {
            authserv_id,
            passes: clauses.filter_map(Pass::of).collect(),
            is_above_received,
        }
    }
}

impl Pass {
    fn of(words: Vec<String>) -> Option<Self> {
        let method = match words.first()?.as_str() {
            "auth=pass" => Method::Auth,
            "dkim=pass" => Method::Dkim,
            "dmarc=pass" => Method::Dmarc,
            "spf=pass" => Method::Spf,
            _ => return None,
        };
        Some(Self {
            method,
            properties: words,
        })
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.properties
            .iter()
            .find_map(|property| property.strip_prefix(name)?.strip_prefix('='))
    }

    /// Returns the domain that was checked.
    pub(super) fn domain(&self) -> Option<&str> {
        let identity = match self.method {
            Method::Auth => None,
            Method::Dkim => self
                .property("header.d")
                .or_else(|| self.property("header.i")),
            Method::Dmarc => self.property("header.from"),
            Method::Spf => self.property("smtp.mailfrom"),
        };
        identity?.rsplit('@').next()
    }

    pub(super) fn login(&self) -> Option<&str> {
        match self.method {
            Method::Auth => self.property("smtp.auth"),
            Method::Dkim | Method::Dmarc | Method::Spf => None,
        }
    }
}

/// Returns the words of each clause, in lower case. A sender chooses what stands in comments and
/// quotes, so those part nothing.
fn clauses_in(header: &str) -> Vec<Vec<String>> {
    let mut clauses = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut open_comments = 0_usize;
    let mut is_quoted = false;
    let mut characters = header.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => {
                if let Some(escaped) = characters.next()
                    && open_comments == 0
                {
                    word.push(escaped);
                }
            }
            '"' if open_comments == 0 => is_quoted = !is_quoted,
            _ if is_quoted => word.push(character),
            '(' => open_comments += 1,
            ')' => open_comments = open_comments.saturating_sub(1),
            _ if open_comments > 0 => {}
            ' ' | '\t' | '\r' | '\n' => end_word(&mut word, &mut words),
            ';' => {
                end_word(&mut word, &mut words);
                clauses.push(std::mem::take(&mut words));
            }
            _ => word.push(character),
        }
    }
    end_word(&mut word, &mut words);
    clauses.push(words);
    clauses
}

fn end_word(word: &mut String, words: &mut Vec<String>) {
    if !word.is_empty() {
        words.push(word.to_lowercase());
        word.clear();
    }
}
