use axum::http::HeaderMap;
use serde_json::{Value, json};
use windrose_core::model::Content;

use super::template::HookTemplate;
use super::{github, gitlab, slack};
use crate::hooks::post::Post;

fn post(event: &str, common: Value, mut body: Value) -> Post {
    for (name, value) in common.as_object().unwrap() {
        body[name] = value.clone();
    }
    let mut headers = HeaderMap::new();
    headers.insert("x-github-event", event.parse().unwrap());
    let json = body.to_string();
    Post { headers, json }
}

/// Writes the text, the thread and the tags between the tool's and the repository's.
fn shown(content: &Content) -> String {
    assert!(content.text.starts_with(content.subject.as_ref().unwrap()));
    assert_eq!(content.tags.last().unwrap(), "repo=a/b");
    let tags = content.tags[1..content.tags.len() - 1].join(" ");
    let thread = content.thread.as_deref().unwrap_or("-");
    format!("{} | {thread} | {tags}", content.text)
}

#[test]
fn each_kind_of_githubs_reads_as_a_line_or_two() {
    let pull = json!({"number": 7, "title": "Add\ncache", "html_url": "U", "merged": true, "base": {"ref": "main"}});
    let run = |conclusion: &str, head: &str| {
        json!({"workflow_run": {"name": "CI", "run_number": 9, "conclusion": conclusion, "head_branch": "main",
            "head_repository": {"full_name": head}, "html_url": "U"}})
    };
    let cases = [
        (
            "push",
            json!({"ref": "refs/heads/x/y", "forced": true, "compare": "U",
                "commits": [{"message": "One\n\nWhy"}, {"message": "Two"}]}),
            "[a/b] al force-pushed 2 commits to x/y\nOne; Two U | a/b:branch:x/y | push branch=x/y",
        ),
        (
            "push",
            json!({"ref": "refs/tags/v1", "created": true, "compare": "U"}),
            "[a/b] al pushed tag v1\nU | a/b:tag:v1 | tag tag=v1",
        ),
        (
            "delete",
            json!({"ref": "old", "ref_type": "branch"}),
            "[a/b] al deleted branch old\nR | a/b:branch:old | push branch=old",
        ),
        (
            "issues",
            json!({"action": "opened", "issue": {"number": 3, "title": "Slow", "html_url": "U",
                "labels": [{"name": "resolved"}]}}),
            "[a/b] al opened issue #3: Slow\nU | a/b#3 | issue action=opened label=resolved",
        ),
        (
            "pull_request",
            json!({"action": "closed", "pull_request": pull}),
            "[a/b] al merged pull request #7: Add cache\nU | a/b#7 | pull_request action=merged branch=main",
        ),
        (
            "pull_request_review",
            json!({"action": "submitted", "pull_request": pull,
                "review": {"state": "approved", "body": null, "html_url": "V"}}),
            "[a/b] al approved pull request #7: Add cache\nV | a/b#7 | review action=submitted status=approved",
        ),
        (
            "issue_comment",
            json!({"action": "created", "issue": {"number": 7, "pull_request": {}},
                "comment": {"body": "Yes,\r\n\r\nplease", "html_url": "V"}}),
            "[a/b] al commented on pull request #7\nYes, please V | a/b#7 | comment action=created",
        ),
        (
            "release",
            json!({"action": "published", "release": {"tag_name": "v1", "name": "First", "html_url": "U"}}),
            "[a/b] al published release v1: First\nU | a/b:tag:v1 | release action=published tag=v1",
        ),
        (
            "workflow_run",
            run("failure", "a/b"),
            "[a/b] CI #9 failed on main\nU | a/b:pipeline:CI:main | pipeline firing status=failure branch=main",
        ),
        (
            "workflow_run",
            run("success", "c/b"),
            "[a/b] CI #9 passed on c/b:main\nU | a/b:pipeline:CI:c/b:main | pipeline resolved status=success branch=c/b:main",
        ),
        (
            "status",
            json!({"sha": "0123456789", "state": "pending", "context": "lint", "target_url": "U"}),
            "[a/b] lint is pending on 01234567\nU | a/b:pipeline:lint:01234567 | pipeline status=pending branch=01234567",
        ),
        (
            "branch_rule",
            json!({"action": "created"}),
            "[a/b] branch rule event: created, by al | - | other event=branch_rule action=created",
        ),
    ];
    for (event, body, expected) in cases {
        let common =
            json!({"sender": {"login": "al"}, "repository": {"full_name": "a/b", "html_url": "R"}});
        let content = github::read(&post(event, common, body)).unwrap();
        assert_eq!(shown(&content), expected);
    }
}

