//! The scenario that a seed stands for. It is small, so that many can be run: one object gets
//! most of the attention, and a few steps come close together between two rests.

mod related;

use fastrand::Rng;

use crate::{
    Action, Child, Conduct, Fault, Filter, Handler, Kind, Need, Operator, Scenario, Step, Style,
    Touch, Trouble, widget::NAMES,
};

impl Scenario {
    /// The scenario of this seed.
    pub fn random(seed: u64) -> Self {
        let mut dice = Dice(Rng::with_seed(seed));
        let mut operator = dice.operator();
        let steps = dice.script(&operator);
        operator.in_status = dice.one_of(&[[false; 2], [false; 2], [true; 2], [false, true]]);
        Self { seed, operator, steps }
    }
}

/// The replicas that take over.
const LAPTOPS: [usize; 2] = [2, 3];

struct Dice(Rng);

impl Dice {
    fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(..choices.len() as u32) as usize]
    }

    fn operator(&mut self) -> Operator {
        let observes = self.percent(7);
        let filters = [
            Filter::None,
            Filter::Label,
            Filter::Label,
            Filter::Selector,
            Filter::SizeTwo,
            Filter::NotSizeOne,
        ];
        let usual = self.one_of(&filters);
        let mut handlers: Vec<Handler> = Vec::new();
        for _ in 0..self.0.u32(1..=4) {
            let filter = if self.percent(80) { usual } else { self.one_of(&filters) };
            let mut handler = Handler { filter, ..self.handler(observes) };
            // Two of these would fight over the same children, field or finalizer.
            handler.has_children &= !handlers.iter().any(|other| other.has_children);
            handler.has_stages = handler.has_children && self.percent(70);
            handler.adopts = handler.has_stages && self.percent(30);
            if handler.style != Style::Controller
                || !handlers.iter().any(|h| h.style == Style::Controller)
            {
                handlers.push(handler);
            }
        }
        let shards = (!observes && self.percent(25)).then(|| self.one_of(&[1, 1, 2]));
        if shards.is_some() && self.percent(50) {
            // A call that hangs then outlasts a drain.
            handlers.iter_mut().for_each(|handler| handler.timeout = 20_000);
        }
        Operator {
            handlers,
            shards,
            observes,
            all_namespaces: self.percent(30),
            is_narrow: self.percent(20),
            in_status: [false; 2],
        }
    }

    fn handler(&mut self, observes: bool) -> Handler {
        use Style::*;
        let style = self.one_of(&[
            Create, Create, Create, Update, Update, UpdateSize, Field, Delete, Delete, Delete,
            Leave, Leave, Resume, Reconcile, Reconcile, Reconcile, Reconcile, Reconcile, Reconcile,
            Controller, Timer, Daemon, RawEvent,
        ]);
        let style =
            if observes && matches!(style, Controller | Resume) { Reconcile } else { style };
        let mut handler = Handler::new(style);
        handler.holds = !observes && matches!(style, Timer | Daemon) && self.percent(40);
        handler.takes = self.one_of(&[1, 1, 1, 30, 30, 400]);
        if matches!(handler.style, Controller | Daemon | RawEvent) {
            let conducts = [Conduct::Succeeds, Conduct::FailsAtFirst(2), Conduct::PanicsAtFirst];
            handler.conduct =
                self.one_of(if style == Controller { &conducts[..1] } else { &conducts });
            return handler;
        }
        let reconciles = handler.style == Reconcile;
        handler.conduct = self.conduct(handler.style);
        handler.cleanup = (reconciles && self.percent(40)).then(|| self.conduct(Reconcile));
        handler.cleanup = handler.cleanup.map(|conduct| match conduct {
            Conduct::Needs(need, Trouble::Exhausts | Trouble::Spins) => {
                Conduct::Needs(need, Trouble::Fails)
            }
            other => other,
        });
        handler.releases_on_leave = handler.cleans_up() && self.percent(15);
        handler.releases_on_give_up = (handler.cleans_up() || style == Leave) && self.percent(15);
        // With only two attempts, a failure of anything else would count against it.
        if matches!(handler.conduct, Conduct::Needs(_, Trouble::Exhausts)) {
            handler.cleanup = handler.cleanup.map(|_| Conduct::FailsAtFirst(3));
            return handler;
        }
        let needs_secret =
            |conduct| matches!(conduct, Conduct::Needs(Need::Secret | Need::NoSecret, _));
        handler.has_channel = reconciles && self.percent(25);
        handler.reads_secret = needs_secret(handler.conduct)
            || handler.cleanup.is_some_and(needs_secret)
            || (style != Timer && self.percent(if reconciles { 30 } else { 10 }));
        handler.tracks_secret = reconciles && handler.reads_secret && self.percent(50);
        handler.reads_inputs = reconciles && self.percent(35);
        handler.has_step = style != Timer && self.percent(25);
        handler.has_children = reconciles && !observes && self.percent(50);
        handler.writes_status = !observes && style != Delete && self.percent(40);
        handler.writes_spec = !observes && style == Timer && self.percent(40);
        // Slow retries hold up every timer, and a child's namesake causes retries for ever.
        let is_slow = style != Timer && handler.conduct == Conduct::Succeeds && self.percent(4);
        if is_slow && !handler.has_children {
            handler.takes = 6000;
        }
        handler
    }

    fn conduct(&mut self, style: Style) -> Conduct {
        if self.percent(50) {
            return Conduct::Succeeds;
        }
        if style == Style::Timer || self.percent(40) {
            use Conduct::*;
            return self.one_of(&[
                FailsAtFirst(1),
                FailsAtFirst(1),
                FailsAtFirst(3),
                PanicsAtFirst,
                HangsAtFirst,
            ]);
        }
        use Trouble::*;
        let need = self.one_of(&[
            Need::GoodSize,
            Need::GoodSize,
            Need::Approval,
            Need::Secret,
            Need::NoSecret,
        ]);
        // Only an edit wakes a handler that is not a reconciler.
        let troubles: &[_] = match need {
            Need::GoodSize if style == Style::Reconcile && self.percent(3) => &[Spins],
            Need::GoodSize => &[Fails, Exhausts, GivesUp, GivesUp, Polls, Sleeps],
            Need::Approval if style == Style::Reconcile => &[Fails, Sleeps, Sleeps],
            _ if style == Style::Reconcile => &[Fails, GivesUp, GivesUp, Sleeps, Sleeps],
            _ => &[Fails, Polls],
        };
        Conduct::Needs(need, self.one_of(troubles))
    }

    fn script(&mut self, operator: &Operator) -> Vec<Step> {
        let replicas = if operator.shards.is_some() { 2 } else { 1 };
        let mut steps = Vec::from_iter(self.percent(60).then_some(Step::WriteSecret(0)));
        if operator.handlers.iter().any(|handler| handler.reads_inputs) {
            steps.extend((0..self.0.u32(..3)).map(|_| self.input()));
        }
        steps.push(Step::User("a", self.creation()));
        for name in &NAMES[1..] {
            steps.extend(self.percent(20).then(|| Step::User(name, self.creation())));
        }
        steps.insert(self.one_of(&[0, steps.len()]), Step::Start(0));
        steps.extend((1..replicas).flat_map(|replica| [Step::Sleep(50), Step::Start(replica)]));
        let has_related =
            operator.handlers.iter().any(|h| h.has_children || h.reads_inputs || h.tracks_secret);
        let hangs = operator.handlers.iter().any(|h| h.conduct == Conduct::HangsAtFirst);
        if replicas > 1 && hangs && self.percent(60) {
            steps.extend([
                Step::Sleep(500),
                self.one_of(&[Step::Stop(0), Step::TakeOver(LAPTOPS[0])]),
            ]);
        }
        if operator.handlers.iter().any(|handler| handler.has_stages) && self.percent(70) {
            steps
                .extend([Step::Sleep(1000), Step::Touch("a", Child::First(0), Touch::Ready(true))]);
        }
        steps.push(if self.percent(50) { Step::Settle } else { self.pause() });
        for _ in 0..self.0.u32(1..=3) {
            for _ in 0..self.0.u32(1..=4) {
                match self.0.u32(..100) {
                    _ if replicas > 1 && self.percent(20) => steps.extend(self.hand_over(operator)),
                    _ if has_related && self.percent(30) => steps.extend(self.race(operator)),
                    ..60 => steps.extend(self.change(operator)),
                    60..80 => steps.extend(self.fault(operator, replicas)),
                    _ => steps.extend(self.restart(operator, replicas)),
                }
                steps.extend(self.percent(80).then(|| self.pause()));
            }
            steps.push(if self.percent(2) { Step::Idle(30_000) } else { Step::Settle });
        }
        steps.extend(self.percent(40).then_some(Step::User("a", Action::Delete)));
        steps
    }

    /// From the gap between two requests to the gap between two retries.
    fn pause(&mut self) -> Step {
        let longest = self.one_of(&[10, 10, 40, 40, 500, 2500]);
        Step::Sleep(self.0.u64(1..=longest))
    }

    fn creation(&mut self) -> Action {
        let size = self.one_of(&[1, 2, 2, 2, 3, 4]);
        if self.percent(85) { Action::Create(size) } else { Action::CreateUnlabelled(size) }
    }

    /// Something that users do, of those things that these handlers can notice.
    fn change(&mut self, operator: &Operator) -> Vec<Step> {
        let any = |test: fn(&Handler) -> bool| operator.handlers.iter().any(test);
        let name = if self.percent(85) { "a" } else { self.one_of(&NAMES) };
        let user = |action| Step::User(name, action);
        let (on, secret) = (self.percent(50), self.one_of(&[0, 0, 1]));
        let resize = user(Action::Resize(self.0.i64(1..=4)));
        let wait = if self.percent(40) { Step::Settle } else { self.pause() };
        match self.0.u32(..100) {
            _ if any(|h| h.has_children) && self.percent(45) => {
                self.touch(name, any(|h| h.has_stages), [resize, wait])
            }
            _ if any(|h| h.reads_inputs) && self.percent(40) => match self.0.u32(..100) {
                ..20 => vec![user(Action::Refer(u8::from(on))), self.pause(), self.input()],
                20..45 => vec![self.input(), self.pause(), self.input()],
                _ => vec![self.input()],
            },
            ..10 => vec![user(Action::Label(on))],
            10..16 => vec![user(Action::Label(false)), wait, user(Action::Label(true))],
            16..22 => vec![user(Action::Approve(on || secret == 0))],
            22..26 => vec![
                user(Action::Pause(true)),
                self.pause(),
                resize,
                wait,
                user(Action::Pause(false)),
            ],
            26..28 => vec![user(Action::Pause(on))],
            28..31 => vec![user(Action::Retry)],
            31..34 => vec![user(Action::Hold(on))],
            34..39 => vec![user(Action::Delete)],
            39..44 => vec![user(Action::Delete), wait, user(self.creation())],
            44..49 => {
                let again = self.one_of(&[Action::ApplySaved, Action::ApplySaved, Action::Restore]);
                vec![user(Action::Save), user(Action::Delete), wait, user(again)]
            }
            49..52 => vec![user(Action::Save), resize, wait],
            52..56 => vec![user(Action::Undo)],
            56..59 => vec![user(self.creation())],
            59..66 if any(|h| h.reads_secret) => vec![Step::WriteSecret(secret)],
            66..71 if any(|h| h.reads_secret) => vec![Step::DeleteSecret(secret)],
            71..75 if any(|h| h.reads_secret) => vec![user(Action::Refer(u8::from(on)))],
            85..92 if any(|h| h.has_channel) => vec![user(Action::Wake)],
            _ => vec![resize],
        }
    }

    /// A fault, and a change that meets it.
    fn fault(&mut self, operator: &Operator, replicas: usize) -> Vec<Step> {
        use Fault::*;
        let kind = self.one_of(&[Kind::Widget, Kind::Widget, Kind::ConfigMap, Kind::Secret]);
        let fault = self.one_of(&[
            LostReplies,
            LostReplies,
            Errors,
            WritesFail,
            Refusals,
            Latency,
            Delay(kind),
            Delay(kind),
            Delay(kind),
            Silence,
            Cut,
            FiltersPanic,
        ]);
        let ms = match fault {
            Silence => 0,
            WritesFail | Refusals | Cut if self.percent(15) => 20_000,
            _ => self.one_of(&[30, 500, 3000]),
        };
        let replica = self.one_of(&[0, 0, replicas - 1]);
        let mut steps = vec![if self.percent(50) {
            Step::Fault(fault, ms)
        } else {
            Step::FaultAt(replica, fault, ms)
        }];
        steps.extend(self.change(operator));
        if matches!(fault, Delay(_) | Silence | Cut) && self.percent(60) {
            steps.push(self.pause());
            steps.extend(self.change(operator));
            steps.push(Step::Compact);
        }
        steps
    }

    /// The work moves while its owner lives, amid changes: to a laptop, or away from a deaf replica.
    fn hand_over(&mut self, operator: &Operator) -> Vec<Step> {
        let (laptop, replica) = (self.one_of(&LAPTOPS), self.one_of(&[0, 0, 1]));
        let ms = self.one_of(&[3000, 14_000, 30_000]);
        let (begin, end) = match self.0.u32(..100) {
            ..25 => (Step::TakeOver(laptop), Step::Stop(laptop)),
            25..50 => (Step::TakeOver(laptop), Step::Crash(laptop)),
            50..60 => (Step::TakeOver(laptop), self.pause()),
            60..90 => (Step::FaultAt(replica, Fault::Deaf, ms), Step::Sleep(self.0.u64(..ms))),
            _ => (Step::Fault(Fault::Deaf, ms), Step::Sleep(self.0.u64(..ms))),
        };
        let mut steps = self.change(operator);
        steps.extend([begin, self.pause()]);
        steps.extend(self.change(operator));
        steps.extend([if self.percent(30) { Step::Settle } else { self.pause() }, end]);
        steps.extend(self.change(operator));
        steps
    }

    /// A replica ends, and usually comes back, perhaps after a change.
    fn restart(&mut self, operator: &Operator, replicas: usize) -> Vec<Step> {
        let replica = self.one_of(&[0, 0, replicas - 1]);
        let mut steps = vec![self.one_of(&[Step::Crash(replica), Step::Stop(replica)])];
        for _ in 0..self.0.u32(..3) {
            steps.push(self.pause());
            steps.extend(self.change(operator));
        }
        steps.extend((replicas == 1 || self.percent(70)).then_some(Step::Start(replica)));
        steps
    }
}
