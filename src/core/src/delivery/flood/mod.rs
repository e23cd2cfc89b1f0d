//! Which messages flood control holds back, and when their summary is due. It does no I/O, and is handed the time.

use jiff::Timestamp;

use crate::log::stored::{
    FloodRecord, Flow, FlowId, HeldMessages, MessageMarks, RateWindow, RecentMessage,
};
use crate::model::{Attachment, Cursor, Digest, Entry, Event, EventId, FloodControl, Rate, Target};

/// Beyond this, a message goes without its repeats being looked for.
const MAX_RECENT: usize = 100;
/// Beyond this the oldest is forgotten, and its resolution counts as any message does.
const MAX_UNRESOLVED: usize = 256;
/// Beyond this, a flow is forgotten as soon as it is quiet.
const MAX_FLOWS: usize = 64;
const RESOLVED: &str = "resolved";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Send,
    /// It has been counted for a summary.
    Hold,
    /// An earlier run has sent it or held it back.
    Settled,
    /// It is judged once all before it has gone, and any summary that is due.
    Later,
}

/// Where a message stands among those that are due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    First,
    /// Nothing is held back behind a message that may fail. A crash then leaves no doubt which were held.
    Behind,
}

/// A summary that is due.
#[derive(Debug, Clone)]
pub(super) struct Summary {
    pub(super) flow: FlowId,
    pub(super) held: HeldMessages,
    /// It is set if they all repeat one message.
    pub(super) repeated: Option<MessageMarks>,
}

impl FloodRecord {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            judged_through: Cursor::START,
            held_through: Cursor::START,
            flows: Vec::new(),
        }
    }

    /// Takes messages in the order of the log. One that is to be sent counts only at [`Self::handle_sent`].
    pub(super) fn judge(
        &mut self,
        id: FlowId,
        control: &FloodControl,
        entry: &Entry,
        place: Place,
        now: Timestamp,
    ) -> Verdict {
        if entry.cursor <= self.held_through {
            return Verdict::Settled;
        }
        if entry.cursor <= self.judged_through {
            return Verdict::Send;
        }
        let verdict = self.flow(id).judge(control, entry, place, now);
        if verdict == Verdict::Hold {
            self.judged_through = entry.cursor;
            self.held_through = entry.cursor;
        }
        verdict
    }

    /// Counts a message that has gone, once however often it goes.
    pub(super) fn handle_sent(
        &mut self,
        id: FlowId,
        control: &FloodControl,
        entry: &Entry,
        now: Timestamp,
    ) {
        if entry.cursor > self.judged_through {
            self.judged_through = entry.cursor;
            self.flow(id).handle_sent(control, &entry.event, now);
        }
    }

    fn flow(&mut self, id: FlowId) -> &mut Flow {
        let known = self.flows.iter().position(|flow| flow.id == id);
        let index = known.unwrap_or_else(|| {
            self.flows.push(Flow {
                id,
                ..Flow::default()
            });
            self.flows.len() - 1
        });
        &mut self.flows[index]
    }

    pub(super) fn due_summary(&self, now: Timestamp) -> Option<Summary> {
        let due = self.flows.iter().filter_map(|flow| flow.due_summary(now));
        due.min_by_key(|summary| summary.held.first)
    }

    pub(super) fn handle_summary_sent(&mut self, summary: EventId) {
        for flow in &mut self.flows {
            let in_window = flow.window.iter_mut().map(|window| &mut window.held);
            let repeats = flow.recent.iter_mut().map(|recent| &mut recent.held);
            for held in in_window.chain(repeats) {
                held.take_if(|held| held.summary == summary);
            }
        }
    }

    /// Forgets what has ended and awaits no summary, and tells whether there was any.
    pub(super) fn expire(&mut self, now: Timestamp) -> bool {
        let mut has_changed = false;
        for flow in &mut self.flows {
            has_changed |= flow.expire(now);
        }
        let has_room = self.flows.len() <= MAX_FLOWS;
        self.flows.retain(|flow| {
            flow.ends().next().is_some() || (has_room && !flow.unresolved.is_empty())
        });
        has_changed
    }

    /// When the next window or time for repeats ends.
    pub(super) fn next_end(&self) -> Option<Timestamp> {
        self.flows.iter().flat_map(Flow::ends).min()
    }
}