#[test]
fn each_kind_of_gitlabs_reads_as_a_line_or_two() {
    let request = |action: &str| {
        json!({"object_kind": "merge_request",
            "object_attributes": {"iid": 4, "title": "Cache", "action": action, "url": "U"}})
    };
    let cases = [
        (
            json!({"object_kind": "push", "ref": "refs/heads/main", "before": "1a", "after": "2b",
                "commits": [{"message": "One\nWhy"}], "total_commits_count": 30}),
            "[a/b] al pushed 30 commits to main\nOne; and 29 more P/-/compare/1a...2b | a/b:branch:main | push branch=main",
        ),
        (
            json!({"object_kind": "tag_push", "ref": "refs/tags/v1", "before": "1a", "after": "0000"}),
            "[a/b] al deleted tag v1\nP | a/b:tag:v1 | tag tag=v1",
        ),
        (
            json!({"object_kind": "issue", "labels": [{"title": "db"}], "object_attributes": {"iid": 2,
                "type": "Incident", "title": "Down", "action": "open", "severity": "high", "url": "U"}}),
            "[a/b] al opened incident #2: Down\nU | a/b#2 | issue action=opened severity=high label=db",
        ),
        (
            request("merge"),
            "[a/b] al merged merge request !4: Cache\nU | a/b!4 | merge_request action=merged",
        ),
        (
            request("approval"),
            "[a/b] al approved merge request !4: Cache\nU | a/b!4 | review action=approval",
        ),
        (
            json!({"object_kind": "note", "event_type": "confidential_note", "merge_request": {"iid": 4},
                "object_attributes": {"noteable_type": "MergeRequest", "note": "Fine", "url": "U"}}),
            "[a/b] al commented on merge request !4\nFine U | a/b!4 | comment confidential=true",
        ),
        (
            json!({"object_kind": "release", "action": "create", "tag": "v1", "name": "v1", "url": "U"}),
            "[a/b] Release v1 was created\nU | a/b:tag:v1 | release action=created tag=v1",
        ),
        (
            json!({"object_kind": "pipeline", "commit": {"message": "One"},
                "object_attributes": {"id": 31, "ref": "main", "status": "failed"}}),
            "[a/b] Pipeline #31 failed on main\nOne P/-/pipelines/31 | a/b:pipeline:top:main | pipeline firing status=failed branch=main",
        ),
        (
            json!({"object_kind": "wiki_page", "object_attributes": 1}),
            "[a/b] wiki page event, by al | - | other event=wiki_page",
        ),
    ];
    for (body, expected) in cases {
        let common = json!({"user": {"username": "al"}, "project": {"path_with_namespace": "a/b", "web_url": "P"}});
        let content = gitlab::read(&post("", common, body)).unwrap();
        assert_eq!(shown(&content), expected);
    }
}

#[test]
fn slacks_blocks_and_attachments_keep_their_words_and_links() {
    let body = json!({
        "text": "Deployed",
        "blocks": [
            {"type": "header", "text": {"type": "plain_text", "text": "Deployed"}},
            {"type": "divider"},
            {"type": "section", "fields": [{"type": "mrkdwn", "text": "<https://a.example|Log>"}],
                "accessory": {"type": "button", "text": {"type": "plain_text", "text": "Open"}, "url": "U"}},
            {"type": "rich_text", "elements": [{"type": "rich_text_list", "elements": [
                {"type": "rich_text_section", "elements": [{"type": "text", "text": "a "}, {"type": "link", "url": "V"}]}]}]},
            {"type": "input"},
        ],
        "attachments": [
            {"color": "danger", "fallback": "unseen", "title": "Disk", "title_link": "W",
                "fields": [{"title": "Used", "value": 97}]},
            {"fallback": "Only this"},
        ],
    });
    let content = slack::read(&post("", json!({}), body)).unwrap();
    assert_eq!(
        content.text,
        "Deployed\nLog (https://a.example)\nOpen (U)\n- a V\n(input block)\nDisk (W)\nUsed: 97\nOnly this"
    );
    assert_eq!(content.subject.unwrap(), "Deployed");
    assert_eq!(content.tags, ["color=danger"]);
}

#[test]
fn a_template_that_makes_no_event_says_why() {
    for (source, cause) in [
        ("{{ data.absent }}", "wrote no text"),
        ("{% set key = data %}x", "a list or a map in `key`"),
        ("{% set tags = range(65) | list %}x", "over 64 tags"),
        ("\n{{ data.word + 1 }}", "line 2 of the template"),
    ] {
        let request = post("", json!({}), json!({"word": "private"}));
        let read = HookTemplate::new(source).unwrap().read(&request);
        let error = read.err().unwrap().to_string();
        assert!(
            error.contains(cause) && !error.contains("private"),
            "{error}"
        );
    }
}
