//! What a seed does to children, and to the objects that reconcilers read.

use super::Dice;
use crate::{Action, Child, Fault, Handler, Kind, Operator, Step, Touch};

impl Dice {
    pub(super) fn input(&mut self) -> Step {
        let (input, group) =
            (self.one_of(&[0, 1, 2]), self.one_of(&[Some(0), Some(0), Some(1), None]));
        if self.percent(25) { Step::DeleteInput(input) } else { Step::WriteInput(input, group) }
    }

    /// Something that users do to a child, alone or close to a change of its owner.
    pub(super) fn touch(
        &mut self,
        name: &'static str,
        has_stages: bool,
        [resize, wait]: [Step; 2],
    ) -> Vec<Step> {
        use {Child::*, Touch::*};
        let children = [First(0), First(0), First(1), Second(0), Second(0), Second(1), Password];
        let child = self.one_of(if has_stages { &children[..] } else { &children[..3] });
        let touches = [
            Drift,
            Drift,
            Unset,
            Share,
            Annotate,
            Ready(false),
            Replace,
            Replace,
            Delete,
            Delete,
            Supplant,
            SupplantControlled,
        ];
        let touch = |touch| Step::Touch(name, child, touch);
        let (one, other) = (touch(self.one_of(&touches)), touch(self.one_of(&touches)));
        let ready = Step::Touch(name, First(0), Ready(true));
        let end = self.one_of(&[touch(Delete), resize, Step::User(name, Action::Delete)]);
        match self.0.u32(..100) {
            ..12 if has_stages => vec![ready],
            12..30 if has_stages => vec![resize, wait, ready],
            30..42 => vec![touch(Hold(true)), end, wait, touch(Hold(false))],
            42..45 => vec![touch(Hold(true)), end],
            45..55 => vec![one, resize],
            55..65 => vec![resize, self.pause(), one],
            65..78 => vec![one, wait, other],
            _ => vec![one],
        }
    }

    /// A Widget and its related objects change together, while the watch and the replies disagree.
    pub(super) fn race(&mut self, operator: &Operator) -> Vec<Step> {
        use {Child::*, Fault::*, Touch::*};
        let any = |test: fn(&Handler) -> bool| operator.handlers.iter().any(test);
        let has_secrets = any(|h| h.tracks_secret || h.has_stages) && self.percent(30);
        let delay = Delay(if has_secrets { Kind::Secret } else { Kind::ConfigMap });
        let fault = self.one_of(&[delay, delay, delay, Latency, Latency, Latency, LostReplies]);
        let mut steps = vec![Step::Fault(fault, 3000)];
        for _ in 0..self.0.u32(2..=5) {
            let child = if has_secrets {
                Password
            } else {
                self.one_of(&[First(0), First(1), First(1), Second(0)])
            };
            let touch = self.one_of(&[
                Delete,
                Delete,
                Drift,
                Replace,
                Supplant,
                Supplant,
                SupplantControlled,
            ]);
            let secret = self.one_of(&[0, 1]);
            let choices = [
                (any(|h| h.has_children), Step::User("a", Action::Resize(self.0.i64(1..=4)))),
                (any(|h| h.has_children), Step::Touch("a", child, touch)),
                (
                    any(|h| h.reads_inputs || h.tracks_secret),
                    Step::User("a", Action::Refer(secret)),
                ),
                (any(|h| h.reads_inputs), self.input()),
                (
                    any(|h| h.tracks_secret),
                    self.one_of(&[Step::WriteSecret(secret), Step::DeleteSecret(secret)]),
                ),
            ];
            let choices =
                Vec::from_iter(choices.into_iter().filter_map(|(fits, step)| fits.then_some(step)));
            let longest = if fault == Latency { 1200 } else { self.one_of(&[6, 6, 60]) };
            steps.extend([self.one_of(&choices), Step::Sleep(self.0.u64(1..=longest))]);
        }
        steps.push(if self.percent(70) { Step::Settle } else { Step::Compact });
        steps
    }
}
