//! What has happened in a repository, in the same words for GitHub and GitLab.

use serde_json::Value;
use windrose_core::model::Content;
use windrose_core::text::{one_line, shorten};

use super::fields::{as_line, items, text};

const MAX_COMMITS: usize = 10;
const MAX_COMMIT_BYTES: usize = 120;
const MAX_EXCERPT_BYTES: usize = 240;
const MAX_LABELS: usize = 40;
const SHORT_HASH_DIGITS: usize = 8;

/// One or two lines: who did what, and then some of their words and a link.
#[derive(Default)]
pub(super) struct Activity {
    headline: String,
    detail: Option<String>,
    url: Option<String>,
    /// What it is about within its repository.
    thread: Option<String>,
    tags: Vec<String>,
}

/// What a push did to a branch or a tag.
pub(super) struct Push<'a> {
    pub(super) who: &'a str,
    /// The full name, such as `refs/heads/main`.
    pub(super) reference: &'a str,
    pub(super) change: RefChange,
    /// The commits that the tool has listed, which may be fewer than `count`.
    pub(super) commits: &'a [Value],
    pub(super) count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RefChange {
    Created,
    Advanced,
    Forced,
    Deleted,
}

/// How a pipeline stands, in the tool's own word.
pub(super) struct Pipeline<'a> {
    /// What people call this run, such as `Pipeline #31`.
    pub(super) title: String,
    /// What its earlier and later runs on the branch have in common.
    pub(super) series: &'a str,
    pub(super) branch: &'a str,
    pub(super) status: &'a str,
}

impl Activity {
    /// `kind` is its first tag.
    pub(super) fn new(kind: &str, headline: String) -> Self {
        Self {
            headline,
            tags: vec![kind.to_owned()],
            ..Self::default()
        }
    }

    /// An event of a kind that has no words of its own here.
    pub(super) fn other(event: &str, action: Option<&str>, who: Option<&str>) -> Self {
        let mut headline = format!("{} event", in_words(event));
        if let Some(action) = action {
            headline.push_str(&format!(": {}", in_words(action)));
        }
        if let Some(who) = who {
            headline.push_str(&format!(", by {who}"));
        }
        Self::new("other", headline)
            .tag("event", Some(event))
            .tag("action", action)
    }

