//! What the suites on lost work, odd objects and stored state share.

use std::{
    future::{Ready, ready},
    sync::Arc,
};

use hearken::{Context, Operator, vault::Source};
use hearken_tests::{Lab, Launch, Result, eventually, until};
use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt as _, api::DynamicObject};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) const STATE: &str = "lab.example.com/hearken-state";
pub(crate) const FINALIZER: &str = "lab.example.com/hearken";

/// Makes a test of `async fn(style: &str)` for each of these styles of the reference operator.
macro_rules! in_styles {
    ($function:ident: $($style:ident),+) => {
        mod $function {$(
            #[tokio::test]
            async fn $style() -> hearken_tests::Result<()> {
                super::$function(stringify!($style)).await
            }
        )+}
    };
}
pub(crate) use in_styles;

/// The reference operator as a process.
pub(crate) fn reference(lab: &Lab, style: &str) -> Launch {
    lab.operator().standalone().args(["--style", style])
}

/// An operator for this process, with the lab's account and no handlers yet.
pub(crate) async fn embedded(lab: &Lab) -> Result<Operator> {
    let source = Source::config(lab.kubeconfig().config().await?);
    Ok(Operator::new("embedded.example.com").standalone().login(source))
}

/// Runs the operator for as long as `test` takes.
pub(crate) async fn during(
    operator: Operator,
    test: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut outcome = None;
    operator.run(async { outcome = Some(test.await) }).await?;
    outcome.expect("the operator ended before it was asked to")
}

/// What the handlers of an embedded operator did, in order.
#[derive(Clone, Default)]
pub(crate) struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    pub(crate) fn note(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }

    /// Notes `<handler id> <object name>`.
    pub(crate) fn note_call(&self, cx: &Context) {
        self.note(format!("{} {}", cx.id(), cx.raw()["metadata"]["name"].as_str().unwrap()));
    }

    /// A handler that only notes its calls.
    pub(crate) fn handler<K>(
        &self,
    ) -> impl Fn(Arc<K>, Context) -> Ready<hearken::Result<()>> + use<K> {
        let diary = self.clone();
        move |_, cx| {
            diary.note_call(&cx);
            ready(Ok(()))
        }
    }

    /// Notes the line when the value is dropped, which is how a cancelled call shows.
    pub(crate) fn on_drop(&self, line: String) -> impl Send + use<> {
        struct Guard(Diary, String);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.note(&self.1);
            }
        }
        Guard(self.clone(), line)
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(crate) fn count(&self, line: &str) -> usize {
        self.0.lock().iter().filter(|noted| *noted == line).count()
    }

    /// Waits until the line has been noted this many times.
    pub(crate) async fn saw(&self, line: &str, times: usize) -> Result<()> {
        let seen = until(format!("{line:?} is noted {times} times"), || self.count(line) >= times);
        seen.await.map_err(|error| error.context(format!("the diary has {:?}", self.lines())))
    }
}

/// The Events about an object, each as `<reason>: <message>`.
pub(crate) async fn events(lab: &Lab, name: &str) -> Result<Vec<String>> {
    let all = Api::<Event>::namespaced(lab.client(), lab.namespace());
    let mut all = all.list(&Default::default()).await?.items;
    all.retain(|event| event.involved_object.name.as_deref() == Some(name));
    let text = |event: Event| format!("{}: {}", event.reason.unwrap(), event.message.unwrap());
    Ok(all.into_iter().map(text).collect())
}

/// Waits for an Event about an object that contains all of `words`.
pub(crate) async fn event(lab: &Lab, name: &str, words: &[&str]) -> Result<String> {
    let fits = |event: &String| words.iter().all(|word| event.contains(word));
    eventually(format!("an Event about {name:?} says {words:?}"), || async {
        Ok(events(lab, name).await?.into_iter().find(fits))
    })
    .await
}

/// Removes a Widget at once, whoever holds it.
pub(crate) async fn force_delete(lab: &Lab, name: &str) -> Result<()> {
    let widgets = lab.widgets();
    widgets.delete(name).await?;
    let released = widgets.patch(name, json!({ "metadata": { "finalizers": null } })).await;
    if released.is_err() && widgets.get(name).await?.is_none() {
        return Ok(());
    }
    released.map(drop)
}

/// Waits until the reference operator's state says that it has finished on `size`.
pub(crate) async fn recorded(lab: &Lab, name: &str, size: i64) -> Result<DynamicObject> {
    let baseline = format!("\"size\":{size}}}");
    let has_it = |widget: &DynamicObject| {
        let text = widget.annotations().get(STATE).map_or("", String::as_str);
        let state: Value = serde_json::from_str(text).unwrap_or_default();
        let position = state["handlers"]["update/updated"]["baseline"].as_u64();
        position.is_some_and(|at| state["baselines"][at as usize].to_string().contains(&baseline))
    };
    lab.widgets().wait_until(name, &format!("has the size {size} in its state"), has_it).await
}
