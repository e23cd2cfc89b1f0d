//! The times that the client and the component keep alike with their server.

use std::time::{Duration, Instant};

use windrose_core::runtime::Backoff;

use crate::connect_error::ConnectError;

pub(crate) const TICK: Duration = Duration::from_millis(250);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection that fails sooner does not make the next attempt come any faster.
const STABLE_AFTER: Duration = Duration::from_secs(10);
pub(crate) const PING_AFTER: Duration = Duration::from_secs(20);
pub(crate) const DEAD_AFTER: Duration = Duration::from_secs(45);

pub(crate) async fn with_connect_timeout<T>(
    connecting: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    tokio::time::timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(|_| ConnectError::Timeout)?
}

/// This spaces the attempts to connect, so that a failing server is not flooded.
#[derive(Default)]
pub(crate) struct Reconnector {
    /// There is no backoff before the first attempt, which is made at once.
    backoff: Option<Backoff>,
    connected: Option<Instant>,
}

impl Reconnector {
    pub(crate) async fn attempt<T>(
        &mut self,
        connecting: impl Future<Output = Result<T, ConnectError>>,
    ) -> Result<T, ConnectError> {
        if self
            .connected
            .take()
            .is_some_and(|since| since.elapsed() >= STABLE_AFTER)
        {
            self.backoff = Some(Backoff::reconnecting());
        }
        match &mut self.backoff {
            Some(backoff) => tokio::time::sleep(backoff.next_wait()).await,
            None => self.backoff = Some(Backoff::reconnecting()),
        }
        let connection = with_connect_timeout(connecting).await?;
        self.connected = Some(Instant::now());
        Ok(connection)
    }
}
