//! The adapter in the manual.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use windrose_core::adapter::Adapter;
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{Draft, Submission};
use windrose_core::model::{Content, LinkSettings, Name, NoKeys};
use windrose_core::policy::Site;
use windrose_core::testing;
use windrose_example::Files;

#[test]
fn the_manual_shows_it_as_it_is() {
    assert!(include_str!("../../../docs/adapters.md").contains(include_str!("../src/lib.rs")));
}

#[tokio::test]
async fn its_events_wait_until_their_file_can_be_written() {
    let (folder, name) = (
        tempfile::tempdir().unwrap(),
        "files".parse::<Name>().unwrap(),
    );
    let file = folder.path().join("later/help");
    let link: LinkSettings = toml::from_str(&format!(
        "adapter = 'files'\nchannels = ['help']\nremote = {file:?}"
    ))
    .unwrap();
    let (legs, mut files) = (
        link.usually(Files::DIRECTION).into_legs(&name).unwrap(),
        Files::new(NoKeys {}).unwrap(),
    );
    files.add_leg(Arc::clone(&legs[0]), &NoKeys {}).unwrap();
    let mut site = Site {
        adapters: vec![windrose_core::adapter::describe(name.clone(), &files)],
        legs,
        ..Site::default()
    };
    let rules = toml::from_str("publish = ['anyone']\nsubscribe = ['anyone']").unwrap();
    site.rules
        .add(
            "help".parse().unwrap(),
            rules,
            &site.directory,
            std::slice::from_ref(&name),
            str::to_owned,
        )
        .unwrap();
    let gateway = Gateway::open(site, Arc::new(testing::MemoryStore::default()))
        .await
        .unwrap();
    gateway.start(&name, files).await.unwrap();

    let drafts = ["one", "two\nlines"].map(|text| Draft {
        content: Content {
            text: text.into(),
            ..Content::default()
        },
        ..Draft::default()
    });
    let (port, alice) = (
        gateway.port(&name).unwrap(),
        testing::caller(&gateway, "chat:alice@there"),
    );
    port.publish(
        &alice,
        &"help".parse().unwrap(),
        Submission::of(drafts.into()),
    )
    .await
    .unwrap();
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    let written = async {
        loop {
            match std::fs::read_to_string(&file) {
                Ok(lines) if lines.lines().count() == 2 => return lines,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let lines = tokio::time::timeout(Duration::from_secs(60), written)
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(
            lines
                .lines()
                .filter_map(|line| Some(line.split_once("\" \"")?.1))
        ),
        ["one\"", "two\\nlines\""]
    );
}
