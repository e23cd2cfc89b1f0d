//! zephyrd's ACL folder and default subscriptions as settings.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toml::Value;
use windrose_core::model::{Audience, Channel, Depth};

use super::{ImportError, Imported, Line, acl, read_lines};
use crate::SCHEME;
use crate::naming::{DEFAULT_INSTANCE, channel_of, request_for, staff_channel};

const REGISTRY: &str = "class-registry.acl";
const STAFF: &str = "opstaff.acl";
const LISTS: [(&str, &str); 4] = [
    ("xmt", "publish"),
    ("iui", "publish_anywhere"),
    ("sub", "subscribe"),
    ("iws", "subscribe_tree"),
];
const ROOT: &str = r#"
# Classes that are not registered are free, as on zephyrd, where a sender needs no proof. Other protocols need one.
# This replaces any [channel."/"] table that you have: remove that one.
# To let names such as alice/root, Alice or those of other realms subscribe, add "zephyr:*" to `subscribe`.
[channel."/"]
publish = ["authenticated", "via:zephyr"]
subscribe = ["authenticated"]
"#;

/// The role says what the gateway is to the realm whose rules it takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It takes zephyrd's place.
    Server,
    /// It joins the realm beside zephyrd, and needs only the rules of the restricted classes.
    Client,
}

/// Returns TOML to append to the settings.
pub fn import_realm(
    acl_folder: &Path,
    defaults: Option<&Path>,
    role: Role,
) -> Result<Imported<String>, ImportError> {
    let root = if role == Role::Server { ROOT } else { "" };
    let mut settings = Imported {
        result: root.to_owned(),
        remarks: Vec::new(),
    };
    let registry = read_lines(&acl_folder.join(REGISTRY))
        .map_err(|error| ImportError::Registry(Box::new(error)))?;
    let listed = std::fs::read_dir(acl_folder).map_err(|source| ImportError::List {
        folder: acl_folder.into(),
        source,
    })?;
    let mut unread: BTreeSet<PathBuf> = listed.flatten().map(|entry| entry.path()).collect();
    unread.remove(&acl_folder.join(REGISTRY));
    let mut staff = unread.take(&acl_folder.join(STAFF));
    if role != Role::Server {
        staff = None;
    }
    let mut classes = HashSet::new();
    for line in registry {
        let class = line
            .bytes
            .split(|byte| *byte == b':')
            .next()
            .unwrap_or_default();
        let channel = channel_of(class, DEFAULT_INSTANCE.as_bytes()).map_err(|source| {
            ImportError::Class {
                file: line.file.clone(),
                line: line.number,
                source,
            }
        })?;
        if !classes.insert(channel.clone()) {
            settings
                .remarks
                .push(line.remark("left out, since the class is registered above"));
            continue;
        }
        let file = |kind: &str| {
            let name = [kind.as_bytes(), b"-", class, b".acl"].concat();
            acl_folder.join(OsStr::from_bytes(&name))
        };
        let mut lists: Vec<_> = LISTS
            .iter()
            .filter_map(|(kind, key)| Some((*key, unread.take(&file(kind))?)))
            .collect();
        if channel == staff_channel()
            && let Some(file) = staff.take()
        {
            lists.push(("owners", file));
        }
        add_channel(&mut settings, &channel, &lists, role)?;
    }
    if let Some(file) = staff {
        add_channel(&mut settings, &staff_channel(), &[("owners", file)], role)?;
    }
    let is_acl = |file: &&PathBuf| {
        file.extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("acl"))
    };
    for file in unread.iter().filter(is_acl) {
        let why = format!(
            "left out, since zephyrd does not read it: {REGISTRY} names no class spelled just so"
        );
        settings
            .remarks
            .push(format!("{}:1: {why}", file.display()));
    }
    let defaults = defaults.map(read_lines).transpose()?.unwrap_or_default();
    for (line, number) in defaults.iter().zip(1..) {
        add_default(&mut settings, line, number);
    }
    Ok(settings)
}

fn add_channel(
    settings: &mut Imported<String>,
    channel: &Channel,
    lists: &[(&str, PathBuf)],
    role: Role,
) -> Result<(), ImportError> {
    if !lists.is_empty() {
        let _ = writeln!(
            settings.result,
            "\n[channel.{}]",
            Value::from(channel.to_string())
        );
    }
    for (key, file) in lists {
        let mut lines = read_lines(file)?;
        let is_address =
            |line: &mut Line| line.bytes.iter().find(|byte| !b"! \t".contains(byte)) == Some(&b'@');
        for line in lines.extract_if(.., |line| *key == "owners" && is_address(line)) {
            let why = "left out, since zephyrd knows its staff by name alone";
            settings.remarks.push(line.remark(why));
        }
        let Imported {
            mut result,
            remarks,
        } = acl::list_of(&lines);
        settings.remarks.extend(remarks);
        if role == Role::Client && key.starts_with("publish") {
            // zephyrd has applied the list to what comes from the class, and only it knew the
            // sender's address.
            result.retain(|entry| !entry.starts_with("via:"));
            result.push(format!("via:{SCHEME}"));
        } else if *key == "publish_anywhere" && lists.iter().all(|(key, _)| *key != "publish") {
            let why = "zephyrd lets an unsigned notice pass this by claiming its instance as its sender; these rules do not";
            settings
                .remarks
                .push(format!("{}:1: {why}", file.display()));
        }
        let _ = writeln!(settings.result, "{key} = {}", Value::from(result));
    }
    Ok(())
}

fn add_default(settings: &mut Imported<String>, line: &Line, number: usize) {
    let audience = |recipient: &[u8]| {
        if recipient == b"*" {
            Audience::Broadcast
        } else {
            Audience::Personal
        }
    };
    let is_comment = line.bytes.starts_with(b"#");
    let request = match line.triple() {
        Some([class, instance, recipient]) if !is_comment => {
            request_for(class, instance, audience(recipient)).ok()
        }
        _ => None,
    };
    let Some(subscribe_request) = request else {
        let why = "left out, since it is not CLASS,INSTANCE,RECIPIENT";
        settings.remarks.push(line.remark(why));
        return;
    };
    let channel = Value::from(subscribe_request.channel.to_string());
    let depth = if subscribe_request.depth == Depth::Exact {
        "exact"
    } else {
        "tree"
    };
    let audience = if subscribe_request.audience == Audience::Personal {
        "personal"
    } else {
        "broadcast"
    };
    let keys = format!("channel = {channel}\ndepth = \"{depth}\"\naudience = \"{audience}\"");
    let _ = writeln!(
        settings.result,
        "\n[default_subscription.zephyr-{number}]\n{keys}"
    );
}
