//! The metrics of the process and of its settings.

use std::time::{SystemTime, UNIX_EPOCH};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use procfs::WithCurrentSystemInfo;
use procfs::process::{LimitValue, Process};

const RELOADED: &str = "windrose_config_last_reload_successful";
const RESTART_NEEDED: &str = "windrose_config_restart_needed";
const CERTIFICATE_EXPIRY: &str = "windrose_certificate_expiry_timestamp_seconds";

pub(crate) fn describe() {
    describe_gauge!(
        RELOADED,
        "0 while the settings file is one that a reload has refused."
    );
    describe_gauge!(
        RESTART_NEEDED,
        "1 while a changed setting waits for a restart."
    );
    describe_gauge!(
        CERTIFICATE_EXPIRY,
        "When a listener's certificate ends, by the key that names it."
    );
    describe_gauge!(
        "windrose_build_info",
        "Always 1. Its label gives the version."
    );
    gauge!("windrose_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    set(
        "process_start_time_seconds",
        "When the process started.",
        seconds(SystemTime::now()),
    );
    windrose_store::describe_metrics();
    note_reload(true);
    note_restart_needed(false);
}

pub(crate) fn note_reload(has_succeeded: bool) {
    gauge!(RELOADED).set(u8::from(has_succeeded));
}

pub(crate) fn note_restart_needed(is_needed: bool) {
    gauge!(RESTART_NEEDED).set(u8::from(is_needed));
}

pub(crate) fn note_certificate(key: &str, end: SystemTime) {
    gauge!(CERTIFICATE_EXPIRY, "key" => key.to_owned()).set(seconds(end));
}

/// Reads `/proc`, and so blocks.
pub(crate) fn measure_process() -> procfs::ProcResult<()> {
    let process = Process::myself()?;
    let stat = process.stat()?;
    describe_counter!("process_cpu_seconds_total", "User and system CPU time.");
    counter!("process_cpu_seconds_total")
        .absolute((stat.utime + stat.stime) / procfs::ticks_per_second());
    set(
        "process_resident_memory_bytes",
        "Resident memory.",
        stat.rss_bytes().get() as f64,
    );
    set(
        "process_virtual_memory_bytes",
        "Virtual memory.",
        stat.vsize as f64,
    );
    set(
        "process_threads",
        "Threads in the process.",
        stat.num_threads as f64,
    );
    set(
        "process_open_fds",
        "Open files and sockets.",
        process.fd_count()? as f64,
    );
    if let LimitValue::Value(most) = process.limits()?.max_open_files.soft_limit {
        set(
            "process_max_fds",
            "The limit on open files and sockets.",
            most as f64,
        );
    }
    Ok(())
}

fn set(name: &'static str, help: &'static str, value: f64) {
    describe_gauge!(name, help);
    gauge!(name).set(value);
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs() as f64
}
