//! Always having a ticket, and the keys of the ones before it.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, stream};
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{sleep, timeout};
use windrose_core::adapter::Port;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::runtime::Backoff;

use crate::kerberos::{KerberosError, Login, SessionKey, Ticket};

const KEYS: Table<(), Vec<SessionKey>> = Table::single("session-keys", Format::V1);
/// zephyrd resends under the key that it first used, for 17 minutes. Each start brings a new key.
const KEYS_KEPT: usize = 16;
/// The time of day can jump while a timer runs, as after a suspend.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
/// A new ticket seldom cures a refusal, and must not push every useful key out.
const AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));

#[derive(Debug, thiserror::Error)]
pub(super) enum TicketError {
    #[error(
        "no ticket for {principal}: {source}; check the KDC, krb5.conf, `keytab` and the clock"
    )]
    Kerberos {
        principal: String,
        source: KerberosError,
    },
    #[error(transparent)]
    Task(#[from] JoinError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(super) struct Renewal {
    pub(super) ticket: Ticket,
    /// The keys are newest first, and already on disk.
    pub(super) keys: Vec<SessionKey>,
}

pub(super) async fn recall_keys(port: &Port) -> Result<Vec<SessionKey>, StoreError> {
    Ok(port.records().get(&KEYS.only()).await?.unwrap_or_default())
}

/// Yields each new ticket and, while there is none that is live, the reason.
pub(super) fn watch(
    login: Login,
    port: Port,
    refused: Arc<Notify>,
) -> impl Stream<Item = Result<Renewal, TicketError>> {
    let never = Timestamp::UNIX_EPOCH;
    let renewer = Renewer {
        login,
        port,
        refused,
        renew_at: never,
        expires: never,
        retry: RETRY,
        after_refusal: AFTER_REFUSAL,
    };
    stream::unfold(renewer, async |mut renewer| {
        Some((renewer.next().await, renewer))
    })
}

pub(super) async fn fetch(login: &Login) -> Result<Ticket, TicketError> {
    let principal = login.principal.clone();
    let login = login.clone();
    let fetched = spawn_blocking(move || Ticket::fetch(&login)).await?;
    fetched.map_err(|source| TicketError::Kerberos { principal, source })
}

struct Renewer {
    login: Login,
    port: Port,
    refused: Arc<Notify>,
    renew_at: Timestamp,
    expires: Timestamp,
    retry: Backoff,
    after_refusal: Backoff,
}

impl Renewer {
    async fn next(&mut self) -> Result<Renewal, TicketError> {
        loop {
            self.wait().await;
            let renewed = self.renew().await;
            let now = Timestamp::now();
            let wait = match &renewed {
                Ok(renewal) => {
                    self.expires = renewal.ticket.expires();
                    self.retry.reset();
                    (time_until(self.expires) / 2).max(Duration::from_secs(1))
                }
                Err(_) => self.retry.next_wait(),
            };
            self.renew_at = now.checked_add(wait).unwrap_or(now);
            match renewed {
                Err(error) if now < self.expires => tracing::warn!(
                    adapter = %self.port.adapter_name(),
                    reason = error.to_string(),
                    expires = %self.expires,
                    "cannot renew the Kerberos ticket; it keeps trying"
                ),
                outcome => return outcome,
            }
        }
    }

    async fn wait(&mut self) {
        while Timestamp::now() < self.renew_at {
            let pause = time_until(self.renew_at).min(CLOCK_CHECK_INTERVAL);
            let was_refused = timeout(pause, self.refused.notified()).await.is_ok();
            if was_refused {
                let backoff = self.after_refusal.next_wait();
                sleep(backoff.min(time_until(self.renew_at))).await;
                return;
            }
            self.after_refusal.reset();
        }
    }

    async fn renew(&self) -> Result<Renewal, TicketError> {
        let ticket = fetch(&self.login).await?;
        let mut keys = recall_keys(&self.port).await?;
        keys.insert(0, ticket.key());
        keys.truncate(KEYS_KEPT);
        self.port.records().put(&KEYS.only(), &keys).await?;
        Ok(Renewal { ticket, keys })
    }
}

fn time_until(time: Timestamp) -> Duration {
    Timestamp::now()
        .duration_until(time)
        .try_into()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(KEYS.only().as_str(), "session-keys");
        assert_golden("session-keys", &KEYS);
    }
}
