use std::{collections::VecDeque, error::Error, future, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream, stream::BoxStream};
use kube_core::ApiResource;
use kube_runtime::watcher;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Event, Events, Monitor, RawObject, TroubleKind, Verb,
    compact::Compactor,
    failure::Failure,
    health::{Health, Proof},
    monitor::{Bound, Shared},
    table::Table,
    trouble,
};

/// A stock watcher does not say when it has reconnected, so this long without an error must do.
const CALM: Duration = Duration::from_secs(5);

type BoxError = Box<dyn Error + Send + Sync>;

/// Turns a stock `watcher` stream of the kind `resource` into what [`Watch::start`] returns.
///
/// Relists become differences, and errors become [troubles](crate::Trouble) and are backed off, so
/// the stream needs no backoff of its own. Its freshness is unknown: nothing detects a stall, and
/// [`Monitor::expect`] does nothing. If the stream ends, that is a trouble for good.
///
/// [`Watch::start`]: crate::Watch::start
pub fn from_watcher<K, E>(
    resource: &ApiResource,
    stream: impl Stream<Item = Result<watcher::Event<K>, E>> + Send + 'static,
) -> (Events, Monitor)
where
    K: Serialize,
    E: Into<BoxError>,
{
    let mut compactor = Compactor::new(resource).keep_managed_fields(true);
    let stream = stream.map(move |item| {
        let mut compact = |object: K| compactor.resource(&object);
        let event = match item.map_err(|error| classify(&error.into()))? {
            watcher::Event::Init => Ok(watcher::Event::Init),
            watcher::Event::InitApply(object) => compact(object).map(watcher::Event::InitApply),
            watcher::Event::InitDone => Ok(watcher::Event::InitDone),
            watcher::Event::Apply(object) => compact(object).map(watcher::Event::Apply),
            watcher::Event::Delete(object) => compact(object).map(watcher::Event::Delete),
        };
        event.map_err(|error| {
            (Failure::new(TroubleKind::Malformed, &error.to_string()), Verb::Watch)
        })
    });
    let subject = trouble::subject(resource, None);
    let shared = Shared::new(Arc::clone(&subject), Bound::Unknown);
    let adapter = Adapter {
        stream: stream.fuse().boxed(),
        shared: Arc::clone(&shared),
        health: Health::new(subject, false, fastrand::u64(..)),
        table: Table::default(),
        ready: VecDeque::new(),
        synced: false,
    };
    let events =
        stream::unfold(adapter, |mut adapter| async { Some((adapter.next().await, adapter)) });
    (Events(events.boxed()), Monitor(shared))
}

fn classify(error: &BoxError) -> (Failure, Verb) {
    let listing = matches!(error.downcast_ref(), Some(watcher::Error::InitialListFailed(_)));
    (Failure::from_error(&**error), if listing { Verb::List } else { Verb::Watch })
}

struct Adapter {
    stream: BoxStream<'static, Result<watcher::Event<RawObject>, (Failure, Verb)>>,
    shared: Arc<Shared>,
    health: Health,
    table: Table,
    ready: VecDeque<Event>,
    synced: bool,
}

impl Adapter {
    async fn next(&mut self) -> Event {
        loop {
            self.shared.report(self.health.trouble());
            if let Some(event) = self.ready.pop_front() {
                self.shared.record(&event, false);
                return event;
            }
            if std::mem::take(&mut self.synced) {
                self.shared.grant(u64::MAX);
            }
            let item = if self.health.is_failing() {
                timeout(CALM, self.stream.next()).await
            } else {
                Ok(self.stream.next().await)
            };
            match item {
                Err(_calm) => self.health.proved(Proof::Completed),
                Ok(Some(Ok(event))) => self.accept(event),
                Ok(Some(Err((failure, verb)))) => {
                    let wait = self.health.failed(&failure, verb, Proof::Accepted, Instant::now());
                    self.shared.report(self.health.trouble());
                    sleep(wait.delay).await;
                }
                Ok(None) => {
                    let ended = Failure::ended_stream();
                    self.health.raise(&ended, Verb::Watch, Proof::Delivered, Instant::now());
                    self.shared.report(self.health.trouble());
                    return future::pending().await;
                }
            }
        }
    }

    fn accept(&mut self, event: watcher::Event<RawObject>) {
        let mut emit = |event| self.ready.push_back(event);
        match event {
            // This comes before each try at a list, so it proves nothing.
            watcher::Event::Init => return self.table.begin_round(),
            watcher::Event::InitApply(object) => self.table.apply(object, true, emit),
            watcher::Event::InitDone => {
                self.table.sweep(&mut emit);
                emit(Event::Synced);
                self.synced = true;
            }
            watcher::Event::Apply(object) => self.table.apply(object, false, emit),
            watcher::Event::Delete(object) => self.table.delete(object, emit),
        }
        self.health.proved(Proof::Delivered);
    }
}
