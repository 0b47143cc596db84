//! The operator of a scenario, as data: the same description makes its handlers and tells the
//! oracle what they are owed.

use std::{fmt, time::Duration};

use crate::widget::{BAD_SIZE, Essence, View};

pub(crate) const TIMER_INTERVAL: Duration = Duration::from_secs(3);
/// Those of a handler with [`Trouble::Exhausts`].
pub(crate) const ATTEMPTS: u32 = 2;

/// The handlers, and how they are deployed.
#[derive(Clone, Debug)]
pub struct Operator {
    /// Their ids are `h0`, `h1` and so on.
    pub handlers: Vec<Handler>,
    /// The number of shards. `None` is a standalone operator, which has only replica 0.
    pub shards: Option<u32>,
    /// Whether all handlers are `read_only`.
    pub observes: bool,
    /// Whether it serves all namespaces, and not only that of the Widgets.
    pub all_namespaces: bool,
    /// Whether it has one worker and lists in pages of one.
    pub is_narrow: bool,
    /// Whether processes with an even number keep state in the status, and whether the others do.
    pub in_status: [bool; 2],
}

impl Operator {
    /// A standalone operator with default settings.
    pub fn new(handlers: impl Into<Vec<Handler>>) -> Self {
        let handlers = handlers.into();
        Self {
            handlers,
            shards: None,
            observes: false,
            all_namespaces: false,
            is_narrow: false,
            in_status: [false; 2],
        }
    }

    /// Whether this version should have the finalizer.
    pub(crate) fn holds(&self, view: &View) -> bool {
        let mut holders = self.handlers.iter().filter(|h| h.cleans_up() || h.holds);
        !self.observes && holders.any(|handler| handler.matches(view))
    }

    /// Whether the server leaves this version out of the operator's watch.
    pub(crate) fn is_blind_to(&self, view: &View) -> bool {
        let hides = |filter| self.handlers.iter().all(|h| h.filter == filter && !h.matches(view));
        hides(Filter::Label) || hides(Filter::Selector)
    }
}

/// One handler.
#[derive(Clone, Copy, Debug)]
pub struct Handler {
    /// When it runs.
    pub style: Style,
    /// Which Widgets it is for.
    pub filter: Filter,
    /// How its calls end.
    pub conduct: Conduct,
    /// How the calls of its cleanup end, if it is a reconciler that has one.
    pub cleanup: Option<Conduct>,
    /// How many milliseconds a call takes.
    pub takes: u64,
    /// After how many more a call that hangs times out.
    pub timeout: u64,
    /// Whether it reads the Widget's Secret, and quotes it in errors and in its step's result.
    /// A reconciler also `refers_to` it.
    pub reads_secret: bool,
    /// Whether it is a reconciler that reads the Secret with `cx.get_in`, and has no `refers_to`.
    pub tracks_secret: bool,
    /// Whether it is a reconciler that gets one input, and lists a group of them.
    pub reads_inputs: bool,
    /// Whether a call begins with a step, which gives the size.
    pub has_step: bool,
    /// Whether it applies ConfigMaps, whose number and data follow the size, and `owns` them.
    pub has_children: bool,
    /// Whether those are a named set, between a password that is generated once and a second set
    /// that waits for them to be ready. Its cleanup takes the two sets down in order.
    pub has_stages: bool,
    /// Whether those two sets have `adopt_unowned`.
    pub adopts: bool,
    /// Whether it writes a typed status, in which only its own field is `Some`.
    pub writes_status: bool,
    /// Whether it copies the size to `spec.replicas`.
    pub writes_spec: bool,
    /// Whether it is a reconciler with `woken_by`.
    pub has_channel: bool,
    /// Whether it is a timer or a daemon with `finalizer`.
    pub holds: bool,
    /// Whether it has `release_on_leave`.
    pub releases_on_leave: bool,
    /// Whether it has `release_on_give_up`.
    pub releases_on_give_up: bool,
}

impl Handler {
    /// A handler for every Widget, which does nothing and succeeds.
    pub const fn new(style: Style) -> Self {
        Self {
            style,
            filter: Filter::None,
            conduct: Conduct::Succeeds,
            cleanup: None,
            takes: 1,
            timeout: 3000,
            reads_secret: false,
            tracks_secret: false,
            reads_inputs: false,
            has_step: false,
            has_children: false,
            has_stages: false,
            adopts: false,
            writes_status: false,
            writes_spec: false,
            has_channel: false,
            holds: false,
            releases_on_leave: false,
            releases_on_give_up: false,
        }
    }

    pub(crate) fn matches(&self, view: &View) -> bool {
        match self.filter {
            Filter::None => true,
            Filter::Label => view.essence.labelled,
            Filter::SizeTwo => view.essence.size == 2,
            Filter::NotSizeOne | Filter::Selector => view.essence.size != 1,
        }
    }

    /// Whether it is called when a Widget is deleted.
    pub(crate) fn cleans_up(&self) -> bool {
        self.style == Style::Delete || self.cleanup.is_some()
    }

    pub(crate) fn conduct_of(&self, callee: Callee) -> Conduct {
        self.cleanup.filter(|_| callee.deletes).unwrap_or(self.conduct)
    }

    pub(crate) fn title(&self, callee: Callee) -> impl fmt::Display {
        fmt::from_fn(move |f| match self.cleanup.filter(|_| callee.deletes) {
            Some(_) => write!(f, "Cleanup h{}", callee.handler),
            None => write!(f, "{:?} h{}", self.style, callee.handler),
        })
    }

    /// The part of a Widget whose changes an update or field handler is called for.
    pub(crate) fn followed(&self, view: &View) -> Essence {
        match self.style {
            Style::Update => view.essence,
            _ => Essence { size: view.essence.size, ..Essence::default() },
        }
    }
}

