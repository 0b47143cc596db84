//! Why one object is or is not being handled, from the cluster alone or from a running engine.

use std::sync::Arc;

use hearken_registry::{Cause, Explanation, check_namespace};
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;
use kube_core::ApiResource;

use super::{
    InspectError, Inspector, objects,
    rehearsal::{Rehearsal, first_news},
};
use crate::{
    cluster::{Api, offers},
    handler::Callback,
    model::{Class, Name, Notice, Offer, Reply, Request, Served, guard, redact},
    object::{Conditions, Input, Lifecycle, Machine},
};

type Kind = Arc<Served<Callback>>;

/// `KIND/NAME` or `KIND/NAMESPACE/NAME`.
pub(crate) struct Target<'a> {
    kind: String,
    namespace: Option<&'a str>,
    name: &'a str,
}

impl<'a> Target<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, InspectError> {
        let (kind, namespace, name) = match Vec::from_iter(text.split('/'))[..] {
            [kind, name] if !name.is_empty() => (kind, None, name),
            [kind, namespace, name] if !name.is_empty() => (kind, Some(namespace), name),
            _ => return Err(InspectError(format!("{text:?} is not KIND/[NAMESPACE/]NAME"))),
        };
        namespace.map_or(Ok(()), check_namespace).map_err(InspectError)?;
        Ok(Self { kind: kind.to_lowercase(), namespace, name })
    }

    /// The one of `kinds` that it names, as kubectl would take it. Only a name other than the plural
    /// or the kind, such as a short one, takes a request.
    pub(crate) async fn pick(
        &self,
        kinds: Vec<Kind>,
        client: &Client,
    ) -> Result<Kind, InspectError> {
        let (name, suffix) = self.kind.split_once('.').unwrap_or((&self.kind, ""));
        let named_by = |offers: &[Offer]| {
            let fits = |kind: &&Kind| {
                let ApiResource { group, version, plural, kind, .. } = &kind.resource;
                let ours = offers
                    .iter()
                    .filter(|it| it.resource.group == *group && it.resource.plural == *plural);
                let mut names = ours.flat_map(|offer| &offer.names).chain([plural, kind]);
                names.any(|known| known.eq_ignore_ascii_case(name))
                    && ["", group.as_str(), format!("{version}.{group}").as_str()].contains(&suffix)
            };
            Vec::from_iter(kinds.iter().filter(fits).cloned())
        };
        let mut named = named_by(&[]);
        if named.is_empty() {
            let undiscovered = |failure| InspectError::cannot(format!("look up {name:?}"), failure);
            named = named_by(&offers(client).await.map_err(undiscovered)?);
        }
        named.sort_by_key(|kind| kind.resource.group.is_empty());
        match named.pop() {
            Some(kind) if named.is_empty() || kind.resource.group.is_empty() => Ok(kind),
            Some(_) => Err(InspectError(format!("{name:?} is in several groups: add the group"))),
            None => {
                let all =
                    Vec::from_iter(kinds.iter().map(|it| it.resource.plural.as_str())).join(", ");
                Err(InspectError(format!("no handler is for {:?}, only for {all}", self.kind)))
            }
        }
    }

    /// With no namespace given, `served` must hold just one.
    pub(crate) fn name(
        &self,
        namespaced: bool,
        served: &[Option<String>],
    ) -> Result<Name, InspectError> {
        match (self.namespace, served) {
            _ if !namespaced => Ok(Name::new(None, self.name)),
            (Some(namespace), _) => Ok(Name::new(Some(namespace), self.name)),
            (None, [Some(namespace)]) => Ok(Name::new(Some(namespace), self.name)),
            _ => Err(InspectError("say which namespace, as in KIND/NAMESPACE/NAME".to_owned())),
        }
    }
}

impl Inspector<'_> {
    /// Explains `KIND/NAME` or `KIND/NAMESPACE/NAME` from what is stored on the object. The text
    /// is for people, and holds no Secret data.
    ///
    /// # Errors
    /// No handler is for that kind, or the object cannot be read.
    pub async fn explain(&self, client: &Client, target: &str) -> Result<String, InspectError> {
        let target = Target::parse(target)?;
        let kind = target.pick(self.handled().cloned().collect(), client).await?;
        let served = objects::served(&self.setup.namespaces, client).await?;
        let name = target.name(kind.namespaced, &served)?;
        let raw = read(client, &kind.resource, &name).await?;
        let mut page = Page::new(&kind, &name, &served);
        if let Err(refusal) = self.check_selector(client, &kind).await {
            page.fact("watch", &refusal.to_string());
        }
        page.describe_stored(raw, true, Timestamp::now());
        Ok(page.text())
    }
}

pub(crate) async fn read(
    client: &Client,
    kind: &ApiResource,
    name: &Name,
) -> Result<RawObject, InspectError> {
    let subject = format!("{} {name}", kind.kind);
    match Api::new(client, kind).perform(name, Request::Read).await {
        Reply::Object(raw) => Ok(raw),
        Reply::Absent => Err(InspectError(format!("there is no {subject}"))),
        Reply::Unserved => Err(InspectError(format!("the cluster serves no {}", kind.plural))),
        Reply::Failed(failure) => Err(InspectError::cannot(format!("read {subject}"), failure)),
    }
}

