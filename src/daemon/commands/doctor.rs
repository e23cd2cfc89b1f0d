//! `windrose doctor`.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use futures::future::join_all;
use nix::unistd::{AccessFlags, Uid, access};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use windrose_core::gateway::{StoredParts, add_stored, examine_queues};
use windrose_core::log::FILES_PATH;

use windrose_core::model::{DoctorContext, Finding, Severity};
use windrose_core::policy::{DirectoryCopy, Site};
use windrose_ldap::Ldap;
use windrose_store::{NatsSettings, Sqlite};

use super::operations::link_warnings;
use super::output::{Column, items, plain_text};
use super::{CommonOptions, Detail, stored};
use crate::settings::{FileKind, Files, RawSettings, Settings};

const COLUMNS: &[Column] = &[
    ("grade", &["/grade"]),
    ("subject", &["/subject"]),
    ("finding", &["/detail"]),
];
const RENEW_WITHIN: Duration = Duration::from_secs(14 * 86_400);
const LITTLE_SPACE: ByteSize = ByteSize::gib(1);

pub(crate) fn doctor(
    settings: Settings,
    detail: Detail,
    options: &CommonOptions,
) -> anyhow::Result<ExitCode> {
    let Settings {
        data_dir,
        store,
        http,
        metrics,
        ldap,
        mut site,
        adapters,
        raw,
        ..
    } = settings;
    // In a cluster, some gateway usually runs.
    let situation = if store.nats.is_some() || Sqlite::is_in_use(&data_dir) {
        DoctorContext::Running
    } else {
        DoctorContext::Stopped
    };
    let runtime = Runtime::new()?;
    let mut findings = match &store.nats {
        None => examine_folder(&data_dir, store.min_free),
        Some(nats) => {
            let mut findings = runtime.block_on(nats.examine());
            findings.extend(left_behind(&data_dir));
            findings
                .extend(Sqlite::used_blob_folder_in(&data_dir).map(|folder| old_files(&folder)));
            findings
        }
    };
    for copy in Sqlite::old_copies_in(&data_dir) {
        findings.push(old_copy(&copy));
    }
    findings.extend(Sqlite::old_blob_folders_in(&data_dir).map(|folder| old_files(&folder)));
    findings.extend(runtime.block_on(examine_files(&raw)));
    findings.extend(site.examine());
    findings.push(examine_file_urls(&http));
    findings.extend(runtime.block_on(examine_store(&data_dir, store.nats.as_ref(), &mut site)));
    if let Some(ldap) = ldap {
        findings.extend(runtime.block_on(examine_directory(&ldap, &mut site)));
    }
    findings.extend(site.examine_people());
    let examined = adapters.into_iter().map(async |(name, adapter)| {
        let mut found = adapter.examine(&site, &http, situation).await;
        for finding in &mut found {
            finding.subject = format!("adapter.{name}: {}", finding.subject);
        }
        found
    });
    findings.extend(runtime.block_on(join_all(examined)).concat());
    runtime.shutdown_background();
    match situation {
        DoctorContext::Running => findings.extend(ask_gateway(options)),
        DoctorContext::Stopped => {
            findings.push(examine_listener("http.listen", http.listen));
            findings.push(examine_listener("metrics.listen", metrics.listen));
        }
    }
    let failures = findings
        .iter()
        .filter(|finding| finding.grade == Severity::Failure)
        .count();
    let answer = json!({"findings": findings});
    options.output().show(&answer, |answer| {
        let table = detail.findings(&answer["findings"], COLUMNS);
        format!("{table}\nFailures: {failures}")
    })?;
    Ok(if failures == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn examine_file_urls(http: &windrose_http::Settings) -> Finding {
    const SUBJECT: &str = "http.public_url";
    match http.public_url() {
        Some(url) => Finding::ok(SUBJECT, format!("files are served below {url}{FILES_PATH}")),

        None => Finding::warning(
            SUBJECT,
            "it is not set, so rooms, classes, feeds and webhooks get the name and size of a file but no URL; \
             set it to where people reach this gateway",
        ),
    }
}

fn examine_listener(key: &str, address: SocketAddr) -> Finding {
    match TcpListener::bind(address) {
        Ok(_) => Finding::ok(key, format!("{address} is free")),
        Err(error) => {
            let advice = "choose another address, unless a socket unit has it";
            Finding::failure(
                key,
                format!("cannot listen on {address}: {error}; {advice}"),
            )
        }
    }
}

/// Examines the store, and gives `site` the channels that were made at run time. A cluster that
/// cannot be opened is passed over, since it has a finding already.
async fn examine_store(
    data_dir: &Path,
    nats: Option<&NatsSettings>,
    site: &mut Site,
) -> Vec<Finding> {
    let store = match stored::open_read_only(data_dir, nats).await {
        Ok(Some(store)) => store,
        Ok(None) => return Vec::new(),
        Err(error) => return vec![Finding::failure("store", error.to_string())],
    };
    let examined = async {
        add_stored(site, Arc::clone(&store), StoredParts::PeopleAndChannels).await?;
        examine_queues(store, site).await
    };
    examined
        .await
        .unwrap_or_else(|error| vec![Finding::failure("store", error.to_string())])
}

/// The rest of the site is then examined with what the directory says now.
async fn examine_directory(ldap: &Ldap, site: &mut Site) -> Vec<Finding> {
    let (mut findings, entries) = ldap.examine().await;
    let Some(copy) = entries.map(DirectoryCopy::new) else {
        return findings;
    };
    findings.extend(
        copy.problems()
            .into_iter()
            .map(|problem| Finding::warning("directory", problem)),
    );
    if copy.people_count() == 0 {
        let advice = "nobody is found; check it, its filter, and what the bind may read";
        findings.push(Finding::failure("directory.people", advice));
    } else {
        site.directory.set_copy(Some(Arc::new(copy)));
    }
    findings
}

fn left_behind(data_dir: &Path) -> Option<Finding> {
    let database = Sqlite::file_in(data_dir);
    let advice = format!(
        "{} is a store from before the cluster, in which nothing expires; once `windrose store copy --to nats` has \
         been run, delete it",
        database.display()
    );
    database
        .exists()
        .then(|| Finding::warning("data_dir", advice))
}

fn old_copy(path: &Path) -> Finding {
    let advice = "is an old copy of the store, in which nothing expires; delete it, with any -wal and -shm file beside it";
    Finding::warning("data_dir", format!("{} {advice}", path.display()))
}

fn old_files(folder: &Path) -> Finding {
    let advice = "holds the attachments of an old store, and none of them expires; delete it with that store";
    Finding::warning("data_dir", format!("{} {advice}", folder.display()))
}

fn examine_folder(data_dir: &Path, min_free: Option<u64>) -> Vec<Finding> {
    let nearest = data_dir
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(".".as_ref());
    let shown = nearest.display();
    let mut findings = Vec::new();
    let writable = match access(nearest, AccessFlags::W_OK | AccessFlags::X_OK) {
        Ok(()) => Ok(format!("{shown} can be written")),
        Err(error) => Err(format!(
            "cannot write {shown}: {error}; give it to the gateway's user"
        )),
    };
    findings.push(Finding::of("data_dir", writable));
    let database = Sqlite::file_in(data_dir);
    if database.exists()
        && let Err(error) = access(&database, AccessFlags::W_OK)
    {
        let advice = format!(
            "cannot write {}: {error}; give all in that folder to the gateway's user",
            database.display()
        );
        findings.push(Finding::failure("store", advice));
    }
    if let Ok(folder) = data_dir.metadata() {
        if folder.mode() & 0o007 != 0 {
            findings.push(Finding::warning(
                "data_dir",
                format!("anybody can look into it; run chmod o= {shown}"),
            ));
        }
        if Uid::effective().is_root() && folder.uid() != 0 {
            let advice = "root can read files that the gateway's user cannot; run this as that user, with sudo -u";
            findings.push(Finding::warning("user", advice));
        }
    }
    if let Some(room) = Sqlite::room_in(nearest, min_free) {
        findings.push(match ByteSize(room.max(0).cast_unsigned()) {
            ByteSize(0) => Finding::failure(
                "disk",
                "new events are refused; make room, or lower `store.min_free`",
            ),
            room if room < LITTLE_SPACE => Finding::warning(
                "disk",
                format!("only {room} are left for events; make room, or set `store.max_size`"),
            ),
            room => Finding::ok("disk", format!("{room} are left for events")),
        });
    }
    findings
}

async fn examine_files(raw: &RawSettings) -> Vec<Finding> {
    let mut files = Files::default();
    let mut findings = Vec::new();
    for part in raw.parts() {
        for file in &part.files {
            let is_secret = matches!(
                file.kind,
                FileKind::Secret | FileKind::Keytab | FileKind::Key
            );
            let key = &file.key;
            let shown = file.path.display();
            let finding = match files.take(part, file).await {
                Ok(()) if is_secret && is_open_to_all(&file.path) => {
                    Finding::warning(key, format!("anybody can read it; run chmod o= {shown}"))
                }
                read => Finding::of(key, read.map(|()| format!("{shown} can be used"))),
            };
            findings.push(finding);
        }
    }
    for (key, end) in files.expiries {
        let left = end.duration_since(SystemTime::now());
        let date = humantime::format_rfc3339_seconds(end);
        findings.push(match left {
            Err(_) => Finding::failure(key, format!("it ended at {date}; renew it, and reload")),
            Ok(left) if left < RENEW_WITHIN => {
                Finding::warning(key, format!("it ends at {date}; renew it, and reload"))
            }
            Ok(_) => Finding::ok(key, format!("it holds until {date}")),
        });
    }
    findings
}

fn is_open_to_all(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.mode() & 0o007 != 0)
}

fn ask_gateway(options: &CommonOptions) -> Vec<Finding> {
    let status = match options.api().and_then(|api| api.get("status")) {
        Ok(status) => status,
        Err(error) => {
            return vec![Finding::warning(
                "running gateway",
                format!("its own view is left out: {error}"),
            )];
        }
    };
    let mut findings = Vec::new();
    for (list, kind) in [("adapters", "adapter"), ("links", "link")] {
        for part in items(&status[list]) {
            findings.push(examine_running(kind, part));
        }
    }
    if status["store_full"] == true {
        let advice = "it is full, so new events are refused; make room, or set `store.max_size`";
        findings.push(Finding::failure("running store", advice));
    }
    if let Some(reason) = status.pointer("/failed_reload/reason") {
        let advice = format!(
            "the last reload failed, so earlier ones are in effect: {}",
            plain_text(reason)
        );
        findings.push(Finding::warning("running settings", advice));
    }
    if let Some(reason) = status.pointer("/directory/reason") {
        findings.push(Finding::failure("running directory", plain_text(reason)));
    }
    for (link, warning) in link_warnings(&status) {
        findings.push(Finding::warning(format!("running link {link}"), warning));
    }
    findings
}

/// Makes a finding of one adapter's or link's entry in the gateway's status.
fn examine_running(kind: &str, part: &Value) -> Finding {
    let name = plain_text(&part["name"]);
    let remote = plain_text(&part["remote"]);
    let subject = format!("running {kind} {name} {remote}");
    let state = format!("it is {}", plain_text(&part["state"]));
    if part["state"] == "up" {
        return Finding::ok(subject.trim_end(), state);
    }
    let reason = part["last_error"]["reason"]
        .as_str()
        .unwrap_or("see `windrose status`");
    Finding::failure(subject.trim_end(), format!("{state}: {reason}"))
}
