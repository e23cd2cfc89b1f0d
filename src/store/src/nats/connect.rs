//! Reaching the cluster, and making the streams of the log and the records.

use std::future;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use parking_lot::Mutex;
use serde_json::{Value, json};
use windrose_core::log::store::{DEDUPE_WINDOW, StoreError};
use windrose_core::model::Finding;
use windrose_core::runtime::{SecretSource, StartError};

use super::failover;
use super::format::VERSION;
use super::jetstream::{Info, JetStreamError, NO_STREAM, PATIENCE, PAUSE, Stream};

const DESCRIPTION: &str = "Windrose, format ";
/// The largest request that the HTTP server takes by default.
const AMPLE_PAYLOAD: usize = 16 << 20;
const UNREAD_MESSAGES: usize = 8192;

#[derive(Debug, Clone, Default)]
pub struct NatsSettings {
    pub servers: Vec<String>,
    /// The prefix of the streams' names and subjects.
    pub name: String,
    /// The number of replicas. The default is three, or one on a server that is in no cluster.
    pub replicas: Option<u8>,
    pub login: Option<(String, SecretSource)>,
    pub token: Option<SecretSource>,
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, thiserror::Error)]
pub enum NatsError {
    #[error("cannot reach NATS: {0}; check `store.nats`, its login and its `ca_file`")]
    Unreachable(String),
    #[error(
        "cannot use the stream {0}: {1}; check that JetStream is on, and that `store.replicas` nodes are running"
    )]
    Stream(String, String),
    #[error(
        "the stream {0} is another program's or a newer Windrose's; run that, or set another `store.name`"
    )]
    Foreign(String),
    #[error(
        "a copy into this cluster was cut short; run `windrose store copy` or `restore` again, with --force"
    )]
    HalfCopied,
    #[error("this cluster holds no store of that name; check `store.nats` and `store.name`")]
    NoStore,
    #[error("this cluster holds a store already; add --force to replace it")]
    Occupied,
    #[error("a gateway is using this cluster; stop them all first")]
    InUse,
    #[error(
        "a gateway of Windrose 0.1 runs on this cluster, so this one writes nothing; stop every such gateway first"
    )]
    OlderMember,
    #[error(
        "JetStream is full, so the cluster was left as it is; raise its `max_file_store`, and start again"
    )]
    FullBeforeUpgrade,
    #[error("the cluster has lost its newest writes, or was restored; start this gateway again")]
    WentBack,
    #[error(transparent)]
    Secret(#[from] StartError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The five streams of one store.
pub(super) struct Streams {
    pub(super) log: Stream,
    pub(super) index: Stream,
    pub(super) files: Stream,
    pub(super) bucket: Stream,
    pub(super) reserve: Stream,
}

impl NatsSettings {
    pub fn check_server(url: &str) -> Result<(), &'static str> {
        let address: ServerAddr = url
            .parse()
            .map_err(|_| "write each as nats://HOST:PORT or tls://HOST:PORT")?;
        if address.has_user_pass() {
            Err("move the login to `user` and `password`")
        } else {
            Ok(())
        }
    }

    pub(super) async fn connect(&self) -> Result<Streams, NatsError> {
        let client = self.client().await?;
        let name = &self.name;
        let stream = |name: String, prefix: String, echo: String| Stream {
            client: client.clone(),
            name,
            prefix,
            echo,
        };
        Ok(Streams {
            log: stream(
                format!("{name}_log"),
                format!("{name}.log"),
                format!("{name}.stored"),
            ),
            bucket: stream(
                format!("KV_{name}"),
                format!("$KV.{name}"),
                format!("{name}.changed"),
            ),
            index: stream(
                format!("{name}_index"),
                format!("{name}.index"),
                String::new(),
            ),
            files: stream(
                format!("{name}_files"),
                format!("{name}.files"),
                String::new(),
            ),
            reserve: stream(
                format!("{name}_reserve"),
                format!("{name}.reserve"),
                String::new(),
            ),
        })
    }

    async fn client(&self) -> Result<Client, NatsError> {
        let unreachable = |error: &dyn std::error::Error| NatsError::Unreachable(error.to_string());
        let last_disconnection = Mutex::new(None);
        let mut options = ConnectOptions::new()
            .name("windrose")
            .subscription_capacity(UNREAD_MESSAGES)
            .ping_interval(Duration::from_secs(1))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| PAUSE * tries.min(10) as u32)
            .event_callback(move |event| {
                log_trouble(&event, &last_disconnection);
                future::ready(())
            });
        options = failover::with_nodes_in_turn(options);
        if let Some((user, password)) = &self.login {
            let password = password.read().await?;
            options = options.user_and_password(user.clone(), password.expose().into());
        }
        if let Some(token) = &self.token {
            let token = token.read().await?;
            options = options.token(token.expose().into());
        }
        if let Some(file) = &self.credentials_file {
            options = options
                .credentials_file(file)
                .await
                .map_err(|error| unreachable(&error))?;
        }
        if let Some(file) = &self.ca_file {
            options = options
                .add_root_certificates(file.clone())
                .require_tls(true);
        }
        if let Some((certificate, key)) = self.certificate_and_key.clone() {
            options = options
                .add_client_certificate(certificate, key)
                .require_tls(true);
        }
        options
            .connect(&self.servers)
            .await
            .map_err(|error| unreachable(&error))
    }

    /// Checks the cluster for `windrose doctor`, and creates nothing.
    pub async fn examine(&self) -> Vec<Finding> {
        const SUBJECT: &str = "store.nats";
        let Streams { log, bucket, .. } = match self.connect().await {
            Ok(streams) => streams,
            Err(error) => return vec![Finding::failure(SUBJECT, error)],
        };
        let server = log.client.server_info();
        let mut findings = vec![Finding::ok(
            SUBJECT,
            format!("nats-server {} answers", server.version),
        )];
        let mut warn = |warning: &str| findings.push(Finding::warning(SUBJECT, warning));
        if log.client.is_server_compatible(2, 10, 0) {
            warn(
                "a client cannot see `sync_interval`; unless it is `always` on each node, a power cut can lose accepted events",
            );
        } else {
            warn(
                "it syncs only every two minutes, so a power cut can lose accepted events; run 2.10 or later, with `sync_interval: always`",
            );
        }
        if server.max_payload < AMPLE_PAYLOAD {
            warn("large events would be refused; set `max_payload: 16MB` on each node");
        }
        if !server.tls_required && !self.servers.iter().all(|url| is_loopback(url)) {
            warn("messages and keys cross the network unencrypted; turn TLS on");
        }
        if !server.auth_required {
            warn("anybody who reaches it can read and change everything; require a login");
        }
        if self.servers.len() == 1 {
            warn("the gateway cannot start while this one is down; list every node");
        }
        for stream in [log, bucket] {
            let info = stream.ask_once("INFO", &json!({})).await;
            findings.push(examine_stream(&stream.name, info));
        }
        findings
    }
}

