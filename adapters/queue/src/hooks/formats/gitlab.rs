//! GitLab's webhooks.

use serde_json::Value;
use windrose_core::model::Content;

use super::activity::{
    Activity, Pipeline, Push, RefChange, first_line, in_words, short_hash, thread_of_tag, titled,
};
use super::fields::{items, required, scalar, text};
use crate::hooks::error::FormatError;
use crate::hooks::post::Post;

const ATTRIBUTES: &str = "object_attributes";

type Read = Result<Activity, FormatError>;

pub(in crate::hooks) fn read(post: &Post) -> Result<Content, FormatError> {
    let body = &post.object()?;
    let kind = text(&body["object_kind"])
        .or(text(&body["event_name"]))
        .or(post.header("x-gitlab-event"))
        .ok_or_else(|| {
            FormatError::new(
                "the request has no `object_kind` and no X-Gitlab-Event header; check the hook's `format`",
            )
        })?;
    let activity = match kind {
        "push" | "tag_push" => push(body)?,
        "issue" => issue(body)?,
        // An epic is a work item of a group, and has no number in a project.
        "work_item" if body["project"].is_object() => issue(body)?,
        "merge_request" => merge_request(body)?,
        "note" => comment(body)?,
        "release" => release(body)?,
        "pipeline" => pipeline(body)?,
        _ => {
            let action = action(body)
                .or(text(&body["build_status"]))
                .or(text(&body["status"]));
            Activity::other(kind, action, user(body))
        }
    };
    let is_confidential = body[ATTRIBUTES]["confidential"] == true
        || text(&body["event_type"]).is_some_and(|kind| kind.starts_with("confidential"));
    let project = text(&body["project"]["path_with_namespace"]).or(text(&body["project_name"]));
    Ok(activity
        .tag("confidential", is_confidential.then_some("true"))
        .into_content("gitlab", project))
}

fn user(body: &Value) -> Option<&str> {
    text(&body["user"]["username"])
        .or(text(&body["user_username"]))
        .or(text(&body["user"]["name"]))
        .or(text(&body["user_name"]))
}

fn who(body: &Value) -> &str {
    user(body).unwrap_or("Somebody")
}

/// Gives the action in the past tense, as GitHub writes it, so that one filter serves both.
fn action(body: &Value) -> Option<&str> {
    let action = text(&body[ATTRIBUTES]["action"]).or(text(&body["action"]))?;
    Some(match action {
        "open" => "opened",
        "close" => "closed",
        "reopen" => "reopened",
        "merge" => "merged",
        "create" => "created",
        "update" => "updated",
        "delete" => "deleted",
        _ => action,
    })
}

fn push(body: &Value) -> Read {
    // A hash of zeros stands for no commit.
    let hash = |field: &str| text(&body[field]).filter(|hash| hash.bytes().any(|it| it != b'0'));
    let reference = required(body, "/ref")?;
    let (change, page) = match (hash("before"), hash("after")) {
        (_, None) => (RefChange::Deleted, String::new()),
        (None, Some(after)) => (RefChange::Created, format!("/-/commits/{after}")),
        (Some(before), Some(after)) => {
            let range = format!("{}...{}", short_hash(before), short_hash(after));
            (RefChange::Advanced, format!("/-/compare/{range}"))
        }
    };
    let commits = items(&body["commits"]);
    let count = body["total_commits_count"].as_u64();
    let count = count.and_then(|count| usize::try_from(count).ok());
    let push = Push {
        who: who(body),
        reference: &reference,
        change,
        commits,
        count: count.unwrap_or(commits.len()),
    };
    let url = project_page(body, &page);
    Ok(Activity::from(push).link(url.as_deref()))
}

fn project_page(body: &Value, path: &str) -> Option<String> {
    Some([text(&body["project"]["web_url"])?, path].concat())
}

fn issue(body: &Value) -> Read {
    let issue = &body[ATTRIBUTES];
    let number = required(body, "/object_attributes/iid")?;
    let noun = text(&issue["type"]).unwrap_or("issue").to_lowercase();
    let verb = in_words(action(body).unwrap_or("changed"));
    let headline = format!("{} {verb} {noun} #{number}", who(body));
    let severity = text(&issue["severity"]).filter(|severity| *severity != "unknown");
    let activity = Activity::new("issue", titled(&headline, &issue["title"]))
        .tag("action", action(body))
        .tag("severity", severity)
        .labels(&body["labels"], "title")
        .thread(format!("#{number}"))
        .link(text(&issue["url"]));
    Ok(activity)
}

