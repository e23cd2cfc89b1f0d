//! The fields of a form or a query.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequest, Request};
use url::form_urlencoded;

use crate::{Body, Problem};

/// The fields of a form or a query. An empty field counts as absent.
#[derive(Clone, Default)]
pub struct Form(Vec<(String, String)>);

impl Form {
    pub fn read(written: &[u8]) -> Self {
        let fields = form_urlencoded::parse(written).into_owned();
        Self(fields.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(crate) fn add(&mut self, name: String, value: String) {
        if !value.is_empty() {
            self.0.push((name, value));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(given, _)| given == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(given, _)| given == name)
            .map(|(_, value)| value.as_str())
    }

    /// Parses a field, without the blanks around it.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        let written = self.get(name).unwrap_or_default().trim();
        if written.is_empty() {
            return Ok(None);
        }
        match written.parse() {
            Ok(value) => Ok(Some(value)),
            Err(why) => Err(Problem::bad_request(format!("`{name}`: {why}"))),
        }
    }

    pub fn require<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.parse(name)?
            .ok_or_else(|| Problem::bad_request(format!("`{name}` is empty; fill it in")))
    }
}

/// Takes the query of a GET, and the body of anything else.
impl<S: Sync> FromRequest<S> for Form {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        if request.method().is_safe() {
            let query = request.uri().query().unwrap_or_default();
            Ok(Self::read(query.as_bytes()))
        } else {
            let body = Body::from_request(request, state).await?;
            Ok(Self::read(&body.bytes))
        }
    }
}