/// Without a quorum the client goes from node to node, and that is one fault.
fn log_trouble(event: &Event, last_disconnection: &Mutex<Option<Instant>>) {
    const SAME_FAULT_WITHIN: Duration = Duration::from_secs(30);
    match event {
        Event::ServerError(error) => tracing::warn!(%error, "a NATS server reports an error"),
        Event::Disconnected => {
            let earlier = last_disconnection.lock().replace(Instant::now());
            if earlier.is_none_or(|time| time.elapsed() > SAME_FAULT_WITHIN) {
                tracing::warn!(
                    "lost the connection to a NATS server; `windrose doctor` names the nodes that are behind"
                );
            }
        }
        _ => {}
    }
}

fn is_loopback(url: &str) -> bool {
    let Ok(address) = url.parse::<ServerAddr>() else {
        return false;
    };
    let host = address.host();
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn examine_stream(name: &str, info: Result<Info, JetStreamError>) -> Finding {
    let subject = format!("stream {name}");
    let Info {
        config, cluster, ..
    } = match info {
        Ok(info) => info,
        Err(error) if error.is(NO_STREAM) => {
            return Finding::ok(subject, "the gateway will create it");
        }
        Err(error) => {
            return Finding::failure(
                subject,
                format!("{error}; turn JetStream on, and start its nodes"),
            );
        }
    };
    if let Some(replicas) = cluster["replicas"].as_array()
        && let Some(behind) = replicas.iter().find(|replica| replica["current"] != true)
    {
        let node = &behind["name"];
        return Finding::warning(
            subject,
            format!("the replica on {node} is behind; start that node"),
        );
    }
    let replicas = config["num_replicas"].as_u64().unwrap_or(1);
    if replicas < 3 {
        return Finding::warning(
            subject,
            "it does not outlast the loss of a node; run three, and give it three replicas",
        );
    }
    Finding::ok(subject, format!("its {replicas} replicas are current"))
}

impl Streams {
    /// Whether the server says that it has neither the log nor the records.
    pub(super) async fn are_missing(&self) -> bool {
        for stream in [&self.log, &self.bucket] {
            let info = stream.ask::<Info>("INFO", json!({})).await;
            if !info.is_err_and(|error| error.is(NO_STREAM)) {
                return false;
            }
        }
        true
    }

    /// Creates the streams that are missing, and returns the oldest format among all of them.
    pub(super) async fn create(&self, replicas: Option<u8>) -> Result<u32, NatsError> {
        let replicas = self.replicas_or_default(replicas);
        let log_config = json!({"duplicate_window": DEDUPE_WINDOW.as_nanos() as u64});
        let bucket_config =
            json!({"max_msgs_per_subject": 1, "discard": "new", "allow_rollup_hdrs": true});
        let log_format = create(&self.log, replicas, log_config).await?;
        let bucket_format = create(&self.bucket, replicas, bucket_config).await?;
        Ok(log_format.min(bucket_format))
    }

    /// Format 1 has no index and no files, so this waits until the cluster has been upgraded.
    pub(super) async fn create_those_of_format_2(
        &self,
        replicas: Option<u8>,
    ) -> Result<(), NatsError> {
        for stream in [&self.index, &self.files] {
            create(stream, self.replicas_or_default(replicas), json!({})).await?;
        }
        Ok(())
    }

    fn replicas_or_default(&self, replicas: Option<u8>) -> u8 {
        let is_clustered = self.log.client.server_info().cluster.is_some();
        replicas.unwrap_or(if is_clustered { 3 } else { 1 })
    }

    pub(super) async fn delete_events(&self) -> Result<(), NatsError> {
        delete(&self.log).await?;
        delete(&self.index).await?;
        delete(&self.files).await
    }

    pub(super) async fn delete(&self) -> Result<(), NatsError> {
        self.delete_events().await?;
        delete(&self.bucket).await
    }
}

async fn delete(stream: &Stream) -> Result<(), NatsError> {
    match stream.ask::<Value>("DELETE", Value::Null).await {
        Err(error) if !error.is(NO_STREAM) => {
            Err(NatsError::Stream(stream.name.clone(), error.to_string()))
        }
        _ => Ok(()),
    }
}

/// Creates a stream if it is missing, and returns its format. Another gateway may be doing the
/// same, so only what is there afterwards counts.
async fn create(stream: &Stream, replicas: u8, mut config: Value) -> Result<u32, NatsError> {
    let description = format!("{DESCRIPTION}{VERSION}");
    let common = json!({
        "name": stream.name,
        "description": description,
        "subjects": [stream.everything()],
        "num_replicas": replicas,
        "storage": "file",
        // A follower that answers may be behind.
        "allow_direct": false,
    });
    if let Value::Object(fields) = common {
        for (key, value) in fields {
            config[key] = value;
        }
    }
    if !stream.echo.is_empty() {
        config["republish"] =
            json!({"src": stream.everything(), "dest": format!("{}.>", stream.echo)});
    }
    let began = Instant::now();
    loop {
        let failure = match stream.ask_once::<Info>("INFO", &json!({})).await {
            Ok(info) => return format_of(stream, &info),
            Err(error) if error.is(NO_STREAM) => {
                stream.ask_once::<Value>("CREATE", &config).await.err()
            }
            Err(error) => Some(error),
        };
        if let Some(error) = failure
            && began.elapsed() > 2 * PATIENCE
        {
            return Err(NatsError::Stream(stream.name.clone(), error.to_string()));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// A format that this version cannot open is an error.
fn format_of(stream: &Stream, info: &Info) -> Result<u32, NatsError> {
    let description = info.config["description"].as_str().unwrap_or_default();
    match description.strip_prefix(DESCRIPTION).map(str::parse) {
        Some(Ok(format)) if format <= VERSION => Ok(format),
        _ => Err(NatsError::Foreign(stream.name.clone())),
    }
}

/// Sets the stream's description, which a gateway checks before it starts.
pub(super) async fn mark_as_current(stream: &Stream) -> Result<(), NatsError> {
    let failed = |error: JetStreamError| NatsError::Stream(stream.name.clone(), error.to_string());
    let mut info = stream.info().await.map_err(failed)?;
    if format_of(stream, &info)? < VERSION {
        info.config["description"] = format!("{DESCRIPTION}{VERSION}").into();
        stream
            .ask::<Value>("UPDATE", info.config)
            .await
            .map_err(failed)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_told_by_the_whole_host() {
        for local in ["nats://[::1]:4222", "nats://127.0.0.2", "tls://LocalHost:1"] {
            assert!(is_loopback(local), "{local}");
        }
        for remote in ["nats://localhost.example.org", "nats://127.example.org"] {
            assert!(!is_loopback(remote), "{remote}");
        }
    }
}
