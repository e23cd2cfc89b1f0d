//! `windrose doctor`.

use std::net::TcpListener;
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
use windrose_core::gateway::examine_queues;
use windrose_core::log::store::Store;
use windrose_core::model::{DoctorContext, Finding, Severity};
use windrose_core::policy::Site;
use windrose_store::{Nats, NatsSettings, Sqlite};

use super::CommonOptions;
use super::operations::link_warnings;
use super::output::{Column, plain_text, table};
use crate::settings::{FileKind, Files, RawSettings, Settings};

const COLUMNS: &[Column] = &[
    ("grade", &["/grade"]),
    ("subject", &["/subject"]),
    ("finding", &["/detail"]),
];
const RENEW_WITHIN: Duration = Duration::from_secs(14 * 86_400);
const LITTLE_SPACE: ByteSize = ByteSize::gib(1);

pub(crate) fn doctor(settings: Settings, options: &CommonOptions) -> anyhow::Result<ExitCode> {
    let Settings {
        data_dir,
        store,
        http,
        metrics,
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
        Some(nats) => runtime
            .block_on(nats.examine())
            .into_iter()
            .chain(left_behind(&data_dir))
            .collect(),
    };
    findings.extend(
        Sqlite::old_copies_in(&data_dir)
            .iter()
            .map(|copy| old_copy(copy)),
    );
    findings.extend(runtime.block_on(examine_files(&raw)));
    findings.extend(site.examine());
    findings.extend(runtime.block_on(examine_store(&data_dir, store.nats.as_ref(), &mut site)));
    let examined = adapters.into_iter().map(async |(name, adapter)| {
        let named = |found: Finding| Finding {
            subject: format!("adapter.{name}: {}", found.subject),
            ..found
        };
        Vec::from_iter(
            adapter
                .examine(&site, &http, situation)
                .await
                .into_iter()
                .map(named),
        )
    });
    findings.extend(runtime.block_on(join_all(examined)).concat());
    runtime.shutdown_background();
    match situation {
        DoctorContext::Running => findings.extend(ask_gateway(options)),
        DoctorContext::Stopped => {
            for (key, address) in [
                ("http.listen", http.listen),
                ("metrics.listen", metrics.listen),
            ] {
                let advice = |error| {
                    format!(
                        "cannot listen on {address}: {error}; choose another address, unless a socket unit has it"
                    )
                };
                findings.push(Finding::of(
                    key,
                    TcpListener::bind(address)
                        .map(|_| format!("{address} is free"))
                        .map_err(advice),
                ));
            }
        }
    }
    let failures = findings
        .iter()
        .filter(|finding| finding.grade == Severity::Failure)
        .count();
    options
        .output()
        .show(&json!({"findings": findings}), |answer| {
            format!(
                "{}\nFailures: {failures}",
                table(&answer["findings"], COLUMNS).unwrap_or_default()
            )
        })?;
    Ok(if failures == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// It also gives `site` the channels made at run time. A cluster that cannot be opened has a
/// finding already.
async fn examine_store(
    data_dir: &Path,
    nats: Option<&NatsSettings>,
    site: &mut Site,
) -> Vec<Finding> {
    let database = Sqlite::file_in(data_dir);
    let store: Arc<dyn Store> = match nats {
        Some(nats) => match Nats::open_read_only(nats).await {
            Ok(cluster) => Arc::new(cluster),
            Err(_) => return Vec::new(),
        },
        None if !database.exists() => return Vec::new(),
        None => match Sqlite::open_read_only(&database) {
            Ok(store) => Arc::new(store),
            Err(error) => return vec![Finding::failure("store", error.to_string())],
        },
    };
    let examined = async {
        windrose_core::gateway::add_made_channels(site, &*store).await?;
        examine_queues(store, site).await
    };
    examined
        .await
        .unwrap_or_else(|error| vec![Finding::failure("store", error.to_string())])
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
    let advice = "is an old copy of the store, in which nothing expires; delete it, with any -wal file beside it";
    Finding::warning("data_dir", format!("{} {advice}", path.display()))
}

fn examine_folder(data_dir: &Path, min_free: Option<u64>) -> Vec<Finding> {
    let nearest = data_dir
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(".".as_ref());
    let shown = nearest.display();
    let mut findings = Vec::new();
    let writable = access(nearest, AccessFlags::W_OK | AccessFlags::X_OK)
        .map(|()| format!("{shown} can be written"));
    findings.push(Finding::of(
        "data_dir",
        writable.map_err(|error| {
            format!("cannot write {shown}: {error}; give it to the gateway's user")
        }),
    ));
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
    for (part, file) in raw
        .parts()
        .flat_map(|part| part.files.iter().map(move |file| (part, file)))
    {
        let is_secret = matches!(
            file.kind,
            FileKind::Secret | FileKind::Keytab | FileKind::Key
        );
        let key = &file.key;
        let shown = file.path.display();
        findings.push(match files.take(part, file).await {
            Ok(())
                if is_secret
                    && file
                        .path
                        .metadata()
                        .is_ok_and(|found| found.mode() & 0o007 != 0) =>
            {
                Finding::warning(key, format!("anybody can read it; run chmod o= {shown}"))
            }
            read => Finding::of(key, read.map(|()| format!("{shown} can be used"))),
        });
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
    let judge = |kind: &str, part: &Value| {
        let subject = format!(
            "running {kind} {} {}",
            plain_text(&part["name"]),
            plain_text(&part["remote"])
        );
        let state = format!("it is {}", plain_text(&part["state"]));
        let reason = part["last_error"]["reason"]
            .as_str()
            .unwrap_or("see `windrose status`");
        Finding::of(
            subject.trim_end(),
            if part["state"] == "up" {
                Ok(state)
            } else {
                Err(format!("{state}: {reason}"))
            },
        )
    };
    let all = |list: &str, kind: &str| {
        Vec::from_iter(
            status[list]
                .as_array()
                .into_iter()
                .flatten()
                .map(|part| judge(kind, part)),
        )
    };
    let warnings = link_warnings(&status)
        .map(|(link, warning)| Finding::warning(format!("running link {link}"), warning));
    [
        all("adapters", "adapter"),
        all("links", "link"),
        warnings.collect(),
    ]
    .concat()
}
