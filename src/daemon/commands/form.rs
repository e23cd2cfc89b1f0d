//! A form with files (RFC 7578), which are read as they are sent.
//!
//! reqwest's own forms cannot carry a name with a backslash or a control character.

use std::io::{self, Cursor};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use anyhow::{Context as _, ensure};
use hyper::body::{Body, Bytes, Frame, SizeHint};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::sync::Notify;

const PIECE_BYTES: usize = 64 * 1024;

type Source = Box<dyn AsyncRead + Send + Sync + Unpin>;

pub(super) struct Form {
    boundary: String,
    sources: Vec<Source>,
    /// It is unknown if a file's size is.
    length: Option<u64>,
}

/// A form on its way.
pub(super) struct FormBody {
    /// The next to be read is last.
    sources: Vec<Source>,
    length: Option<u64>,
    progress: Arc<Notify>,
}

impl Form {
    pub(super) fn new() -> Self {
        Self {
            boundary: format!("{:032x}", rand::random::<u128>()),
            sources: Vec::new(),
            length: Some(0),
        }
    }

    pub(super) fn media_type(&self) -> String {
        format!("multipart/form-data; boundary={}", self.boundary)
    }

    pub(super) fn add_field(&mut self, name: &str, value: &str) {
        self.begin_part(name);
        self.write(format!("\r\n\r\n{value}\r\n"));
    }

    pub(super) fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let cannot_attach = || format!("cannot attach {}", path.display());
        let file = std::fs::File::open(path).with_context(cannot_attach)?;
        let metadata = file.metadata().with_context(cannot_attach)?;
        ensure!(
            !metadata.is_dir(),
            "{}: it is a folder; name its files, or make an archive of it",
            cannot_attach()
        );
        // A pipe, or a file in /proc, has bytes although its size is 0.
        let size = Some(metadata.len()).filter(|size| metadata.is_file() && *size > 0);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = utf8_percent_encode(&name, NON_ALPHANUMERIC);
        let media_type = mime_guess::from_path(path).first_or_octet_stream();

        self.begin_part("file");
        self.write(format!(
            "; filename*=UTF-8''{name}\r\nContent-Type: {media_type}\r\n"
        ));
        // With this, the gateway refuses a file over its limit at once.
        if let Some(size) = size {
            self.write(format!("Content-Length: {size}\r\n"));
        }
        self.write("\r\n".into());
        let bytes = tokio::fs::File::from_std(file).take(size.unwrap_or(u64::MAX));
        self.push(Box::new(bytes), size);
        self.write("\r\n".into());
        Ok(())
    }

    /// `progress` is notified for each piece that is sent.
    pub(super) fn into_body(mut self, progress: Arc<Notify>) -> FormBody {
        self.write(format!("--{}--\r\n", self.boundary));
        self.sources.reverse();
        FormBody {
            sources: self.sources,
            length: self.length,
            progress,
        }
    }

    fn begin_part(&mut self, name: &str) {
        let boundary = &self.boundary;
        self.write(format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\""
        ));
    }

    fn write(&mut self, text: String) {
        let size = text.len() as u64;
        self.push(Box::new(Cursor::new(text)), Some(size));
    }

    fn push(&mut self, source: Source, size: Option<u64>) {
        self.sources.push(source);
        self.length = self.length.zip(size).map(|(length, size)| length + size);
    }
}

impl Body for FormBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut buffer = [0; PIECE_BYTES];
        while let Some(source) = self.sources.last_mut() {
            let mut piece = ReadBuf::new(&mut buffer);
            ready!(Pin::new(source).poll_read(context, &mut piece))?;
            if !piece.filled().is_empty() {
                self.progress.notify_one();
                let bytes = Bytes::copy_from_slice(piece.filled());
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
            self.sources.pop();
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
