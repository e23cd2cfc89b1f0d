//! The fields of a form or a query.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequest, Request};
use url::form_urlencoded;

use crate::{Body, Problem};

/// An empty field counts as absent.
#[derive(Default)]
pub struct Form(Vec<(String, String)>);

impl Form {
    pub fn read(written: &[u8]) -> Self {
        Self(
            form_urlencoded::parse(written)
                .into_owned()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        )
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
        let written = self
            .get(name)
            .map(str::trim)
            .filter(|written| !written.is_empty());
        written
            .map(str::parse)
            .transpose()
            .map_err(|why| Problem::bad_request(format!("`{name}`: {why}")))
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
            Ok(Self::read(
                request.uri().query().unwrap_or_default().as_bytes(),
            ))
        } else {
            Ok(Self::read(&Body::from_request(request, state).await?.bytes))
        }
    }
}
