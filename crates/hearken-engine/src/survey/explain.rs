//! Why one object is or is not being handled, from the cluster alone or from a running engine.

use hearken_registry::{
    Cause, Explanation, HandlerSet, Presence, Situation, Tracker, check_namespace,
};
use hearken_supervisor::State;
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;
use kube_core::{ApiResource, discovery::Scope};

use super::{Survey, SurveyError, label, objects};
use crate::{
    Callback, Handle,
    cluster::{Api, Found, Version},
    error::guard,
    name::Name,
    report::redact,
};

/// `KIND/NAME` or `KIND/NAMESPACE/NAME`.
struct Target<'a> {
    kind: String,
    namespace: Option<&'a str>,
    name: &'a str,
}

impl<'a> Target<'a> {
    fn parse(text: &'a str) -> Result<Self, SurveyError> {
        let (kind, namespace, name) = match Vec::from_iter(text.split('/'))[..] {
            [kind, name] if !name.is_empty() => (kind, None, name),
            [kind, namespace, name] if !name.is_empty() => (kind, Some(namespace), name),
            _ => return Err(SurveyError(format!("{text:?} is not KIND/[NAMESPACE/]NAME"))),
        };
        namespace.map_or(Ok(()), check_namespace).map_err(SurveyError)?;
        Ok(Self { kind: kind.to_lowercase(), namespace, name })
    }

    /// The one of `kinds` that it names, by plural or kind, with or without the group.
    fn pick<T>(&self, kinds: Vec<(ApiResource, T)>) -> Result<T, SurveyError> {
        let (name, group) = self.kind.split_once('.').unwrap_or((&self.kind, ""));
        let all = Vec::from_iter(kinds.iter().map(|(kind, _)| kind.plural.clone())).join(", ");
        let mut named = Vec::from_iter(kinds.into_iter().filter(|(kind, _)| {
            (kind.plural == name || kind.kind.eq_ignore_ascii_case(name))
                && (group.is_empty() || kind.group == group)
        }));
        named.sort_by_key(|(kind, _)| kind.group.is_empty());
        match named.pop() {
            Some((kind, one)) if named.is_empty() || kind.group.is_empty() => Ok(one),
            Some(_) => Err(SurveyError(format!("{name:?} is in several groups: add the group"))),
            None => Err(SurveyError(format!("no handler is for {:?}, only for {all}", self.kind))),
        }
    }

    /// With no namespace given, `served` must hold just one.
    fn name(&self, namespaced: bool, served: &[Option<String>]) -> Result<Name, SurveyError> {
        match (self.namespace, served) {
            _ if !namespaced => Ok(Name::new(None, self.name)),
            (Some(namespace), _) => Ok(Name::new(Some(namespace), self.name)),
            (None, [Some(namespace)]) => Ok(Name::new(Some(namespace), self.name)),
            _ => Err(SurveyError("say which namespace, as in KIND/NAMESPACE/NAME".to_owned())),
        }
    }
}

impl Survey<'_> {
    /// Explains `KIND/NAME` or `KIND/NAMESPACE/NAME` from what is stored on the object. The text
    /// is for people, and holds no Secret data.
    ///
    /// # Errors
    /// No handler is for that kind, or the object cannot be read.
    pub async fn explain(&self, client: &Client, target: &str) -> Result<String, SurveyError> {
        let target = Target::parse(target)?;
        let kinds = self.handled().map(|handled| (handled.0.resource.clone(), handled));
        let (kind, set) = target.pick(kinds.collect())?;
        let served = objects::served(&self.engine.namespaces, client).await?;
        let name = target.name(kind.scope == Scope::Namespaced, &served)?;
        let raw = read(client, &kind.resource, &name).await?;
        let in_scope = name.namespace().is_none()
            || served.iter().any(|namespace| name.is_within(namespace.as_deref()));
        let mut page = Page(vec![format!("{} {name}", label(kind))]);
        page.describe(&set, raw, in_scope, None, |_| None);
        Ok(page.text())
    }
}

