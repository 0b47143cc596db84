use std::mem;

use serde_json::json;

use super::*;
use crate::RawObject;

/// A cursor, with its outputs written down as words.
struct Script {
    cursor: Cursor,
    now: Instant,
    ticket: u64,
}

/// From `name:uid:version`.
fn object(text: &str) -> RawObject {
    let [name, uid, version] = text.split(':').collect::<Vec<_>>()[..] else { panic!("{text}") };
    let metadata = json!({"name": name, "uid": uid, "resourceVersion": version});
    RawObject::from_resource(&json!({"apiVersion": "v1", "kind": "K", "metadata": metadata}))
        .unwrap()
}

fn page(version: &str, objects: &[&str], token: &str) -> Reply {
    let objects = objects.iter().map(|text| object(text)).collect();
    Reply::Page(Page { objects, version: version.into(), token: token.into() })
}

fn status(code: u16) -> Reply {
    Reply::Failed(Failure::from_code(code, ""))
}

impl Script {
    fn listing() -> Self {
        let cursor = Cursor::new(Policy::default(), &"things".into(), 0.5, 0);
        let mut script = Self { cursor, now: Instant::now(), ticket: 0 };
        assert_eq!(script.outputs(), "list");
        script
    }

    /// Has listed `objects` at version 10, and watches from there.
    fn following(objects: &[&str]) -> Self {
        let mut script = Self::listing();
        script.main(page("10", objects, ""));
        script.open();
        script
    }

    fn open(&mut self) -> String {
        self.main(Reply::Opened { sent: self.now, window: Duration::from_secs(5) })
    }

    fn main(&mut self, reply: Reply) -> String {
        self.cursor.on_reply(Lane::Main, reply, self.now);
        self.outputs()
    }

    fn side(&mut self, reply: Reply) -> String {
        self.cursor.on_reply(Lane::Side, reply, self.now);
        self.outputs()
    }

    fn read(&mut self, version: &str) -> String {
        self.cursor.on_reply(Lane::Read, page(version, &[], ""), self.now);
        self.outputs()
    }

    fn change(&mut self, frame: fn(RawObject) -> Frame, text: &str) -> String {
        self.main(Reply::Frames(vec![frame(object(text))]))
    }

    fn catch_up(&mut self) {
        self.ticket += 1;
        assert_eq!(self.outputs(), "audit");
    }

    /// Lets time pass until the cursor does something.
    fn silence(&mut self) -> (Duration, String) {
        let began = self.now;
        loop {
            self.now = self.cursor.deadline().unwrap().max(self.now);
            self.cursor.on_silence(self.now);
            match self.outputs() {
                nothing if nothing.is_empty() => {}
                outputs => return (self.now - began, outputs),
            }
        }
    }

    fn trouble(&self) -> Option<TroubleKind> {
        self.cursor.trouble().map(|trouble| trouble.kind)
    }

