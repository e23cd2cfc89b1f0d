//! Limiting the memory of the answers that their readers have not taken yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::future::{AbortHandle, Either};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use windrose_core::runtime::{BYTES_FOR_READERS, FREE_BYTES};

use crate::Problem;
use crate::capacity::{Limit, Warnings};

/// A reader who has taken nothing for this long gives way when room is short.
const STALLED_AFTER: Duration = Duration::from_millis(500);
/// The connection asks for a further piece only when it has sent most of the last, which shows that its reader reads.
const PIECE_BYTES: usize = 64 << 10;
const NO_ROOM: &str = "too many large answers are on their way; try again in a moment";

/// The budget of one server.
pub(crate) struct Budget {
    ledger: Mutex<Ledger>,
    warnings: Arc<Warnings>,
}

/// The address of a buffer. Readers who are given the same one take its room once.
type BufferId = usize;

/// What is held for whom. It is handed the time.
struct Ledger {
    room: usize,
    bytes: usize,
    buffers: HashMap<BufferId, Buffer>,
    next_holder: u64,
}

struct Buffer {
    bytes: usize,
    /// When one of its readers last took a piece.
    last_read: Instant,
    /// Aborting one closes that reader's connection.
    holders: HashMap<u64, AbortHandle>,
}

impl Ledger {
    fn new(room: usize) -> Self {
        Self {
            room,
            bytes: 0,
            buffers: HashMap::new(),
            next_holder: 0,
        }
    }

    /// Closes stalled readers' connections until there is room. Tells whether any was closed.
    fn make_room(&mut self, id: BufferId, bytes: usize, now: Instant) -> bool {
        let before = self.buffers.len();
        while !self.has_room(id, bytes)
            && let Some((oldest, buffer)) = self.buffers.iter().min_by_key(|(_, it)| it.last_read)
            && now.duration_since(buffer.last_read) >= STALLED_AFTER
        {
            buffer.holders.values().for_each(AbortHandle::abort);
            self.remove(*oldest);
        }
        self.buffers.len() < before
    }

    fn has_room(&self, id: BufferId, bytes: usize) -> bool {
        self.buffers.is_empty() || self.buffers.contains_key(&id) || self.bytes + bytes <= self.room
    }

    fn add(&mut self, id: BufferId, bytes: usize, connection: AbortHandle, now: Instant) -> u64 {
        let buffer = self.buffers.entry(id).or_insert_with(|| {
            self.bytes += bytes;
            Buffer {
                bytes,
                last_read: now,
                holders: HashMap::new(),
            }
        });
        self.next_holder += 1;
        buffer.last_read = now;
        buffer.holders.insert(self.next_holder, connection);
        self.next_holder
    }

    fn release(&mut self, id: BufferId, holder: u64) {
        if let Some(buffer) = self.buffers.get_mut(&id)
            && buffer.holders.remove(&holder).is_some()
            && buffer.holders.is_empty()
        {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: BufferId) {
        self.bytes -= self.buffers.remove(&id).map_or(0, |buffer| buffer.bytes);
    }
}

/// One reader's hold on a buffer. It ends when the connection has dropped the last piece.
struct Hold {
    budget: Arc<Budget>,
    holder: u64,
    bytes: Bytes,
}

impl AsRef<[u8]> for Hold {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget
            .ledger
            .lock()
            .release(id_of(&self.bytes), self.holder);
    }
}

fn id_of(bytes: &Bytes) -> BufferId {
    bytes.as_ptr().addr()
}

/// The budget, as one connection draws on it.
pub(crate) struct Account {
    budget: Arc<Budget>,
    connection: AbortHandle,
}

impl Budget {
    pub(crate) fn new(warnings: Arc<Warnings>) -> Arc<Self> {
        Arc::new(Self {
            ledger: Mutex::new(Ledger::new(BYTES_FOR_READERS)),
            warnings,
        })
    }

    pub(crate) fn open_account(self: &Arc<Self>, connection: AbortHandle) -> Arc<Account> {
        Arc::new(Account {
            budget: Arc::clone(self),
            connection,
        })
    }
}