impl Flow {
    fn judge(
        &mut self,
        control: &FloodControl,
        entry: &Entry,
        place: Place,
        now: Timestamp,
    ) -> Verdict {
        let marks = MessageMarks::of(&entry.event);
        self.end_outdated(control, marks, now);
        if self.due_summary(now).is_some() {
            return Verdict::Later;
        }
        let rate = self.rate_for(control, &entry.event, marks);
        let repeated = self
            .recent
            .iter_mut()
            .find(|recent| recent.marks.content == marks.content);
        let full = self
            .window
            .as_mut()
            .filter(|window| rate.is_some_and(|rate| window.sent >= rate.messages.get()));
        let held = repeated
            .map(|recent| &mut recent.held)
            .or(full.map(|window| &mut window.held));
        match (held, place) {
            (Some(_), Place::Behind) => Verdict::Later,
            (Some(held), Place::First) => {
                held.get_or_insert_with(|| HeldMessages::starting_with(entry))
                    .add(entry);
                Verdict::Hold
            }
            (None, _) => Verdict::Send,
        }
    }

    /// A window begins with its first message.
    fn handle_sent(&mut self, control: &FloodControl, event: &Event, now: Timestamp) {
        let marks = MessageMarks::of(event);
        self.end_outdated(control, marks, now);
        if let Some(rate) = self.rate_for(control, event, marks) {
            let ends = rate.interval.after(now);
            self.window
                .get_or_insert(RateWindow {
                    ends,
                    sent: 0,
                    held: None,
                })
                .sent += 1;
        }
        if let Some(rate) = control.rate {
            self.note_state(marks, rate);
        }
        if let Some(interval) = control.collapse_repeats {
            self.look_for_repeats(marks, interval.after(now));
        }
    }

    /// Ends what a new message has overtaken, and what the settings or the clock no longer allow.
    fn end_outdated(&mut self, control: &FloodControl, marks: MessageMarks, now: Timestamp) {
        for recent in &mut self.recent {
            if control.collapse_repeats.is_none() || marks.supersedes(recent.marks) {
                recent.ends = recent.ends.min(now);
            }
        }
        if let Some(window) = &mut self.window {
            let latest_end = control.rate.map_or(now, |rate| rate.interval.after(now));
            window.ends = window.ends.min(latest_end);
        }
        self.expire(now);
    }

    /// Gives nothing for a message that passes the limit.
    fn rate_for(&self, control: &FloodControl, event: &Event, marks: MessageMarks) -> Option<Rate> {
        let is_urgent = control
            .urgent
            .as_ref()
            .is_some_and(|urgent| urgent.passes(event));
        let resolves = marks.is_resolution && self.unresolved.contains(&marks.matter);
        control.rate.filter(|_| !is_urgent && !resolves)
    }

    /// Alerts with no key or thread cannot be told apart, so each that went earns one resolution, up to a window's worth.
    fn note_state(&mut self, marks: MessageMarks, rate: Rate) {
        let most = if marks.has_own_matter() {
            1
        } else {
            rate.messages.get() as usize
        };
        let open = self
            .unresolved
            .iter()
            .filter(|matter| **matter == marks.matter)
            .count();
        if (marks.is_resolution || open >= most)
            && let Some(oldest) = self
                .unresolved
                .iter()
                .position(|matter| *matter == marks.matter)
        {
            self.unresolved.remove(oldest);
        }
        if !marks.is_resolution {
            self.unresolved.push_back(marks.matter);
        }
        if self.unresolved.len() > MAX_UNRESOLVED {
            self.unresolved.pop_front();
        }
    }