    /// Adds the start of what somebody wrote.
    pub(super) fn quoting(self, words: Option<&str>) -> Self {
        let excerpt = |words: &str| {
            let start = shorten(words.trim(), MAX_EXCERPT_BYTES);
            start.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        Self {
            detail: words.map(excerpt),
            ..self
        }
    }

    pub(super) fn link(self, url: Option<&str>) -> Self {
        Self {
            url: url.map(str::to_owned),
            ..self
        }
    }

    /// `subject` follows the repository's name, as `#12` does.
    pub(super) fn thread(self, subject: String) -> Self {
        Self {
            thread: Some(subject),
            ..self
        }
    }

    /// A value from outside always follows a name, so that it cannot pass for `resolved`.
    pub(super) fn tag(mut self, name: &str, value: Option<&str>) -> Self {
        self.tags
            .extend(value.map(|value| format!("{name}={value}")));
        self
    }

    /// `field` is where each label has its name.
    pub(super) fn labels(self, labels: &Value, field: &str) -> Self {
        let labels = items(labels).iter().take(MAX_LABELS);
        labels.fold(self, |activity, label| {
            activity.tag("label", text(&label[field]))
        })
    }

    pub(super) fn into_content(self, tool: &str, repository: Option<&str>) -> Content {
        let activity = self.tag("repo", repository);
        let subject = as_line(&match repository {
            Some(repository) => format!("[{repository}] {}", activity.headline),
            None => activity.headline,
        });
        let rest: Vec<String> = activity.detail.into_iter().chain(activity.url).collect();
        let text = if rest.is_empty() {
            subject.clone()
        } else {
            format!("{subject}\n{}", one_line(&rest.join(" ")))
        };
        let tags = activity.tags.iter().map(|tag| as_line(tag));
        let in_repository = |thread: String| [repository.unwrap_or(tool), &thread].concat();
        Content {
            subject: Some(subject),
            text,
            tags: [tool.to_owned()].into_iter().chain(tags).collect(),
            thread: activity.thread.map(in_repository).as_deref().map(as_line),
            ..Content::default()
        }
    }
}

impl From<Push<'_>> for Activity {
    fn from(push: Push<'_>) -> Self {
        let Push {
            who, change, count, ..
        } = push;
        if let Some(tag) = push.reference.strip_prefix("refs/tags/") {
            let verb = match change {
                RefChange::Created => "pushed",
                RefChange::Advanced | RefChange::Forced => "moved",
                RefChange::Deleted => "deleted",
            };
            return Self::new("tag", format!("{who} {verb} tag {tag}"))
                .tag("tag", Some(tag))
                .thread(thread_of_tag(tag));
        }
        let branch = push.reference.strip_prefix("refs/heads/");
        let branch = branch.unwrap_or(push.reference);
        let commits = match count {
            1 => "1 commit".into(),
            _ => format!("{count} commits"),
        };
        let did = match (change, count) {
            (RefChange::Deleted, _) => "deleted branch".into(),
            (RefChange::Created, 0) => "created branch".into(),
            (RefChange::Created, _) => format!("pushed {commits} to new branch"),
            (RefChange::Advanced, 0) => "pushed to".into(),
            (RefChange::Advanced, _) => format!("pushed {commits} to"),
            (RefChange::Forced, 0) => "force-pushed to".into(),
            (RefChange::Forced, _) => format!("force-pushed {commits} to"),
        };
        let activity = Self {
            detail: first_lines(push.commits, count),
            ..Self::new("push", format!("{who} {did} {branch}"))
        };
        activity
            .tag("branch", Some(branch))
            .thread(format!(":branch:{branch}"))
    }
}

impl From<Pipeline<'_>> for Activity {
    fn from(pipeline: Pipeline<'_>) -> Self {
        let Pipeline {
            title,
            series,
            branch,
            status,
        } = pipeline;
        let (outcome, state) = match status {
            "success" => ("passed".into(), Some("resolved")),
            "failed" | "failure" | "error" | "startup_failure" => ("failed".into(), Some("firing")),
            "timed_out" => ("timed out".into(), Some("firing")),
            "action_required" => ("needs an action".into(), None),
            "canceled" | "cancelled" | "skipped" => (format!("was {status}"), None),
            _ => (format!("is {}", in_words(status)), None),
        };
        let mut activity = Self::new("pipeline", format!("{title} {outcome} on {branch}"));
        activity.tags.extend(state.map(str::to_owned));
        activity
            .tag("status", Some(status))
            .tag("branch", Some(branch))
            .thread(format!(":pipeline:{series}:{branch}"))
    }
}

fn first_lines(commits: &[Value], count: usize) -> Option<String> {
    let mut lines: Vec<String> = commits
        .iter()
        .filter_map(|commit| first_line(&commit["message"]))
        .take(MAX_COMMITS)
        .map(|line| shorten(line, MAX_COMMIT_BYTES))
        .collect();
    if lines.is_empty() {
        return None;
    }
    if count > lines.len() {
        lines.push(format!("and {} more", count - lines.len()));
    }
    Some(lines.join("; "))
}

pub(super) fn first_line(message: &Value) -> Option<&str> {
    text(message)?.trim().lines().next()
}

/// A tag and its release share a thread.
pub(super) fn thread_of_tag(tag: &str) -> String {
    format!(":tag:{tag}")
}

pub(super) fn short_hash(hash: &str) -> &str {
    &hash[..hash.floor_char_boundary(SHORT_HASH_DIGITS)]
}

pub(super) fn in_words(name: &str) -> String {
    name.replace('_', " ")
}

/// Writes `issue #3: Its title`.
pub(super) fn titled(name: &str, title: &Value) -> String {
    match text(title) {
        Some(title) => format!("{name}: {title}"),
        None => name.to_owned(),
    }
}
