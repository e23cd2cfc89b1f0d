mod with_directory;

use super::*;
use crate::model::{Depth, Party};
use crate::policy::Proof;
use crate::policy::directory::tests::{directory, identify};

const READ: Action = Action::Subscribe(Depth::Exact);
const READ_TREE: Action = Action::Subscribe(Depth::Tree);

fn rules(tables: &str) -> Result<Rules, SettingError> {
    let mut rules = Rules::default();
    for (channel, table) in toml::from_str::<BTreeMap<String, ChannelSettings>>(tables).unwrap() {
        rules.add(
            channel.parse().unwrap(),
            table,
            &directory(),
            &["rooms".parse().unwrap()],
            |key| format!("at {key}"),
        )?;
    }
    Ok(rules)
}

fn may_publish(list: &str, caller: &Caller) -> bool {
    let rules = rules(&format!("'/'.publish = {list}")).unwrap();
    rules
        .decide(caller, Action::Publish, &"a/b".parse().unwrap())
        .allows()
}

#[test]
fn each_form_lists_whom_it_says() {
    let by_link = |caller| Caller {
        link: Some("rooms".parse().unwrap()),
        ..caller
    };
    let callers = [
        identify("realm:frank@EXAMPLE.ORG", Proof::Checked),
        by_link(identify("realm:frank@EXAMPLE.ORG", Proof::None)),
        identify("chat:eve@other.example", Proof::Checked).calling_from([192, 0, 2, 7].into()),
    ];
    for (list, expected) in [
        ("[]", [false, false, false]),
        ("['anyone']", [true, true, true]),
        ("['Authenticated']", [true, false, false]),
        ("['frank']", [true, false, false]),
        ("['group:OPS']", [true, false, false]),
        ("['chat:*@Elsewhere.example']", [true, false, false]),
        ("['chat:*']", [true, false, true]),
        ("['net:192.0.2.0/24']", [false, false, true]),
        ("['link:rooms']", [false, true, false]),
        ("['link:*']", [false, true, false]),
        ("['anyone', '!frank']", [false, true, true]),
        ("['!link:*', 'anyone']", [true, false, true]),
    ] {
        assert_eq!(
            callers.each_ref().map(|caller| may_publish(list, caller)),
            expected,
            "{list}"
        );
    }
}

#[test]
fn each_key_comes_from_the_nearest_channel_that_sets_it() {
    let rules =
        rules("'/' = {publish = ['anyone'], retain = '1h'}\n'A' = {publish = ['frank']}").unwrap();
    let alice = identify("realm:alice@EXAMPLE.ORG", Proof::Checked);
    let decide = |action, channel: &str| rules.decide(&alice, action, &channel.parse().unwrap());
    assert!(decide(Action::Publish, "ab").allows());
    assert_eq!(
        decide(Action::Publish, "a/b").in_full(&alice).to_string(),
        "`publish` of \"A\" (at publish) does not list them"
    );
    assert!(!decide(READ, "ab").allows());
    assert_eq!(
        rules.retain(&"a/b".parse().unwrap()),
        Duration::from_secs(3600)
    );
}

#[test]
fn a_link_leaves_out_children_that_choose_their_readers() {
    let rules =
        rules("a.subscribe = []\n'a/b'.subscribe = ['anyone']\n'a/s'.secure = true").unwrap();
    let rises = |from: &str, to: &str| {
        rules
            .rises_to_link(&from.parse().unwrap(), &to.parse().unwrap())
            .is_ok()
    };
    assert!(rises("a", "a") && rises("a/c", "a") && rises("a/b/c", "a/b"));
    assert!(
        !rises("a/B", "a") && !rises("a/b/c", "a") && !rises("a/s/t", "a") && rises("a/s/t", "a/s")
    );
}

