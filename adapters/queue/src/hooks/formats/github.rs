//! GitHub's webhooks.

use serde_json::Value;
use windrose_core::model::Content;

use super::activity::{
    Activity, Pipeline, Push, RefChange, first_line, in_words, short_hash, thread_of_tag, titled,
};
use super::fields::{items, required, scalar, text};
use crate::hooks::error::FormatError;
use crate::hooks::post::Post;

type Read = Result<Activity, FormatError>;

pub(in crate::hooks) fn read(post: &Post) -> Result<Content, FormatError> {
    let body = &post.object()?;
    let event = post.header("x-github-event").ok_or_else(|| {
        FormatError::new("the request has no X-GitHub-Event header; check the hook's `format`")
    })?;
    let activity = match event {
        "push" => push(body)?,
        "create" => reference(body, RefChange::Created)?,
        "delete" => reference(body, RefChange::Deleted)?,
        "issues" => change(body, "issue")?,
        "pull_request" => change(body, "pull_request")?,
        "pull_request_review" => review(body)?,
        "issue_comment" => comment(body, Subject::at(body, "issue")?),
        "pull_request_review_comment" => comment(body, Subject::at(body, "pull_request")?),
        "commit_comment" => comment(body, Subject::of_commit(body)?),
        "release" => release(body)?,
        "workflow_run" => workflow_run(body)?,
        "status" => commit_status(body)?,
        _ => Activity::other(event, action(body), text(&body["sender"]["login"])),
    };
    let repository = text(&body["repository"]["full_name"]);
    let place = repository.or(text(&body["organization"]["login"]));
    Ok(activity.into_content("github", place))
}

/// An issue, a pull request or a commit.
struct Subject<'a> {
    name: String,
    thread: String,
    labels: &'a Value,
}

impl<'a> Subject<'a> {
    fn at(body: &'a Value, field: &str) -> Result<Self, FormatError> {
        let number = required(body, &format!("/{field}/number"))?;
        let subject = &body[field];
        // The comments on a pull request come as those on an issue.
        let noun = if field == "issue" && subject["pull_request"].is_null() {
            "issue"
        } else {
            "pull request"
        };
        Ok(Self {
            name: titled(&format!("{noun} #{number}"), &subject["title"]),
            thread: format!("#{number}"),
            labels: &subject["labels"],
        })
    }

    fn of_commit(body: &Value) -> Result<Self, FormatError> {
        let hash = required(body, "/comment/commit_id")?;
        Ok(Self {
            name: format!("commit {}", short_hash(&hash)),
            thread: format!(":commit:{hash}"),
            labels: &Value::Null,
        })
    }

    fn activity(self, kind: &str, did: &str, action: Option<&str>) -> Activity {
        Activity::new(kind, format!("{did} {}", self.name))
            .tag("action", action)
            .labels(self.labels, "name")
            .thread(self.thread)
    }
}

fn who(body: &Value) -> &str {
    let login = text(&body["sender"]["login"]);
    login
        .or(text(&body["pusher"]["name"]))
        .unwrap_or("Somebody")
}

fn action(body: &Value) -> Option<&str> {
    text(&body["action"])
}

fn push(body: &Value) -> Read {
    let change = if body["deleted"] == true {
        RefChange::Deleted
    } else if body["created"] == true {
        RefChange::Created
    } else if body["forced"] == true {
        RefChange::Forced
    } else {
        RefChange::Advanced
    };
    let comparison = text(&body["compare"]).filter(|_| change != RefChange::Deleted);
    let commits = items(&body["commits"]);
    let push = Push {
        who: who(body),
        reference: &required(body, "/ref")?,
        change,
        commits,
        count: commits.len(),
    };
    Ok(Activity::from(push).link(comparison.or(text(&body["repository"]["html_url"]))))
}

fn reference(body: &Value, change: RefChange) -> Read {
    let kind = if body["ref_type"] == "tag" {
        "tags"
    } else {
        "heads"
    };
    let push = Push {
        who: who(body),
        reference: &format!("refs/{kind}/{}", required(body, "/ref")?),
        change,
        commits: &[],
        count: 0,
    };
    Ok(Activity::from(push).link(text(&body["repository"]["html_url"])))
}

