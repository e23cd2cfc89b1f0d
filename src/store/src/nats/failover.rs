//! Leaving a node that is cut off from the others. It keeps its clients' connections, and can store nothing for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{ConnectOptions, ReconnectToServer, Server, ServerInfo};
use tokio::time::sleep;

use super::bucket::Bucket;
use super::jetstream::{ANSWER_WITHIN, PAUSE};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A heartbeat that went to the last node must time out, and the next be answered.
const TRY_EACH_FOR: Duration = ANSWER_WITHIN.saturating_add(Duration::from_millis(500));

/// Has reconnections try the nodes in turn. By itself the client chooses at random, and may keep coming back to one.
pub(super) fn with_nodes_in_turn(options: ConnectOptions) -> ConnectOptions {
    let turn = AtomicUsize::new(rand::random::<u8>().into());
    options.reconnect_to_server_callback(move |pool, last| {
        let turn = turn.fetch_add(1, Ordering::Relaxed);
        std::future::ready(next_node(&pool, &last, turn))
    })
}

fn next_node(pool: &[Server], last: &ServerInfo, turn: usize) -> Option<ReconnectToServer> {
    // The first connection tries all nodes, and reports why none would do.
    if last.server_id.is_empty() {
        return None;
    }
    let server = pool.get(turn.checked_rem(pool.len())?)?;
    Some(ReconnectToServer {
        addr: server.addr.clone(),
        delay: Some(PAUSE * server.failed_attempts.min(10) as u32),
    })
}

/// Moves to another node for as long as the heartbeat gets no answer. Never returns.
pub(super) async fn keep_connected(bucket: Arc<Bucket>) {
    let client = &bucket.stream.client;
    loop {
        sleep(CHECK_EVERY).await;
        if bucket.liveness.is_cut_off() && client.server_info().cluster.is_some() {
            let _ = client.force_reconnect().await;
            sleep(TRY_EACH_FOR).await;
        }
    }
}