#[test]
fn an_entry_that_could_never_match_is_refused() {
    for (entry, cause) in [
        ("link:other", "there is no [link.other]"),
        ("net:10.0.0.0/33", "is not a network"),
        ("!Mallory", "lower case"),
        ("alice@example.org", "bare name"),
        ("realm:alice", "can match no address"),
        ("realm:*@example.org", "write EXAMPLE.ORG"),
        ("realm:[ab]*@EXAMPLE.ORG", "only `*` and `?`"),
        ("realm:@EXAMPLE.ORG", "can match no address"),
        ("grup:*", "no known scheme"),
    ] {
        let error = rules(&format!("a.publish = ['{entry}']")).unwrap_err();
        assert!(error.message.contains(cause), "{entry}: {error}");
    }
}

fn person(name: &str) -> Caller {
    identify(&format!("realm:{name}@EXAMPLE.ORG"), Proof::Checked)
}

/// The names among alice, bob and frank (who is in `ops`) for whom the ruling is `wanted`.
fn who(rules: &Rules, wanted: Ruling, action: Action, channel: &str) -> String {
    let gets_it = |name: &&str| {
        rules
            .decide(&person(name), action, &channel.parse().unwrap())
            .ruling
            == wanted
    };
    ["alice", "bob", "frank"]
        .into_iter()
        .filter(gets_it)
        .collect::<Vec<_>>()
        .join(" ")
}

fn may(rules: &Rules, action: Action, channel: &str) -> String {
    who(rules, Ruling::Allow, action, channel)
}

fn make(rules: &mut Rules, channel: &str, table: &str) {
    rules.set_made(
        &channel.parse().unwrap(),
        toml::from_str(table).unwrap(),
        &directory(),
    );
}

fn grant(rules: &mut Rules, channel: &str, name: &str) {
    let party: Party = name.parse().unwrap();
    let time = jiff::Timestamp::UNIX_EPOCH;
    rules.grants.add(Grant {
        channel: channel.parse().unwrap(),
        principal: party.clone(),
        by: party,
        time,
    });
}

#[test]
fn a_tree_needs_both_subscribe_keys() {
    let rules =
        rules("'/'.subscribe = ['alice', 'bob']\na.subscribe_tree = ['bob', 'frank']").unwrap();
    assert_eq!(
        [
            may(&rules, READ, "a"),
            may(&rules, READ_TREE, "a/b"),
            may(&rules, READ_TREE, "b")
        ],
        ["alice bob", "bob", "alice bob"]
    );
}

#[test]
fn others_publish_only_to_the_child_named_after_them() {
    let rules = rules("status = {publish = ['anyone'], publish_anywhere = ['frank']}").unwrap();
    let publishers = [
        "status",
        "status/Alice",
        "status/bob@EXAMPLE.ORG",
        "status/x/alice",
    ]
    .map(|channel| may(&rules, Action::Publish, channel));
    assert_eq!(publishers, ["frank", "alice frank", "bob frank", "frank"]);
    let claimant = identify("realm:alice@EXAMPLE.ORG", Proof::None);
    assert!(
        !rules
            .decide(&claimant, Action::Publish, &"status/alice".parse().unwrap())
            .allows()
    );
}

#[test]
fn each_secure_channel_on_the_path_needs_its_own_grant() {
    let tables = "'/'.subscribe = ['anyone']\ns = {secure = true, owners = ['frank']}\n's/t' = {secure = true, owners = ['bob']}";
    let mut rules = rules(tables).unwrap();
    grant(&mut rules, "s/t", "alice");
    assert_eq!(
        [may(&rules, READ, "s/t/u"), may(&rules, Action::Own, "s/t")],
        ["", ""]
    );
    assert_eq!(
        [
            who(&rules, Ruling::Pending, READ, "s"),
            who(&rules, Ruling::Pending, READ, "s/t")
        ],
        ["alice bob", "frank"]
    );
    for name in ["alice", "bob"] {
        grant(&mut rules, "s", name);
    }
    assert_eq!(
        [may(&rules, READ, "s/t/u"), may(&rules, Action::Own, "s/t")],
        ["alice bob", "bob"]
    );
}

