//! Finding out whether a datagram is from whom it says.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use windrose_core::runtime::StartError;

use crate::kerberos::{
    Accepted, Acceptor, Context, KerberosError, Key, SessionKey, Usage, require_readable,
    service_in,
};
use crate::wire::{Checksum, Notice};

/// This is Kerberos's usual allowance for clocks, and so for replays.
const SKEW: SignedDuration = SignedDuration::from_mins(5);
const SESSIONS: usize = 4096;
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum AuthError {
    #[error(transparent)]
    Kerberos(#[from] KerberosError),
    #[error("cannot use {}: {source}; it must hold {service}", keytab.display())]
    Keytab {
        keytab: PathBuf,
        service: String,
        source: KerberosError,
    },
    #[error("its ticket is somebody else's")]
    WrongClient,
    #[error("its checksum is wrong")]
    WrongChecksum,
}

/// A session caches a ticket that was opened lately, since opening one is costly.
struct Session {
    key: SessionKey,
    prepared: Key,
    good_until: Timestamp,
}

pub(super) struct Authenticator {
    pub(super) context: Context,
    acceptor: Arc<Mutex<Acceptor>>,
    sessions: LruCache<(IpAddr, Vec<u8>), Session>,
    last_warned: Option<Instant>,
}

impl Authenticator {
    pub(super) async fn open(keytab: PathBuf, realm: String) -> Result<Self, StartError> {
        require_readable(&keytab).await?;
        let open = move || {
            let context = Context::new()?;
            match Acceptor::open(&keytab, &realm) {
                Ok(acceptor) => Ok((context, acceptor)),
                Err(source) => Err(AuthError::Keytab {
                    keytab,
                    service: service_in(&realm),
                    source,
                }),
            }
        };
        let (context, acceptor) = spawn_blocking(open)
            .await
            .map_err(StartError::new)?
            .map_err(StartError::new)?;
        Ok(Self {
            context,
            acceptor: Arc::new(acceptor.into()),
            sessions: LruCache::new(SESSIONS),
            last_warned: None,
        })
    }

    /// Returns the key that signed the datagram, if its sender holds it.
    ///
    /// Opening a ticket costs as much as twenty deliveries. Once that is done, the checksum shows
    /// who wrote a datagram and its uid when, which is all that its authenticator would show.
    pub(super) async fn check(
        &mut self,
        notice: &Notice,
        checksum: &Checksum,
        from: IpAddr,
    ) -> Option<SessionKey> {
        let now = Timestamp::now();
        let holder = (from, notice.sender.clone());
        if let Some(session) = self.sessions.get(&holder)
            && now < session.good_until
            && notice
                .uid
                .time()
                .is_some_and(|written| now.duration_since(written).abs() < SKEW)
            && self
                .context
                .verifies(&session.prepared, Usage::ToServer, checksum)
        {
            return Some(session.key.clone());
        }
        let acceptor = Arc::clone(&self.acceptor);
        let request = notice.authenticator.clone();
        let accepted = spawn_blocking(move || acceptor.lock().accept(&request))
            .await
            .ok()?;
        let session = match accepted {
            Ok(accepted) => self.session_of(accepted, notice, checksum, now),
            Err(error) => Err(error.into()),
        };
        match session {
            Ok(session) => {
                let key = session.key.clone();
                self.sessions.insert(holder, session);
                Some(key)
            }
            Err(error) => {
                if self
                    .last_warned
                    .is_none_or(|warned| warned.elapsed() >= WARN_EVERY)
                {
                    tracing::warn!(
                        %from,
                        reason = error.to_string(),
                        "a signed notice is taken as unauthentic; if all are, check `keytab` and the clocks"
                    );
                    self.last_warned = Some(Instant::now());
                }
                None
            }
        }
    }

    fn session_of(
        &self,
        ticket: Accepted,
        notice: &Notice,
        checksum: &Checksum,
        now: Timestamp,
    ) -> Result<Session, AuthError> {
        let prepared = self.context.prepare(&ticket.key)?;
        if ticket.client != notice.sender {
            return Err(AuthError::WrongClient);
        }
        if !self.context.verifies(&prepared, Usage::ToServer, checksum) {
            return Err(AuthError::WrongChecksum);
        }
        Ok(Session {
            key: ticket.key,
            prepared,
            good_until: ticket.expires.min(now.checked_add(SKEW).unwrap_or(now)),
        })
    }
}
