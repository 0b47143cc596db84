//! What the two balancers of a run do with the operator's requests, and with the workload's.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt as _, future::BoxFuture};
use http::{
    HeaderMap, HeaderValue, Method, Response,
    header::{ACCEPT, ACCEPT_ENCODING},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    Halt,
    cluster::Cluster,
    older::Older,
    traffic::{Busy, Traffic},
};
use crate::{
    Request,
    balancer::{Body, BoxError, Intercept, Upstream, full},
    explore::model::{
        journal::Author,
        key::Target,
        plan::{Aim, Moment},
    },
    runtime,
};

const STANDBY: Duration = Duration::from_millis(200);

type Answer = Result<Response<Body>, BoxError>;

pub(super) struct OperatorProxy {
    pub(super) cluster: Arc<Cluster>,
    /// That of the operator's latest start.
    pub(super) traffic: Mutex<Arc<Mutex<Traffic>>>,
    pub(super) state: Mutex<ProxyState>,
}

#[derive(Default)]
pub(super) struct ProxyState {
    /// The write at which the operator is to be killed. It is taken as that happens.
    pub(super) crash: Option<(Aim, Moment)>,
    pub(super) older: Option<Older>,
    pub(super) halt: Option<Halt>,
}

/// Hands each write to the run, which decides when it is made, and when it is answered.
pub(super) struct WorkloadProxy {
    pub(super) cluster: Arc<Cluster>,
    /// The balancer's limits on streams bound it.
    pub(super) writes: mpsc::UnboundedSender<WorkloadWrite>,
}

pub(super) struct WorkloadWrite {
    pub(super) target: Target,
    pub(super) request: http::Request<Bytes>,
    pub(super) reply: oneshot::Sender<Response<Bytes>>,
}

impl Intercept for OperatorProxy {
    fn forward(
        self: Arc<Self>,
        seen: Request,
        mut request: http::Request<Bytes>,
        upstream: Upstream,
    ) -> BoxFuture<'static, Answer> {
        async move {
            let traffic = Arc::clone(&self.traffic.lock());
            if traffic.lock().is_dead {
                return pending().await;
            }
            let target = Target::of(&seen).inspect(|_| ask_for_json(request.headers_mut()));
            let is_upkeep =
                seen.is_watch() || target.as_ref().is_some_and(|it| it.key.kind.is_lease());
            let _busy = (!is_upkeep).then(|| Busy::new(&traffic));
            match target {
                Some(target) if stores(&seen, &target) => {
                    // Once it is sent, it must reach the journal, even if the client goes away.
                    let write = async move { Ok(self.write(&traffic, target, request).await) };
                    match runtime::run(write).await? {
                        Some(response) => Ok(response.map(full)),
                        None => pending().await,
                    }
                }
                Some(target) if !seen.is_write() => {
                    let response = self.read(&seen, &target, request, &upstream).await?;
                    if seen.is_watch()
                        && response.status().is_success()
                        && !target.key.kind.is_lease()
                    {
                        traffic.lock().watch(target.key.kind);
                    }
                    Ok(response)
                }
                _ => upstream.send(request).await,
            }
        }
        .boxed()
    }
}

impl OperatorProxy {
    async fn read(
        &self,
        seen: &Request,
        target: &Target,
        mut request: http::Request<Bytes>,
        upstream: &Upstream,
    ) -> Answer {
        self.cluster.confine(target, &mut request).await?;
        let older = self.state.lock().older.as_mut().and_then(|older| {
            let is_asked = older.kind == target.key.kind && target.key.name.is_empty();
            is_asked.then(|| (older.admit(seen), older.clone()))
        });
        match older {
            Some((is_old, older)) => older.answer(is_old, seen, request, upstream).await,
            None => upstream.send(request).await,
        }
    }

    /// Gives `None` if the operator is to get no reply.
    async fn write(
        &self,
        traffic: &Mutex<Traffic>,
        target: Target,
        request: http::Request<Bytes>,
    ) -> Option<Response<Bytes>> {
        if target.key.kind.is_lease() {
            self.stand_by(traffic).await;
        }
        let (turn, method) = (self.cluster.turn().await, request.method().clone());
        let survives = |moment| {
            if self.crashes(moment, &method, &target) {
                traffic.lock().is_dead = true;
            }
            (!traffic.lock().is_dead).then_some(())
        };
        survives(Moment::Before)?;
        let written = turn.write(Author::Operator, target.clone(), request).await;
        if !target.key.kind.is_lease() {
            traffic.lock().note_activity();
        }
        survives(Moment::After)?;
        written.map_err(|halt| self.state.lock().halt = Some(halt)).ok()
    }

    /// An operator that is to see an older state gets its Lease only when it has filled its caches,
    /// or has shown that it will not without one.
    async fn stand_by(&self, traffic: &Mutex<Traffic>) {
        if self.state.lock().older.as_ref().is_some_and(|older| older.is_starting) {
            while !traffic.lock().is_quiet_for(STANDBY) {
                tokio::time::sleep(STANDBY / 10).await;
            }
            self.state.lock().older.iter_mut().for_each(|older| older.is_starting = false);
            traffic.lock().note_activity();
        }
    }

    fn crashes(&self, now: Moment, method: &Method, target: &Target) -> bool {
        let mut journal = self.cluster.journal.lock();
        let crash = self.state.lock().crash.take_if(|(aim, moment)| {
            *moment == now
                && aim.matches(method, target, &journal.home)
                && aim.is_due(now, &journal)
        });
        crash.inspect(|_| journal.note("the operator is killed")).is_some()
    }
}

impl Intercept for WorkloadProxy {
    fn forward(
        self: Arc<Self>,
        seen: Request,
        mut request: http::Request<Bytes>,
        upstream: Upstream,
    ) -> BoxFuture<'static, Answer> {
        async move {
            match Target::of(&seen).inspect(|_| ask_for_json(request.headers_mut())) {
                Some(target) if stores(&seen, &target) => {
                    let (reply, replied) = oneshot::channel();
                    self.writes.send(WorkloadWrite { target, request, reply })?;
                    return Ok(replied.await?.map(full));
                }
                Some(target) if !seen.is_write() => {
                    self.cluster.confine(&target, &mut request).await?
                }
                _ => {}
            }
            upstream.send(request).await
        }
        .boxed()
    }
}

fn stores(request: &Request, target: &Target) -> bool {
    request.is_write() && target.key.kind.is_state() && request.query("dryRun").is_none()
}

/// The kit reads replies and events. A client that prefers protobuf, as Go's do, takes JSON too.
fn ask_for_json(headers: &mut HeaderMap) {
    let asked = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    let json = asked.split(',').map(str::trim).filter(|form| form.starts_with("application/json"));
    let forms = Vec::from_iter(json.chain(["application/json", "*/*"])).join(",");
    if let Ok(forms) = HeaderValue::try_from(forms) {
        headers.insert(ACCEPT, forms);
    }
    headers.remove(ACCEPT_ENCODING);
}