/// Something was done to the issue or the pull request in `field`.
fn change(body: &Value, field: &str) -> Read {
    let subject = &body[field];
    let action = match action(body) {
        Some("closed") if subject["merged"] == true => "merged",
        action => action.unwrap_or("changed"),
    };
    let verb = match action {
        "synchronize" => "pushed to".into(),
        "ready_for_review" => "finished the draft of".into(),
        "converted_to_draft" => "made a draft of".into(),
        "review_requested" => "asked for a review of".into(),
        "review_request_removed" => "no longer asks for a review of".into(),
        "auto_merge_enabled" => "enabled auto-merge for".into(),
        "auto_merge_disabled" => "disabled auto-merge for".into(),
        _ => in_words(action),
    };
    let concerned = text(&body["label"]["name"])
        .or(text(&body["assignee"]["login"]))
        .or(text(&body["requested_reviewer"]["login"]));
    let activity = Subject::at(body, field)?
        .activity(field, &format!("{} {verb}", who(body)), Some(action))
        .tag("branch", text(&subject["base"]["ref"]))
        .quoting(concerned)
        .link(text(&subject["html_url"]));
    Ok(activity)
}

fn review(body: &Value) -> Read {
    let review = &body["review"];
    let state = required(body, "/review/state")?.to_lowercase();
    let verb = match (action(body), state.as_str()) {
        (Some("dismissed"), _) => "dismissed a review of",
        (Some("edited"), _) => "edited a review of",
        (_, "approved") => "approved",
        (_, "changes_requested") => "asked for changes to",
        _ => "reviewed",
    };
    let activity = Subject::at(body, "pull_request")?
        .activity("review", &format!("{} {verb}", who(body)), action(body))
        .tag("status", Some(&state))
        .quoting(text(&review["body"]))
        .link(text(&review["html_url"]));
    Ok(activity)
}

fn comment(body: &Value, subject: Subject<'_>) -> Activity {
    let comment = &body["comment"];
    let words = text(&comment["body"]);
    let (verb, words) = match action(body) {
        Some("deleted") => ("deleted a comment on", None),
        Some("edited") => ("edited a comment on", words),
        _ => ("commented on", words),
    };
    subject
        .activity("comment", &format!("{} {verb}", who(body)), action(body))
        .quoting(words)
        .link(text(&comment["html_url"]))
}

fn release(body: &Value) -> Read {
    let release = &body["release"];
    let tag = required(body, "/release/tag_name")?;
    let verb = match action(body).unwrap_or("changed") {
        "released" => "published the final".into(),
        "prereleased" => "published the preliminary".into(),
        action => in_words(action),
    };
    let mut headline = format!("{} {verb} release {tag}", who(body));
    if release["name"] != tag {
        headline = titled(&headline, &release["name"]);
    }
    let activity = Activity::new("release", headline)
        .tag("action", action(body))
        .tag("tag", Some(&tag))
        .thread(thread_of_tag(&tag))
        .link(text(&release["html_url"]));
    Ok(activity)
}

fn workflow_run(body: &Value) -> Read {
    let run = &body["workflow_run"];
    let status = match text(&run["conclusion"]) {
        Some(conclusion) => conclusion.to_owned(),
        None => required(body, "/workflow_run/status")?,
    };
    // A run may have a name of its own, which the next one does not share.
    let name = text(&body["workflow"]["name"]).or(text(&run["name"]));
    let name = name.unwrap_or("Workflow");
    let branch = text(&run["head_branch"]).unwrap_or("no branch");
    // A fork's branch of the same name must not resolve the failure of ours.
    let branch = match text(&run["head_repository"]["full_name"]) {
        Some(fork) if body["repository"]["full_name"] != fork => format!("{fork}:{branch}"),
        _ => branch.to_owned(),
    };
    let pipeline = Pipeline {
        title: match scalar(&run["run_number"]) {
            Some(number) => format!("{name} #{number}"),
            None => name.to_owned(),
        },
        series: name,
        branch: &branch,
        status: &status,
    };
    let about = text(&run["display_title"]).or(first_line(&run["head_commit"]["message"]));
    Ok(Activity::from(pipeline)
        .quoting(about)
        .link(text(&run["html_url"])))
}

/// This is how a CI service outside GitHub reports.
fn commit_status(body: &Value) -> Read {
    let hash = required(body, "/sha")?;
    let context = text(&body["context"]).unwrap_or("Check");
    // Each listed branch holds the commit, but only one that ends with it is what was built.
    let branch = items(&body["branches"])
        .iter()
        .find(|branch| branch["commit"]["sha"] == hash)
        .and_then(|branch| text(&branch["name"]));
    let pipeline = Pipeline {
        title: context.to_owned(),
        series: context,
        branch: branch.unwrap_or(short_hash(&hash)),
        status: &required(body, "/state")?,
    };
    let url = text(&body["target_url"]).or(text(&body["commit"]["html_url"]));
    Ok(Activity::from(pipeline)
        .quoting(text(&body["description"]))
        .link(url))
}