#[test]
fn a_refusal_does_not_tell_what_lies_behind_it() {
    let tables = "'/'.subscribe = ['alice']\ns.secure = true\n's/Inner' = {secure = true, subscribe = ['bob']}";
    let rules = rules(tables).unwrap();
    let told = |name: &str, channel: &str| {
        rules
            .decide(&person(name), READ, &channel.parse().unwrap())
            .for_caller()
    };
    assert_eq!(told("alice", "s/inner"), told("alice", "s/nothing"));
    assert_eq!(told("bob", "s/inner"), told("bob", "nothing"));
}

#[test]
fn an_unverified_caller_neither_applies_nor_owns_nor_creates() {
    let rules = rules(
        "'/' = {subscribe = ['anyone'], owners = ['anyone'], create = ['anyone']}\ns.secure = true",
    )
    .unwrap();
    for action in [READ, Action::Own, Action::Create] {
        assert_eq!(
            rules
                .decide(&Caller::anonymous(), action, &"s".parse().unwrap())
                .ruling,
            Ruling::Deny
        );
    }
}

#[test]
fn a_channel_made_at_run_time_can_only_narrow() {
    let mut rules =
        rules("'/' = {subscribe = ['alice'], create = ['group:ops'], retain = '1d'}").unwrap();
    make(
        &mut rules,
        "m",
        "owners = ['anyone']\npublish = ['anyone']\nsubscribe = ['anyone']\ncreate = ['anyone']\nretain = '1y'",
    );
    let actions = [Action::Publish, READ, Action::Own, Action::Create];
    assert_eq!(
        actions.map(|action| may(&rules, action, "m/x")),
        ["frank", "alice frank", "alice frank", "frank"]
    );
    assert_eq!(
        rules.retain(&"m".parse().unwrap()),
        Duration::from_secs(24 * 3600)
    );

    make(
        &mut rules,
        "m",
        "owners = ['frank']\nsubscribe = ['bob']\nretain = '1h'",
    );
    assert_eq!(
        (
            may(&rules, READ, "m"),
            rules.retain(&"m".parse().unwrap()).as_secs()
        ),
        ("frank".into(), 3600)
    );
}

#[test]
fn the_owners_above_a_channel_made_at_run_time_stay_owners() {
    let mut rules = rules("'/' = {owners = ['bob'], create = ['frank']}").unwrap();
    make(&mut rules, "m", "owners = ['frank', '!bob']\nsecure = true");
    assert_eq!(may(&rules, Action::Own, "m"), "bob frank");
}

#[test]
fn creating_gets_nobody_round_a_denial_or_a_list_further_down() {
    let tables = "'/' = {create = ['anyone'], subscribe = ['!bob']}\nannounce.publish = ['frank']\nstatus.publish_anywhere = []";
    let mut rules = rules(tables).unwrap();
    make(&mut rules, "team", "owners = ['alice']\nsubscribe = []");
    let creators = ["x", "announce/x", "status/x", "team/x"]
        .map(|channel| may(&rules, Action::Create, channel));
    assert_eq!(creators, ["alice frank", "frank", "", "alice"]);
}

#[test]
fn a_denial_holds_against_the_owners_of_a_created_channel() {
    let mut rules = rules("'/' = {create = ['anyone'], publish = ['anyone']}").unwrap();
    let lists = "publish = ['!bob']\ncreate = ['!bob']\npublish_anywhere = ['!frank']";
    make(
        &mut rules,
        "m",
        &format!("owners = ['alice', 'bob', 'frank']\n{lists}"),
    );
    let publishers = ["m", "m/frank", "m/bob"].map(|it| may(&rules, Action::Publish, it));
    assert_eq!(publishers, ["alice", "alice frank", "alice"]);
    assert!(!may(&rules, Action::Create, "m/x").contains("bob"));
    assert_eq!(may(&rules, Action::Own, "m"), "alice bob frank");
}