impl Handle {
    /// [`Survey::explain`], with what only this process knows: the queue, its shards, and the
    /// progress of timers, daemons and reconcilers.
    ///
    /// # Errors
    /// No handler is for that kind, or the object cannot be read.
    pub async fn explain(&self, target: &str) -> Result<String, SurveyError> {
        let (core, target) = (&self.0, Target::parse(target)?);
        let kinds = core.plan.kinds().into_iter().filter(|kind| kind.is_handled);
        let kind = target.pick(kinds.map(|kind| (kind.resource.clone(), kind)).collect())?;
        let served = Vec::from_iter(kind.feeds().iter().map(|feed| feed.namespace.clone()));
        let name = target.name(kind.namespaced, &served)?;
        let mut page = Page(vec![format!("{kind} {name}")]);
        // Whoever can reach the probe port learns nothing of what the operator does not serve.
        let Some(feed) = kind.feed(name.namespace()) else {
            page.fact("scope", UNSERVED);
            return Ok(page.text());
        };

        let mut glance = core.board.glance(&core.plan, &kind, &name);
        let shard = core.shard_of(&name);
        let owner = match (&core.ownership, core.board.tenure(shard)) {
            (None, _) => "this process, which shares nothing".to_owned(),
            (_, Some(_)) => format!("this replica, which holds shard {shard}"),
            (Some(ownership), None) => match ownership.holder(shard) {
                Some(holder) => format!("another replica, {holder:?}, which holds shard {shard}"),
                None => format!("none: no replica is known to hold shard {shard}"),
            },
        };
        page.fact("owner", &owner);
        page.fact("work", &glance.activity);
        glance.failing.iter().for_each(|reason| page.fact("writes", reason));
        feed.trouble().iter().for_each(|trouble| page.fact("watch", &trouble.to_string()));

        let raw = match glance.object.take() {
            Some(raw) => raw,
            None => read(&core.client, &kind.resource, &name).await?,
        };
        let daemon = |id: &str| {
            let (path, tasks) = (format!("/{id}/{kind}/{name}"), core.daemons.health());
            let task = tasks.iter().find(|task| task.path.ends_with(&path));
            let running = task.is_some_and(|task| task.state == State::Running);
            Some(if running { "running" } else { "not running" })
        };
        page.describe(&kind.set, raw, true, glance.take_tracker(&kind.set), daemon);
        Ok(page.text())
    }
}

async fn read(client: &Client, kind: &ApiResource, name: &Name) -> Result<RawObject, SurveyError> {
    let subject = format!("{} {name}", kind.kind);
    match Api::new(client, kind).find(name).await {
        Ok(Found::Object(raw)) => Ok(raw),
        Ok(Found::Absent) => Err(SurveyError(format!("there is no {subject}"))),
        Ok(Found::Unserved) => Err(SurveyError(format!("the cluster serves no {}", kind.plural))),
        Err(failure) => Err(SurveyError::cannot(format!("read {subject}"), failure)),
    }
}

const UNSERVED: &str = "not served: its namespace is not among the operator's";

struct Page(Vec<String>);

impl Page {
    fn fact(&mut self, name: &str, value: &str) {
        self.0.push(format!("  {:<11}{value}", format!("{name}:")));
    }

    fn describe(
        &mut self,
        set: &HandlerSet<Callback>,
        raw: RawObject,
        in_scope: bool,
        tracker: Option<Tracker>,
        daemon: impl Fn(&str) -> Option<&'static str>,
    ) {
        let object = match Version::parse(raw) {
            Ok(version) => version.object,
            Err(error) => return self.fact("parked", &error.to_string()),
        };
        let hidden = set.shared_filter().objection(&object).ok().flatten();
        let scope = hidden.map_or("served".to_owned(), |why| format!("not watched: {why}"));
        self.fact("scope", if in_scope { &scope } else { UNSERVED });
        let mut situation = Situation::at(Timestamp::now());
        let presence = objects::presence(set, &object).filter(|_| in_scope);
        situation.presence = presence.unwrap_or(Presence::OutOfScope);

        let fits = |handler: &crate::handlers::Spec, object: &_| (handler.action.fits)(object);
        let explanation = match guard(|| Explanation::of(set, &object, tracker, situation, fits)) {
            Ok(explanation) => explanation,
            Err(error) => {
                return self.fact("trouble", &redact(&format!("a filter {error}"), &object));
            }
        };
        let yes_or_no = |yes| if yes { "yes" } else { "no" };
        self.fact("paused", yes_or_no(explanation.paused));
        self.fact("deleting", yes_or_no(object.is_terminating()));
        self.fact("parked", &explanation.parked.map_or("no".to_owned(), |why| why.to_string()));
        self.fact("finalizer", &explanation.finalizer);
        for standing in explanation.handlers {
            let handler = &set[standing.handler];
            self.0.push(format!("{} {:?}", handler.cause, handler.id));
            let objection = standing.objection.map(|why| format!("does not match: {why}"));
            self.fact("filter", objection.as_deref().unwrap_or("matches"));
            self.fact("state", &standing.state);
            if let Some(task) =
                (handler.cause == Cause::Daemon).then(|| daemon(&handler.id)).flatten()
            {
                self.fact("task", task);
            }
            if let Some(message) = standing.message {
                self.fact("message", &redact(&message, &object));
            }
        }
    }

    /// Anybody who may edit an object can put text in its state, which must not pass for ours.
    fn text(self) -> String {
        let mut text = String::new();
        for line in self.0 {
            for c in line.chars() {
                if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
            }
            text.push('\n');
        }
        text
    }
}