    fn look_for_repeats(&mut self, marks: MessageMarks, ends: Timestamp) {
        if self.recent.len() == MAX_RECENT {
            let Some(unrepeated) = self.recent.iter().position(|recent| recent.held.is_none())
            else {
                return;
            };
            self.recent.remove(unrepeated);
        }
        self.recent.push(RecentMessage {
            ends,
            marks,
            held: None,
        });
    }

    fn due_summary(&self, now: Timestamp) -> Option<Summary> {
        let in_window = self
            .window
            .iter()
            .map(|window| (window.ends, &window.held, None));
        let repeats = self
            .recent
            .iter()
            .map(|recent| (recent.ends, &recent.held, Some(recent.marks)));
        let mut ended = repeats.chain(in_window).filter(|(ends, ..)| *ends <= now);
        ended.find_map(|(_, held, repeated)| {
            Some(Summary {
                held: held.clone()?,
                flow: self.id.clone(),
                repeated,
            })
        })
    }

    fn expire(&mut self, now: Timestamp) -> bool {
        let before = self.ends().count();
        self.window
            .take_if(|window| window.ends <= now && window.held.is_none());
        self.recent
            .retain(|recent| recent.ends > now || recent.held.is_some());
        self.ends().count() != before
    }

    fn ends(&self) -> impl Iterator<Item = Timestamp> {
        let of_window = self.window.iter().map(|window| window.ends);
        of_window.chain(self.recent.iter().map(|recent| recent.ends))
    }
}

impl MessageMarks {
    pub(super) fn of(event: &Event) -> Self {
        let content = &event.content;
        let channel = event.channel.key().as_bytes();
        let sender = event.sender.label();
        let name_of = |file: &Attachment| {
            file.hash()
                .map(|hash| hash.to_string())
                .or(file.url().map(str::to_owned))
        };
        let files: Vec<String> = content.attachments.iter().filter_map(name_of).collect();
        let parent = event.reply_to.map(|id| id.to_string());
        let optional = [&content.subject, &content.key, &parent]
            .map(|part| part.as_deref().unwrap_or_default());
        let mut parts = vec![channel, sender.as_bytes(), content.text.as_bytes()];
        parts.extend(optional.map(str::as_bytes));
        parts.extend(content.tags.iter().chain(&files).map(String::as_bytes));
        let channel_mark = Digest::of(&[channel]).short();
        let matter = content.key.as_ref().or(content.thread.as_ref());
        Self {
            content: Digest::of(&parts).short(),
            channel: channel_mark,
            matter: matter.map_or(channel_mark, |matter| {
                Digest::of(&[channel, matter.as_bytes()]).short()
            }),
            is_resolution: is_resolution(event),
        }
    }

    fn has_own_matter(self) -> bool {
        self.matter != self.channel
    }

    /// Whether an earlier message would be news again after this one.
    fn supersedes(self, earlier: Self) -> bool {
        let changes_state = self.has_own_matter() || self.is_resolution != earlier.is_resolution;
        self.matter == earlier.matter && self.content != earlier.content && changes_state
    }
}

/// A tool that sets no tags says it first, as in "[RESOLVED] Disk full".
fn is_resolution(event: &Event) -> bool {
    let first_word = event
        .content
        .title()
        .split(|it: char| !it.is_alphanumeric())
        .find(|word| !word.is_empty());
    let mut words = event
        .content
        .tags
        .iter()
        .map(String::as_str)
        .chain(first_word);
    words.any(|word| word.eq_ignore_ascii_case(RESOLVED))
}

impl HeldMessages {
    fn starting_with(entry: &Entry) -> Self {
        Self {
            summary: EventId::generate(),
            count: 0,
            first: entry.cursor,
            last: entry.cursor,
            channel: entry.event.channel.clone(),
        }
    }

    fn add(&mut self, entry: &Entry) {
        self.count += 1;
        self.last = entry.cursor;
        self.channel = self.channel.common_ancestor(&entry.event.channel);
    }
}

#[cfg(test)]
mod tests;