const UNSERVED: &str = "not served: its namespace is not among the operator's";

/// The text about one object.
pub(crate) struct Page<'a> {
    kind: &'a Served<Callback>,
    out_of_scope: bool,
    lines: Vec<String>,
}

impl<'a> Page<'a> {
    /// `served` are the namespaces, where `None` stands for all.
    pub(crate) fn new(kind: &'a Served<Callback>, name: &Name, served: &[Option<String>]) -> Self {
        let in_scope =
            name.namespace().is_none() || served.iter().any(|it| name.is_within(it.as_deref()));
        Self { kind, out_of_scope: !in_scope, lines: vec![format!("{kind} {name}")] }
    }

    pub(crate) fn fact(&mut self, name: &str, value: &str) {
        self.lines.push(format!("  {:<11}{value}", format!("{name}:")));
    }

    pub(crate) fn unserved(&mut self) {
        self.fact("scope", UNSERVED);
    }

    /// Describes an object as a process that started now would find it. `waits` asks for what
    /// that process would then wait for.
    pub(crate) fn describe_stored(&mut self, raw: RawObject, waits: bool, now: Timestamp) {
        if let Some(why) = self.kind.elsewhere(&raw) {
            return self.fact("scope", &format!("not served: {why}"));
        }
        let unseen = || vec![Input::Noticed(Notice::Outside(raw.clone()))];
        let news = || first_news(self.kind, &raw).unwrap_or_else(unseen);
        let life = Lifecycle::new(raw.clone());
        let rehearsal = Rehearsal::of(self.kind, life.clone(), news(), self.out_of_scope, now);
        let news = news();
        if let Some(trouble) = rehearsal.trouble.filter(|_| waits) {
            let detail = redact(
                &trouble.detail,
                &Machine::new(self.kind, &mut life.clone(), Class::Fresh).subject(),
            );
            self.fact("waits", &format!("{}: {detail}", trouble.reason.as_str()));
        }
        self.describe(life, news, rehearsal.parked, false, now);
    }

    /// Describes an object from a copy of what its owner knows, and of the news that waits.
    pub(crate) fn describe_live(
        &mut self,
        life: Lifecycle,
        notice: Option<Notice>,
        now: Timestamp,
    ) {
        let notice =
            notice.filter(|it| it.subject().is_none_or(|it| it.uid() == life.object.uid()));
        let news = || Vec::from_iter(notice.clone().map(Input::Noticed));
        let rehearsal = Rehearsal::of(self.kind, life.clone(), news(), self.out_of_scope, now);
        self.describe(life, news(), rehearsal.parked, true, now);
    }

    fn describe(
        &mut self,
        mut life: Lifecycle,
        news: Vec<Input>,
        parked: Option<String>,
        live: bool,
        now: Timestamp,
    ) {
        let set = &self.kind.set;
        let mut machine = Machine::new(self.kind, &mut life, Class::Fresh);
        machine.hear(
            news,
            Conditions { out_of_scope: self.out_of_scope, ..Conditions::default() },
            now,
        );
        let (object, situation, memory) =
            (machine.subject(), machine.situation(&machine.life().object), &machine.life().memory);
        match self.kind.selector.objection(&object).ok().flatten() {
            _ if self.out_of_scope => self.unserved(),
            Some(why) => self.fact("scope", &format!("not watched: {why}")),
            None => self.fact("scope", "served"),
        }
        let tracker = live.then(|| memory.tracker().clone());
        let explanation =
            match guard(|| Explanation::of(set, &object, tracker, situation, parked.is_some())) {
                Ok(explanation) => explanation,
                Err(error) => {
                    return self.fact("trouble", &redact(&format!("a filter {error}"), &object));
                }
            };
        let yes_or_no = |yes| if yes { "yes" } else { "no" };
        self.fact("paused", yes_or_no(explanation.paused));
        self.fact("deleting", yes_or_no(object.is_terminating()));
        self.fact("parked", parked.as_deref().unwrap_or("no"));
        self.fact("finalizer", &explanation.finalizer);
        for standing in explanation.handlers {
            let handler = &set[standing.handler];
            self.lines.push(format!("{} {:?}", handler.cause, handler.id));
            let objection = standing.objection.map(|why| format!("does not match: {why}"));
            self.fact("filter", objection.as_deref().unwrap_or("matches"));
            self.fact("state", &standing.state);
            if live && handler.cause == Cause::Daemon {
                self.fact(
                    "task",
                    if memory.is_daemon_running(standing.handler) {
                        "running"
                    } else {
                        "not running"
                    },
                );
            }
            if let Some(message) = standing.message {
                self.fact("message", &redact(&message, &object));
            }
        }
    }

    /// Anybody who may edit an object can put text in its state, which must not pass for ours.
    pub(crate) fn text(self) -> String {
        let mut text = String::new();
        for line in self.lines {
            for c in line.chars() {
                if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
            }
            text.push('\n');
        }
        text
    }
}
