//! Bodies that are streamed to the store. The limits on files and an idle time bound them, and `max_body_bytes` does not.

use std::time::Duration;

use axum::body::{BodyDataStream, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::EXPECT;
use futures::{Stream, TryStreamExt, stream};
use mime::Mime;
use tokio::time::timeout;
use windrose_core::ingest::{MAX_EVENT_BYTES, Uploader};
use windrose_core::model::FileInfo;

use crate::admission::RequestContext;
use crate::problem::Problem;
use crate::request::{Body, BufferedBody, broken_body, discard, media_type_of};

/// A body that has not been read yet. If it is dropped, its rest is read and thrown away, so that the answer arrives.
pub struct UploadBody {
    pub media_type: Mime,
    /// It is known unless the body is chunked or compressed.
    pub(super) length: Option<u64>,
    /// What [`Self::peek`] has taken off it.
    start: Option<Bytes>,
    rest: Option<BodyDataStream>,
    /// The client waits for our word before it sends.
    is_unsent: bool,
    idle_timeout: Duration,
    max_body_bytes: usize,
}

impl<S: Sync> FromRequest<S> for UploadBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let context = request.extensions().get::<RequestContext>();
        let settings = context.map(|context| &context.admission.settings);
        Ok(Self {
            media_type: media_type_of(request.headers())?,
            length: request.body().size_hint().exact(),
            start: None,
            is_unsent: request.headers().contains_key(EXPECT),
            idle_timeout: settings.map_or(Duration::ZERO, |settings| settings.upload_timeout),
            max_body_bytes: settings.map_or(0, |settings| settings.max_body_bytes),
            rest: Some(request.into_body().into_data_stream()),
        })
    }
}

impl Drop for UploadBody {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take()
            && !self.is_unsent
        {
            discard(rest);
        }
    }
}

impl UploadBody {
    /// Throws the body of a refused request away.
    pub fn discard(request: Request) {
        if !request.headers().contains_key(EXPECT) {
            discard(request.into_body().into_data_stream());
        }
    }

    /// Gives the whole body if it could be an event's payload. Either way, [`Self::store`] still has all of it.
    pub async fn read_if_short(&mut self) -> Result<Option<Body>, Problem> {
        let most = self.max_body_bytes.min(MAX_EVENT_BYTES);
        if self.length.is_some_and(|length| length > most as u64) {
            return Ok(None);
        }
        let bytes = self.peek(most).await?;
        let media_type = self.media_type.clone();
        Ok((bytes.len() <= most).then_some(Body { media_type, bytes }))
    }

    /// Gives the start of the body, and keeps it to be read again. It is longer than `most` unless it is all.
    pub(super) async fn peek(&mut self, most: usize) -> Result<Bytes, Problem> {
        let mut start = BufferedBody::default();
        while start.len() <= most
            && let Some(piece) = self.next_piece().await?
        {
            start.push(&piece)?;
        }
        let bytes = Bytes::from_owner(start);
        self.start = Some(bytes.clone());
        Ok(bytes)
    }

    /// Stores the body as one file.
    pub async fn store(self, name: Option<&str>, uploader: &mut Uploader) -> Result<(), Problem> {
        uploader.admit(&[self.length.unwrap_or_default()]).await?;
        let info = FileInfo::new(name, Some(self.media_type.as_ref()));
        uploader.add(info, self.into_pieces()).await
    }

    async fn next_piece(&mut self) -> Result<Option<Bytes>, Problem> {
        if let Some(start) = self.start.take() {
            return Ok(Some(start));
        }
        let Some(rest) = &mut self.rest else {
            return Ok(None);
        };
        self.is_unsent = false;
        let Ok(piece) = timeout(self.idle_timeout, rest.try_next()).await else {
            let idle = humantime::format_duration(self.idle_timeout);
            let why = format!("nothing of the upload came for {idle}; send it again");
            return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, why));
        };
        if !matches!(piece, Ok(Some(_))) {
            self.rest = None;
        }
        piece.map_err(|_| broken_body())
    }

    pub(super) fn into_pieces(self) -> impl Stream<Item = Result<Bytes, Problem>> + Send {
        stream::try_unfold(self, async |mut body| {
            Ok(body.next_piece().await?.map(|piece| (piece, body)))
        })
    }
}