/// A handler, or a reconciler's cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Callee {
    pub(crate) handler: usize,
    /// Whether it is called for a deletion.
    pub(crate) deletes: bool,
}

/// The kinds of handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `Create`.
    Create,
    /// `Update`, of the whole object.
    Update,
    /// `Update`, of `spec.size`.
    UpdateSize,
    /// `Field`, of `spec.size`.
    Field,
    /// `Delete`.
    Delete,
    /// `Leave`.
    Leave,
    /// `Resume`.
    Resume,
    /// `Reconcile`.
    Reconcile,
    /// `Reconcile::from_controller`, with kube's `finalizer` helper.
    Controller,
    /// `Timer`, with an interval.
    Timer,
    /// `Daemon`.
    Daemon,
    /// `RawEvent`.
    RawEvent,
}

impl Style {
    pub(crate) fn follows_changes(self) -> bool {
        matches!(self, Self::Update | Self::UpdateSize | Self::Field)
    }

    /// Whether its progress is stored on the object.
    pub(crate) fn is_durable(self) -> bool {
        self.follows_changes() || matches!(self, Self::Create | Self::Delete | Self::Leave)
    }
}

/// What a Widget must be like for a handler to apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Anything.
    None,
    /// `label`, which the server checks if every handler has it.
    Label,
    /// `having("spec.size", 2)`.
    SizeTwo,
    /// `when`, with a closure.
    NotSizeOne,
    /// `select_field_not("spec.size", 1)`, which the server checks if every handler has it.
    Selector,
}

/// How a handler's calls end. "At first" counts its calls for one object, in all processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduct {
    /// Always well.
    Succeeds,
    /// With this many errors.
    FailsAtFirst(usize),
    /// With one panic.
    PanicsAtFirst,
    /// With one timeout.
    HangsAtFirst,
    /// With this trouble, for as long as the need is not met.
    Needs(Need, Trouble),
}

impl Conduct {
    /// The trouble that a call has with this Widget, if its Secret does or does not exist.
    pub(crate) fn trouble(self, view: &View, has_secret: bool) -> Option<Trouble> {
        let Self::Needs(need, trouble) = self else { return None };
        let is_met = match need {
            Need::GoodSize => view.essence.size != BAD_SIZE,
            Need::Approval => view.approved,
            Need::Secret => has_secret,
            Need::NoSecret => !has_secret,
        };
        (!is_met).then_some(trouble)
    }
}

/// What a call may need in order to succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Any size but 3.
    GoodSize,
    /// `status.approved`.
    Approval,
    /// That the Widget's Secret exists.
    Secret,
    /// That it does not.
    NoSecret,
}

/// How a call ends whose need is not met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// An error, which is retried for ever.
    Fails,
    /// An error, in a handler that has two attempts.
    Exhausts,
    /// A permanent error.
    GivesUp,
    /// It waits for a second.
    Polls,
    /// It waits for ten minutes, so only a wake-up calls it again within a run.
    Sleeps,
    /// It succeeds, with a status that is too large for etcd.
    Overflows,
    /// It succeeds, and asks to be requeued at once.
    Spins,
}

impl Trouble {
    /// Whether the handler is called again and again.
    pub(crate) fn recurs(self) -> bool {
        matches!(self, Self::Fails | Self::Polls | Self::Overflows | Self::Spins)
    }

    /// The `state` label of `hearken_object_states` that reports it.
    pub(crate) fn state(self) -> &'static str {
        match self {
            Self::Fails | Self::Overflows => "failing",
            Self::Exhausts | Self::GivesUp => "gave_up",
            Self::Polls | Self::Sleeps => "waiting",
            Self::Spins => "slowed",
        }
    }
}

/// One line for the deployment, and one for each handler.
impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = |f: &mut fmt::Formatter<'_>, flags: &[(bool, &str)]| {
            flags
                .iter()
                .filter(|(is_set, _)| *is_set)
                .try_for_each(|(_, name)| write!(f, ", {name}"))
        };
        match self.shards {
            Some(shards) => write!(f, "replicas with {shards} shards")?,
            None => write!(f, "standalone")?,
        }
        flags(
            f,
            &[
                (self.observes, "observes"),
                (self.all_namespaces, "all namespaces"),
                (self.is_narrow, "narrow"),
                (self.in_status[0], "even processes keep state in the status"),
                (self.in_status[1], "odd processes keep state in the status"),
            ],
        )?;
        for (position, handler) in self.handlers.iter().enumerate() {
            let Handler { style, filter, conduct, takes, .. } = handler;
            write!(
                f,
                "\nh{position}: {style:?}, filter {filter:?}, {conduct:?}, takes {takes} ms"
            )?;
            handler.cleanup.iter().try_for_each(|conduct| write!(f, ", cleanup {conduct:?}"))?;
            flags(
                f,
                &[
                    (handler.reads_secret, "reads the Secret"),
                    (handler.tracks_secret, "tracks that read"),
                    (handler.reads_inputs, "reads inputs"),
                    (handler.has_step, "has a step"),
                    (handler.has_children, "has children"),
                    (handler.has_stages, "in stages"),
                    (handler.adopts, "adopts"),
                    (handler.writes_status, "writes the status"),
                    (handler.writes_spec, "writes the spec"),
                    (handler.has_channel, "has a channel"),
                    (handler.holds, "has a finalizer"),
                    (handler.releases_on_leave, "releases on leave"),
                    (handler.releases_on_give_up, "releases on giving up"),
                ],
            )?;
        }
        Ok(())
    }
}