impl Account {
    /// Puts an answer under the budget. If there is no room, a whole answer becomes a refusal, and a stream ends.
    pub(crate) async fn charge(self: Arc<Self>, method: Method, response: Response) -> Response {
        let size = response.body().size_hint().exact();
        let is_small = size.is_some_and(|size| size <= FREE_BYTES as u64);
        // A file is read from the store only as fast as it is taken.
        let is_file = size.is_none() && response.headers().contains_key(CONTENT_DISPOSITION);
        if is_small || is_file {
            return response;
        }
        let (mut head, body) = response.into_parts();
        let Some(size) = size else {
            return Response::from_parts(head, self.charge_stream(body));
        };
        let whole = to_bytes(body, usize::MAX).await.unwrap_or_default();
        // The answer to a change must not be lost.
        let Some(pieces) = self.hold(whole, method.is_safe()) else {
            return Problem::new(StatusCode::SERVICE_UNAVAILABLE, NO_ROOM).into_response();
        };
        head.headers.insert(CONTENT_LENGTH, size.into());
        let body = Body::from_stream(stream::iter(pieces).map(Ok::<_, axum::Error>));
        Response::from_parts(head, body)
    }

    fn charge_stream(self: Arc<Self>, body: Body) -> Body {
        let pieces = body.into_data_stream().flat_map(move |frame| match frame {
            Ok(large) if large.len() > FREE_BYTES => match self.hold(large, true) {
                Some(pieces) => Either::Left(stream::iter(pieces).map(Ok)),
                None => Either::Right(stream::iter([Err(axum::Error::new(NO_ROOM))])),
            },
            small => Either::Right(stream::iter([small])),
        });
        Body::from_stream(pieces)
    }

    fn hold(&self, bytes: Bytes, may_refuse: bool) -> Option<impl Iterator<Item = Bytes> + use<>> {
        let id = id_of(&bytes);
        let budget = Arc::clone(&self.budget);
        let holder = {
            let now = Instant::now();
            let mut ledger = budget.ledger.lock();
            let has_closed_any = ledger.make_room(id, bytes.len(), now);
            let is_refused = may_refuse && !ledger.has_room(id, bytes.len());
            if has_closed_any || is_refused {
                budget.warnings.note_full(Limit::Memory);
            }
            if is_refused {
                return None;
            }
            ledger.add(id, bytes.len(), self.connection.clone(), now)
        };
        let mut rest = Bytes::from_owner(Hold {
            budget: Arc::clone(&budget),
            holder,
            bytes,
        });
        Some(std::iter::from_fn(move || {
            if let Some(buffer) = budget.ledger.lock().buffers.get_mut(&id) {
                buffer.last_read = Instant::now();
            }
            let piece = match rest.len() {
                ..=PIECE_BYTES => std::mem::take(&mut rest),
                _ => rest.split_to(PIECE_BYTES),
            };
            (!piece.is_empty()).then_some(piece)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_buffer_counts_once_and_only_stalled_readers_give_way() {
        let start = Instant::now();
        let mut ledger = Ledger::new(100);
        let [first, second, third] = [(); 3].map(|()| AbortHandle::new_pair().0);
        ledger.add(1, 60, first.clone(), start);
        assert!(ledger.has_room(1, 60));
        let stale = ledger.add(1, 60, second.clone(), start);
        let reading = ledger.add(2, 30, third.clone(), start + STALLED_AFTER);
        assert!(!ledger.make_room(3, 50, start + STALLED_AFTER / 2) && !ledger.has_room(3, 50));

        assert!(ledger.make_room(3, 50, start + STALLED_AFTER) && ledger.has_room(3, 50));
        assert_eq!(
            [first, second, third].map(|it| it.is_aborted()),
            [true, true, false]
        );
        ledger.release(1, stale);
        assert_eq!(ledger.bytes, 30);
        ledger.release(2, reading);
        assert_eq!(ledger.bytes, 0);
    }
}
