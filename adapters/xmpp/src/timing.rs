//! The times that the client and the component keep alike with their server.

use std::time::{Duration, Instant};

use windrose_core::runtime::{Backoff, Reconnector};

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

/// The attempts to connect. The first is made at once, and each later one follows a failure.
#[derive(Default)]
pub(crate) struct Attempts(Option<Reconnector>);

impl Attempts {
    pub(crate) async fn make<T>(
        &mut self,
        connecting: impl Future<Output = Result<T, ConnectError>>,
    ) -> Result<T, ConnectError> {
        if let Some(reconnector) = &mut self.0 {
            tokio::time::sleep(reconnector.handle_failure(Instant::now())).await;
        }
        let reconnector = self
            .0
            .get_or_insert(Reconnector::new(Backoff::reconnecting(), STABLE_AFTER));
        let connection = with_connect_timeout(connecting).await?;
        reconnector.handle_connected(Instant::now());
        Ok(connection)
    }
}
