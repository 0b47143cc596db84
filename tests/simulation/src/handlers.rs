//! Registers the handlers that an [`Operator`] describes.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt as _, StreamExt as _, future::BoxFuture};
use hearken_engine::{
    Action, Context, Create, Daemon, Delete, Field, Handler as Builder, Leave, RawEvent, Reconcile,
    Registry, Result, Resume, Timer, Update, cause,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_runtime::reflector::ObjectRef;

use crate::{
    Conduct, Fault, Filter, Operator, Style, Trouble,
    calls::Function,
    link::Link,
    operator::{ATTEMPTS, Callee, TIMER_INTERVAL},
    widget::{LABEL, NAMESPACE, Widget, secret_key},
};

/// Short, so that a run needs little virtual time.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(300), Duration::from_secs(2));

pub(crate) fn registry(operator: &Arc<Operator>, link: &Link) -> Registry {
    let handlers = 0..operator.handlers.len();
    handlers.fold(Registry::new(), |registry, handler| {
        let deletes = operator.handlers[handler].style == Style::Delete;
        let callee = Callee { handler, deletes };
        register(registry, &Function { link: link.clone(), operator: Arc::clone(operator), callee })
    })
}

fn register(registry: Registry, function: &Function) -> Registry {
    let (id, call) = (format!("h{}", function.callee.handler), plain(function));
    match function.handler().style {
        Style::Create => registry.on(retried(Create::new(id, call), function)),
        Style::Update => registry.on(retried(Update::new(id, call), function)),
        Style::UpdateSize => {
            registry.on(retried(Update::new(id, call).field("spec.size"), function))
        }
        Style::Field => registry.on(retried(Field::new(id, "spec.size", call), function)),
        Style::Delete => registry.on(retried(releasing(Delete::new(id, call), function), function)),
        Style::Leave => registry.on(retried(letting_go(Leave::new(id, call), function), function)),
        Style::Resume => registry.on(retried(Resume::new(id, call), function)),
        Style::Timer => registry.on(retried(
            holding(Timer::new(id, call).interval(TIMER_INTERVAL), function),
            function,
        )),
        Style::RawEvent => registry.on(filtered(RawEvent::new(id, call), function)),
        Style::Reconcile => registry.on(retried(reconciler(id, function), function)),
        Style::Controller => {
            let shared = function.clone();
            let reconcile = move |widget, client| shared.clone().control(widget, client);
            registry
                .on(retried(Reconcile::from_controller(id, reconcile, |client| client), function))
        }
        Style::Daemon => {
            let shared = function.clone();
            let daemon = Daemon::new(id, move |widget, cx| shared.clone().follow(widget, cx));
            registry.on(filtered(holding(daemon.backoff(BACKOFF.0, BACKOFF.1), function), function))
        }
    }
}

fn plain(
    function: &Function,
) -> impl Fn(Arc<Widget>, Context) -> BoxFuture<'static, Result<()>> + use<> {
    let function = function.clone();
    move |_, cx| function.clone().call(cx).map(|ended| ended.map(|_: Action| ())).boxed()
}

fn reconciler(id: String, function: &Function) -> Reconcile<Widget> {
    let (handler, shared) = (function.handler(), function.clone());
    let mut reconciler = Reconcile::new(id, move |_, cx| shared.clone().call(cx));
    if handler.has_children {
        reconciler = reconciler.owns::<ConfigMap>();
    }
    if handler.has_stages {
        reconciler = reconciler.owns::<Secret>();
    }
    if handler.reads_inputs {
        reconciler = reconciler.reads::<ConfigMap>();
    }
    if handler.tracks_secret {
        reconciler = reconciler.reads::<Secret>();
    } else if handler.reads_secret {
        reconciler = reconciler.refers_to(|widget: &Widget| {
            let key = secret_key(widget.spec.secret);
            [ObjectRef::<Secret>::new(&key.name).within(&key.namespace)]
        });
    }
    if handler.has_channel {
        let names = function.link.world.lock().channel();
        reconciler = reconciler.woken_by(names.map(|name| ObjectRef::new(name).within(NAMESPACE)));
    }
    if handler.cleanup.is_some() {
        let callee = Callee { deletes: true, ..function.callee };
        let cleanup = plain(&Function { callee, ..function.clone() });
        reconciler = releasing(reconciler.cleanup(cleanup), function);
    }
    reconciler
}

fn releasing<C>(builder: Builder<Widget, C>, function: &Function) -> Builder<Widget, C>
where
    C: cause::Holds + cause::CleansUp,
{
    let builder = letting_go(builder, function);
    if function.handler().releases_on_leave { builder.release_on_leave() } else { builder }
}

fn letting_go<C: cause::CleansUp>(
    builder: Builder<Widget, C>,
    function: &Function,
) -> Builder<Widget, C> {
    if function.handler().releases_on_give_up { builder.release_on_give_up() } else { builder }
}

fn holding<C: cause::Recurs>(
    builder: Builder<Widget, C>,
    function: &Function,
) -> Builder<Widget, C> {
    if function.handler().holds { builder.finalizer() } else { builder }
}

fn retried<C>(builder: Builder<Widget, C>, function: &Function) -> Builder<Widget, C>
where
    C: cause::Calls + cause::Retries,
{
    let handler = function.handler();
    let mut builder = builder.backoff(BACKOFF.0, BACKOFF.1);
    if handler.conduct == Conduct::HangsAtFirst || handler.cleanup == Some(Conduct::HangsAtFirst) {
        builder = builder.timeout(Duration::from_millis(handler.takes + handler.timeout));
    }
    if matches!(handler.conduct, Conduct::Needs(_, Trouble::Exhausts)) {
        builder = builder.attempts(ATTEMPTS);
    }
    filtered(builder, function)
}

fn filtered<C>(builder: Builder<Widget, C>, function: &Function) -> Builder<Widget, C> {
    let builder = if function.operator.observes { builder.read_only() } else { builder };
    match function.handler().filter {
        Filter::None => builder,
        Filter::Label => builder.label(LABEL.0, LABEL.1),
        Filter::SizeTwo => builder.having("spec.size", 2),
        Filter::Selector => builder.select_field_not("spec.size", 1),
        Filter::NotSizeOne => {
            let Link { world, process } = function.link.clone();
            builder.when(move |widget| {
                if world.lock().suffers_until(process, Fault::FiltersPanic).is_some() {
                    std::panic::resume_unwind(Box::new("the filter is broken"));
                }
                widget.spec.size != 1
            })
        }
    }
}