fn merge_request(body: &Value) -> Read {
    let request = &body[ATTRIBUTES];
    let number = required(body, "/object_attributes/iid")?;
    let (kind, verb) = match action(body).unwrap_or("changed") {
        "approved" | "approval" => ("review", "approved".into()),
        "unapproved" | "unapproval" => ("review", "withdrew the approval of".into()),
        "updated" if request["oldrev"].is_string() => ("merge_request", "pushed to".into()),
        action => ("merge_request", in_words(action)),
    };
    let headline = format!("{} {verb} merge request !{number}", who(body));
    let activity = Activity::new(kind, titled(&headline, &request["title"]))
        .tag("action", action(body))
        .tag("branch", text(&request["target_branch"]))
        .labels(&body["labels"], "title")
        .thread(format!("!{number}"))
        .link(text(&request["url"]));
    Ok(activity)
}

fn comment(body: &Value) -> Read {
    let comment = &body[ATTRIBUTES];
    let kind = required(body, "/object_attributes/noteable_type")?;
    let numbered = |field: &str, id: &str, mark: &str| {
        let number = required(body, &format!("/{field}/{id}"))?;
        let name = format!("{} {mark}{number}", in_words(field));
        Ok::<_, FormatError>((
            titled(&name, &body[field]["title"]),
            format!("{mark}{number}"),
        ))
    };
    let (subject, thread) = match kind.as_str() {
        "Issue" => numbered("issue", "iid", "#")?,
        "MergeRequest" => numbered("merge_request", "iid", "!")?,
        "Snippet" => numbered("snippet", "id", "$")?,
        "Commit" => {
            let hash = required(body, "/commit/id")?;
            let name = format!("commit {}", short_hash(&hash));
            (name, format!(":commit:{hash}"))
        }
        _ => {
            let id = scalar(&comment["noteable_id"]).unwrap_or_default();
            (format!("{kind} {id}"), format!(":{kind}:{id}"))
        }
    };
    let verb = match action(body) {
        Some("updated") => "edited a comment on",
        _ => "commented on",
    };
    let activity = Activity::new("comment", format!("{} {verb} {subject}", who(body)))
        .tag("action", action(body))
        .labels(&body["issue"]["labels"], "title")
        .labels(&body["merge_request"]["labels"], "title")
        .thread(thread)
        .quoting(text(&comment["note"]))
        .link(text(&comment["url"]));
    Ok(activity)
}

/// GitLab does not say who made a release.
fn release(body: &Value) -> Read {
    let tag = required(body, "/tag")?;
    let verb = in_words(action(body).unwrap_or("changed"));
    let mut headline = format!("Release {tag} was {verb}");
    if body["name"] != tag {
        headline = titled(&headline, &body["name"]);
    }
    let activity = Activity::new("release", headline)
        .tag("action", action(body))
        .tag("tag", Some(&tag))
        .thread(thread_of_tag(&tag))
        .link(text(&body["url"]));
    Ok(activity)
}

fn pipeline(body: &Value) -> Read {
    let run = &body[ATTRIBUTES];
    let id = required(body, "/object_attributes/id")?;
    // A child that passes must not resolve the failure of its parent, nor that of another child.
    let (noun, series) = if run["source"] == "parent_pipeline" {
        (
            "Child pipeline",
            format!("child {}", text(&run["name"]).unwrap_or(&id)),
        )
    } else {
        ("Pipeline", "top".into())
    };
    // The `ref` of a merge request's pipeline is its source's, which may be the `main` of a fork.
    let branch = match body["merge_request"]["iid"].as_u64() {
        Some(number) if run["source"] == "merge_request_event" => format!("!{number}"),
        _ => required(body, "/object_attributes/ref")?,
    };
    let pipeline = Pipeline {
        title: format!("{noun} #{id}"),
        series: &series,
        branch: &branch,
        status: &required(body, "/object_attributes/status")?,
    };
    let page = project_page(body, &format!("/-/pipelines/{id}"));
    Ok(Activity::from(pipeline)
        .quoting(first_line(&body["commit"]["message"]))
        .link(text(&run["url"]).or(page.as_deref())))
}
