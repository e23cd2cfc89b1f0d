//! `windrose channel`.

use anyhow::bail;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Map, Value, json};
use windrose_console::{CANCELLED_HEADER, STILL_READS_HEADER};
use windrose_core::model::{Channel, Party};
use windrose_http::path_of;

use super::api::Api;
use super::output::{Column, Output, items, plain_text, record};

const LISTED: &[Column] = &[
    ("channel", &["/channel"]),
    ("secure", &["/secure"]),
    ("access", &["/access"]),
    ("owner", &["/owner"]),
    ("source", &["/source"]),
];
const RULES: &[Column] = &[
    ("owners", &["/rules/owners"]),
    ("publish", &["/rules/publish"]),
    ("publish_anywhere", &["/rules/publish_anywhere"]),
    ("subscribe", &["/rules/subscribe"]),
    ("subscribe_tree", &["/rules/subscribe_tree"]),
    ("create", &["/rules/create"]),
    ("retain", &["/rules/retain"]),
    ("listed", &["/rules/listed"]),
];
const GRANTS: &[Column] = &[
    ("channel", &["/channel"]),
    ("principal", &["/principal"]),
    ("by", &["/by"]),
    ("time", &["/time"]),
];
const UNSETTABLE: [&str; 7] = [
    "publish",
    "publish_anywhere",
    "subscribe",
    "subscribe_tree",
    "create",
    "retain",
    "listed",
];

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the channels that you may read or apply for
    List {
        #[arg(default_value = "/")]
        under: Channel,
    },
    /// Show one, with its rules if you own it
    Show { channel: Channel },
    /// Create a channel, which you then own. Its rules can only narrow what it inherits
    Create {
        channel: Channel,
        #[command(flatten)]
        keys: Keys,
    },
    /// Change the rules of a channel that was created at run time
    Set {
        channel: Channel,
        #[command(flatten)]
        keys: Keys,
        /// End its being secure. What was written so far stays so
        #[arg(long, conflicts_with = "secure")]
        open: bool,
        /// Inherit this key again
        #[arg(long, value_name = "KEY", value_parser = UNSETTABLE)]
        unset: Vec<String>,
    },
    /// Delete a created channel and all below it, and hide their events
    Delete { channel: Channel },
    /// List your grants, and those on channels that you own
    Grants {
        #[arg(default_value = "/")]
        under: Channel,
    },
    /// Take away somebody's grant for a secure channel
    Revoke { channel: Channel, principal: Party },
}

/// Each list has commas between its entries. An empty one ('') lists nobody.
#[derive(Args)]
pub(crate) struct Keys {
    /// Reading needs an owner's grant
    #[arg(long)]
    secure: bool,
    /// Who may read, approve, deny, revoke and configure
    #[arg(long, value_name = "LIST")]
    owners: Option<String>,
    /// Who may send
    #[arg(long, value_name = "LIST")]
    publish: Option<String>,
    /// Who may send to any child, and not only to the one named after them
    #[arg(long, value_name = "LIST")]
    publish_anywhere: Option<String>,
    /// Who may subscribe, read or apply
    #[arg(long, value_name = "LIST")]
    subscribe: Option<String>,
    /// Who may subscribe to the whole subtree
    #[arg(long, value_name = "LIST")]
    subscribe_tree: Option<String>,
    /// Who may create channels below
    #[arg(long, value_name = "LIST")]
    create: Option<String>,
    /// How long events are kept, such as 12h
    #[arg(long, value_name = "TIME")]
    retain: Option<String>,
    /// With false, only those who know its name find it
    #[arg(long, value_name = "BOOL")]
    listed: Option<bool>,
}

impl Keys {
    fn into_json(self) -> Map<String, Value> {
        let Self {
            secure,
            owners,
            publish,
            publish_anywhere,
            subscribe,
            subscribe_tree,
            create,
            retain,
            listed,
        } = self;
        let list = |written: String| {
            written
                .split(',')
                .map(str::trim)
                .filter(|entry| !entry.is_empty())
                .collect()
        };
        let keys: [(&str, Option<Value>); 9] = [
            ("secure", secure.then_some(true.into())),
            ("owners", owners.map(list)),
            ("publish", publish.map(list)),
            ("publish_anywhere", publish_anywhere.map(list)),
            ("subscribe", subscribe.map(list)),
            ("subscribe_tree", subscribe_tree.map(list)),
            ("create", create.map(list)),
            ("retain", retain.map(Value::from)),
            ("listed", listed.map(Value::from)),
        ];
        keys.into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }
}

impl Command {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let path = |channel: &Channel| format!("channels/{}", path_of(channel));
        let show = |answer: Value| output.show(&answer, describe);
        let list = |name: &str, under: Channel, columns| {
            let answer = api.list(name, name, &[("channel", under.to_string())])?;
            output.list(&answer, name, columns)
        };
        match self {
            Self::List { under } => list("channels", under, LISTED),
            Self::Grants { under } => list("grants", under, GRANTS),
            Self::Show { channel } => show(api.get(&path(&channel))?),
            Self::Create { channel, keys } => show(api.post(&path(&channel), &keys.into_json())?),
            Self::Set {
                channel,
                keys,
                open,
                unset,
            } => {
                let earlier = api.get(&path(&channel))?;
                let Some(mut rules) = earlier["rules"].as_object().cloned() else {
                    bail!(
                        "{channel} has no rules that you own; only an owner changes a channel that was created"
                    );
                };
                rules.retain(|key, _| !unset.contains(key));
                rules.extend(keys.into_json());
                if open {
                    rules.insert("secure".into(), json!(false));
                }
                let request =
                    api.conditional(Method::PUT, &path(&channel), earlier["version"].as_str());
                show(api.call(request.json(&rules))?)
            }
            Self::Delete { channel } => {
                let answer = api.send(api.request(Method::DELETE, &path(&channel)))?;
                let header = answer
                    .headers()
                    .get(CANCELLED_HEADER)
                    .and_then(|count| count.to_str().ok());
                let cancelled: usize = header.unwrap_or("0").parse()?;
                let text = match cancelled {
                    0 => format!("Deleted {channel}."),
                    _ => format!(
                        "Deleted {channel}. Deliveries that were still waiting, and are cancelled: {cancelled}."
                    ),
                };
                output.show(&json!({"cancelled": cancelled}), |_| text)
            }
            Self::Revoke { channel, principal } => {
                let query = [
                    ("channel", channel.to_string()),
                    ("principal", principal.to_string()),
                ];
                let answer = api.send(api.request(Method::DELETE, "grants").query(&query))?;
                let header = answer.headers().get(STILL_READS_HEADER);
                let still_reads = header.and_then(|reason| reason.to_str().ok());
                let text = match still_reads {
                    None => format!("{principal} may no longer read {channel}."),
                    Some("owner") => format!(
                        "The grant is gone, but {principal} still reads {channel} as an owner. Take them out of `owners`."
                    ),
                    Some(_) => format!(
                        "The grant is gone, but {principal} still reads {channel}, which is not secure."
                    ),
                };
                let json = still_reads.map(|reason| json!({"still_reads": reason}));
                output.show(&json.unwrap_or_default(), |_| text)
            }
        }
    }
}

fn describe(channel: &Value) -> String {
    let mut text = record(channel, &[LISTED, RULES].concat());
    for note in items(&channel["notes"]) {
        text = format!("{}\nNote: {}.\n", text.trim_end(), plain_text(note));
    }
    text
}
