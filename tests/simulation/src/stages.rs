//! What a reconciler and its cleanup do about children.

use hearken_engine::{Children, Context, Result};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::{
    Child, Rule,
    calls::Function,
    children::{FIRST, SECOND, SHORT_SIZE, Set},
    inputs,
    widget::{PASSWORD, version_of},
};

impl Function {
    pub(crate) async fn build(&self, cx: &Context, size: i64) -> Result<()> {
        if !self.handler().has_stages {
            let applied = cx.apply_children(wanted(cx, FIRST, size)).await?;
            return self.read_back(cx, &applied[0]).await;
        }
        let name = Child::Password.key(owner(cx)).name;
        cx.children("password").create_once(&name, || Ok(self.password())).await?;

        let first = self.set(cx, "first").apply_all(wanted(cx, FIRST, size)).await?;
        first[0].ready_if(|child| {
            child.data.as_ref().is_some_and(|data| data.get("ready") == data.get("size"))
        })?;
        if size == SHORT_SIZE {
            return Ok(());
        }
        let second = self.set(cx, "second").apply_all(wanted(cx, SECOND, size)).await?;
        self.read_back(cx, &second[0]).await
    }

    pub(crate) async fn take_down(&self, cx: &Context) -> Result<()> {
        if self.handler().has_stages {
            cx.children("second").delete().await?.gone()?;
            cx.children("first").delete().await?.gone()?;
        }
        Ok(())
    }

    fn set<'a>(&self, cx: &'a Context, name: &str) -> Children<'a> {
        if self.handler().adopts { cx.children(name).adopt_unowned() } else { cx.children(name) }
    }

    /// A new one each time.
    fn password(&self) -> Secret {
        let password = format!("{}-{}", PASSWORD[0], self.link.world.lock().moment().tick);
        Secret {
            string_data: Some([("password".to_owned(), password)].into()),
            ..Secret::default()
        }
    }

    /// A tracked read must show the child that has just been applied, or what came of it later.
    async fn read_back(&self, cx: &Context, applied: &ConfigMap) -> Result<()> {
        if !self.handler().reads_inputs {
            return Ok(());
        }
        let name = applied.metadata.name.as_deref().unwrap_or_default();
        let (read, applied) = (cx.get::<ConfigMap>(name).await?, inputs::version(applied));
        let mut world = self.link.world.lock();
        let edits = world.journal.edits.iter().filter(|edit| edit.change.key.name == name);
        let was_deleted = edits
            .filter(|edit| edit.after().is_none())
            .any(|edit| edit.before().is_some_and(|last| version_of(last) >= applied));
        if !read.map_or(was_deleted, |read| inputs::version(&read) >= applied) {
            let problem = format!("a read of {name} does not show v{applied}, which was applied");
            world.violate(Rule::Arguments.broken(problem));
        }
        Ok(())
    }
}

fn owner(cx: &Context) -> &str {
    cx.raw()["metadata"]["name"].as_str().unwrap_or_default()
}

fn wanted(cx: &Context, set: Set, size: i64) -> Vec<ConfigMap> {
    let children = set.into_iter().filter(|child| child.is_wanted(size));
    Vec::from_iter(children.map(|child| ConfigMap {
        metadata: ObjectMeta { name: Some(child.key(owner(cx)).name), ..ObjectMeta::default() },
        data: Some([("size".to_owned(), size.to_string())].into()),
        ..ConfigMap::default()
    }))
}