    fn outputs(&mut self) -> String {
        let siblings = Siblings { window: Duration::from_secs(5), ..Siblings::default() };
        self.cursor.advance(self.ticket, false, siblings, self.now);
        let words = mem::take(&mut self.cursor.outputs).into_iter().filter_map(|output| {
            Some(match output {
                Output::Event(Event::Applied { object, .. }) => format!("+{}", object.name()),
                Output::Event(Event::Deleted { object }) => format!("-{}", object.name()),
                Output::Event(Event::Vanished { name, .. }) => format!("?{name}"),
                Output::Event(event) => format!("{event:?}"),
                Output::Send { request, .. } => match request {
                    Request::Watch { from, .. } => format!("watch@{from}"),
                    Request::List { token, .. } => format!("list{token}"),
                    Request::Audit { token, .. } => format!("audit{token}"),
                    other => format!("{other:?}"),
                },
                Output::Proven(mark) if mark.ticket > 0 => "CaughtUp".into(),
                Output::Poison(_) => "Poison".into(),
                Output::Stalled | Output::Repaired => format!("{output:?}"),
                _ => return None,
            })
        });
        words.collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn a_relist_reports_only_differences() {
    let mut script = Script::following(&["same:1:1", "edited:2:2", "gone:3:3", "replaced:4:4"]);
    assert_eq!(script.main(status(410)), "list");
    let listed = page("20", &["same:1:1", "edited:2:12", "replaced:5:13", "new:6:14"], "");
    assert_eq!(script.main(listed), "+edited ?replaced +replaced +new ?gone Synced watch@20");
    assert_eq!(script.trouble(), None);
}

#[test]
fn only_a_first_list_is_overtaken_by_the_changes_that_happen_meanwhile() {
    let mut script = Script::listing();
    script.main(page("10", &["a:1:1", "b:2:2", "c:3:3", "d:4:4", "e:5:5"], "1"));
    script.main(status(410));
    assert_eq!(script.main(page("20", &["a:1:1"], "2")), "list2");
    assert_eq!(script.silence(), (Duration::from_millis(500), "watch@20".into()));
    let edits = ["a:1:21", "b:2:22", "new:8:23"].map(|it| Frame::Applied(object(it)));
    assert_eq!(script.side(Reply::Frames(edits.into())), "+a +b +new");
    // The second has taken the name of one that is held, and the third was never yielded.
    let deletions = ["c:3:24", "d:6:25", "f:7:26"].map(|it| Frame::Deleted(object(it)));
    assert_eq!(script.side(Reply::Frames(deletions.into())), "-c");
    script.side(Reply::Ended);
    assert_eq!(script.silence().1, "watch@26");
    assert_eq!((script.side(status(403)), script.trouble()), (String::new(), None));

    let rest = page("20", &["b:2:12", "c:3:3", "d:6:13", "e:5:14", "f:7:15"], "");
    assert_eq!(script.main(rest), "+e ?d Synced watch@26");

    script.main(status(410));
    script.main(page("30", &["a:1:21"], "3"));
    script.now += Duration::from_secs(1);
    assert_eq!(script.outputs(), "");
}

#[test]
fn a_partial_list_deletes_nothing() {
    let mut script = Script::following(&["a:1:1", "b:2:2"]);
    script.main(status(410));
    assert_eq!(script.main(page("20", &["a:1:1"], "2")), "list2");
    assert_eq!(script.main(page("20", &[], "2")), "list2", "a page that repeats is a failure");
    assert_eq!(script.main(status(410)), "list");
    assert_eq!(script.main(page("21", &["b:2:2"], "")), "?a Synced watch@21");
}

#[test]
fn one_stall_is_no_trouble_and_a_second_is_until_a_window_completes() {
    let mut script = Script::following(&[]);
    assert_eq!(script.silence(), (Duration::from_millis(6750), "Poison Stalled watch@10".into()));
    assert_eq!((script.open(), script.trouble()), ("audit".into(), None));
    script.side(page("10", &[], ""));
    script.silence();
    script.open();
    assert_eq!(script.trouble(), Some(TroubleKind::Stalled));
    script.now += Duration::from_secs(5);
    script.main(Reply::Ended);
    assert_eq!(script.trouble(), None);
}

#[test]
fn a_pause_of_our_own_is_not_a_stall() {
    let mut script = Script::following(&[]);
    script.now += Duration::from_secs(300);
    script.cursor.on_silence(script.now);
    assert_eq!((script.outputs(), script.trouble()), ("Head".into(), None));
    assert_eq!(script.main(Reply::Ended), "watch@10");
    assert_eq!(script.open(), "audit", "storage may have been restored meanwhile");
}

#[test]
fn a_server_behind_the_cursor_is_a_rollback_and_versions_are_forgotten() {
    let mut script = Script::following(&["a:1:1"]);
    script.main(Reply::Ended);
    assert_eq!(script.open(), "Head");
    assert_eq!(script.read("9"), "RolledBack list");
    assert_eq!(script.main(page("9", &["a:1:1"], "")), "+a Synced watch@9");
}

#[test]
fn a_watch_that_outruns_the_check_is_no_rollback() {
    let mut script = Script::following(&[]);
    script.main(Reply::Ended);
    script.open();
    script.change(Frame::Applied, "a:1:12");
    assert_eq!(script.read("11"), "");
}

#[test]
fn after_an_outage_news_from_before_the_cursor_is_a_rollback() {
    for news in ["a:1:7", "b:2:10"] {
        let mut script = Script::following(&["a:1:1"]);
        script.main(status(502));
        assert_eq!(script.open(), "audit");
        assert_eq!(script.side(page("30", &[news], "")), "RolledBack list");

        let mut script = Script::following(&["a:1:1"]);
        script.main(status(502));
        script.main(status(410));
        assert_eq!(script.main(page("30", &[news], "")), "RolledBack list");
    }
}

#[test]
fn an_outage_during_an_audit_or_between_pages_gets_an_audit_of_its_own() {
    let mut script = Script::following(&[]);
    script.catch_up();
    script.main(status(502));
    assert_eq!(script.open(), "");
    assert_eq!(script.side(page("10", &[], "")), "CaughtUp audit");

    script.main(status(410));
    script.main(page("20", &[], "2"));
    script.main(status(502));
    script.main(page("20", &[], ""));
    assert_eq!(script.open(), "audit");
}

#[test]
fn an_object_that_went_back_in_time_is_a_rollback() {
    let mut script = Script::following(&["a:1:8"]);
    script.main(status(410));
    assert_eq!(script.main(page("30", &["a:1:5"], "")), "RolledBack list");
}

#[test]
fn an_audit_waits_for_changes_that_are_on_their_way() {
    let mut script = Script::following(&["a:1:1", "b:2:2"]);
    script.catch_up();
    assert_eq!(script.side(page("13", &["a:1:11"], "")), "");
    assert_eq!(script.change(Frame::Applied, "a:1:11"), "+a");
    assert_eq!(script.change(Frame::Deleted, "b:2:13"), "-b CaughtUp");
}

#[test]
fn catching_up_does_not_end_on_an_object_that_is_known_to_be_gone() {
    let mut script = Script::following(&[]);
    script.catch_up();
    script.side(page("13", &["b:2:12"], ""));
    script.change(Frame::Applied, "a:1:11");
    assert_eq!(script.change(Frame::Applied, "b:2:12"), "+b");
    assert_eq!(script.change(Frame::Deleted, "a:1:13"), "-a CaughtUp");
}

#[test]
fn an_audit_allows_for_changes_after_its_list() {
    let mut script = Script::following(&["a:1:1", "b:2:2"]);
    script.catch_up();
    script.change(Frame::Applied, "a:1:11");
    script.change(Frame::Deleted, "b:2:12");
    script.change(Frame::Applied, "c:3:13");
    assert_eq!(script.side(page("10", &["a:1:1", "b:2:2"], "")), "CaughtUp");
}

#[test]
fn an_audit_repairs_what_never_arrives() {
    let mut script = Script::following(&["a:1:1"]);
    script.catch_up();
    script.side(page("11", &[], ""));
    assert_eq!(script.silence().1, "Repaired Poison list");
    assert_eq!(script.main(page("11", &[], "")), "?a Synced CaughtUp watch@11");
}

#[test]
fn objects_vanish_only_when_the_kind_stays_unserved() {
    let mut script = Script::following(&["a:1:1"]);
    for _ in 0..3 {
        assert_eq!(script.main(status(404)), "watch@10");
        assert_eq!(script.trouble(), Some(TroubleKind::NotFound));
    }
    assert_eq!(script.main(status(404)), "?a list");
    assert_eq!(script.main(page("3", &[], "")), "Synced watch@3");
    script.open();
    assert_eq!(script.trouble(), None);
}
