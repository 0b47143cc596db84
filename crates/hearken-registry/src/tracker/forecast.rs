//! What a process that started now would do for an object, if every call succeeded.

use jiff::Timestamp;

use super::{Parked, Presence, Situation, Tracker};
use crate::{Cause, DecodeError, Handler, HandlerSet, Object, Outcome};

/// The first calls of a new owner, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// Each handler's position, and when it is called if it must wait for a retry or a delay.
    /// What repeats for ever, such as a timer, is here once.
    pub calls: Vec<(usize, Option<Timestamp>)>,
    /// Why nothing more would be done.
    pub parked: Option<Parked>,
}

impl Forecast {
    /// Drives a new tracker, and applies its writes to a copy of the object. `fits` says whether
    /// a handler can read an object.
    pub fn of<A>(
        set: &HandlerSet<A>,
        object: &Object,
        situation: Situation<'_>,
        fits: impl Fn(&Handler<A>, &Object) -> Result<(), DecodeError>,
    ) -> Self {
        let mut forecast = Self::default();
        if situation.presence == Presence::Served && !set.is_paused(object) {
            let hears = |handler: &Handler<A>| {
                handler.cause == Cause::RawEvent
                    && handler.filter.accepts(object) == Ok(true)
                    && fits(handler, object).is_ok()
            };
            let hearing = (0..set.len()).filter(|position| hears(&set[*position]));
            forecast.calls.extend(hearing.map(|position| (position, None)));
        }
        forecast.parked = forecast.drive(set, object.clone(), situation, fits).err();
        forecast
    }

    fn drive<A>(
        &mut self,
        set: &HandlerSet<A>,
        mut object: Object,
        mut situation: Situation<'_>,
        fits: impl Fn(&Handler<A>, &Object) -> Result<(), DecodeError>,
    ) -> Result<(), Parked> {
        // A handler takes a wait, and at most two calls with a write each. The bound is for a
        // filter that changes its mind each time that it is asked.
        let most_steps = 8 * (set.len() + 1);
        let (mut tracker, start) = (Tracker::default(), situation.now);
        for _ in 0..most_steps {
            let now = situation.now;
            let decision = tracker.decide(set, &object, situation)?;
            if !(tracker.has_unsaved_results() && decision.write.is_some()) {
                let calls = decision.calls.iter().map(|call| &call.handler);
                calls.chain(&decision.daemons).try_for_each(|at| fits(&set[*at], &object))?;
            }
            if let Some(patch) = &decision.write {
                let mut json = object.json().clone();
                json_patch::merge(&mut json, patch);
                object = Object::new(json);
                tracker.saved();
                continue;
            }
            for position in decision.daemons {
                let delay = set[position].schedule.initial_delay;
                if !self.has(position) {
                    let at = (!delay.is_zero()).then(|| crate::schedule::after(now, delay));
                    self.calls.push((position, at));
                }
            }

            // What repeats is left unfinished, so that it never comes due again.
            let repeats = |cause| matches!(cause, Cause::Timer | Cause::Reconcile);
            let mut calls = decision.calls.iter();
            let next = calls.find(|call| !(repeats(call.cause) && self.has(call.handler)));
            match (next, decision.wake_at) {
                (Some(call), _) => {
                    self.calls.push((call.handler, (now > start).then_some(now)));
                    if !repeats(call.cause) {
                        tracker.finish(set, call, &Outcome::done(), now);
                    }
                }
                (None, Some(later)) => situation.now = later,
                (None, None) => break,
            }
        }
        Ok(())
    }

    fn has(&self, position: usize) -> bool {
        self.calls.iter().any(|(listed, _)| *listed == position)
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use serde_json::json;

    use super::*;
    use crate::Kind;

    #[test]
    fn what_repeats_is_listed_once_and_what_waits_has_its_time() {
        let causes = [Cause::Timer, Cause::Create, Cause::Delete, Cause::Daemon, Cause::Reconcile];
        let mut handlers = causes.map(|cause| Handler::new(Kind::named("a"), cause, "id", ()));
        handlers[0].schedule.initial_delay = Duration::from_secs(9);
        handlers[4].schedule.interval = Some(Duration::from_secs(1));
        let set = HandlerSet::new("a.example.com", handlers.map(Arc::new).into());
        let metadata = json!({ "name": "a", "uid": "1", "resourceVersion": "1" });
        let object = Object::new(json!({ "metadata": metadata }));

        let start = Situation::at(Timestamp::UNIX_EPOCH);
        let forecast = Forecast::of(&set, &object, start, |_, _| Ok(()));
        let later = Timestamp::from_second(9).ok();
        assert_eq!(forecast.calls, [(3, None), (1, None), (4, None), (0, later)]);

        let unfit = Forecast::of(&set, &object, start, |_, o| o.decode::<i64>().map(drop));
        assert!(unfit.calls.is_empty() && unfit.parked.is_some(), "{unfit:?}");
    }
}
