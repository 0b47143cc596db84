//! Objects that an object owns.

use std::fmt;

use hearken_registry::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{Resource, discovery::Scope};
use serde::Serialize;
use serde_json::Value;

use super::{Child, Context, Deletion, inputs};
use crate::{
    cache::Watchable,
    model::{Error, Mark, Name, Policy, Result, Set, Type, handler_annotation, owner_label},
};

/// A set's name is stored on each of its children.
const SET_NAME_BYTES: usize = 253;

impl Context {
    /// This handler's children of this name. Give it any options, and then one action.
    ///
    /// ```
    /// # use hearken_engine::{Context, Result};
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job};
    /// # async fn stages(cx: Context, migration: Job, app: Deployment) -> Result<()> {
    /// cx.children("migration").apply(migration).await?.ready()?;
    /// cx.children("app").apply(app).await?.ready()?;
    /// # Ok(()) }
    /// ```
    ///
    /// Outside a reconciler nothing watches the children:
    ///
    /// - Each child costs one read in each call, and drift is repaired only at the next call.
    /// - `ready()` looks again every 5 s, and a failed child is an ordinary error.
    /// - There is no `delete()`. Give `apply_all` no children instead.
    /// - A namespaced owner's children must be in its own namespace.
    /// - A Job that its TTL has removed runs again.
    /// - You must declare the rights yourself:
    ///   `.needs(Right::to::<C>(["list", "create", "patch", "delete"]))`.
    ///
    /// A set belongs to the handler's id. Give a create and an update handler one id if they are to
    /// share their sets. A daemon may give the same set again and again.
    pub fn children(&self, name: impl Into<String>) -> Children<'_> {
        Children { name: Some(name.into()), ..Children::unnamed(self) }
    }

    /// [`Children::apply_all`], for the one set of each kind that has no name. Its kind need not
    /// be declared with `owns`.
    ///
    /// # Errors
    /// As for `apply_all`.
    pub async fn apply_children<C>(&self, children: impl IntoIterator<Item = C>) -> Result<Vec<C>>
    where
        C: Watchable<DynamicType = ()> + Serialize,
    {
        let applied = Children::unnamed(self).apply_all(children).await?;
        Ok(applied.into_iter().map(Child::into_inner).collect())
    }

    /// [`apply_children`](Self::apply_children), for a [`Kind::Exact`] that has no Rust type.
    pub async fn apply_children_of_kind<C: Watchable + Serialize>(
        &self,
        kind: Kind,
        children: impl IntoIterator<Item = C>,
    ) -> Result<Vec<C>> {
        let applied = Children::unnamed(self).of_kind(kind).apply_all(children).await?;
        Ok(applied.into_iter().map(Child::into_inner).collect())
    }

    /// A controlling owner reference to this object.
    pub fn owner_reference(&self) -> OwnerReference {
        let owner = self.object();
        OwnerReference {
            api_version: owner.head()["apiVersion"].as_str().unwrap_or_default().to_owned(),
            kind: owner.kind().to_owned(),
            name: owner.name().to_owned(),
            uid: owner.uid().to_owned(),
            controller: Some(true),
            // Setting this needs a right on the owner's finalizers under some admission plugins.
            block_owner_deletion: None,
        }
    }

    /// Makes `child` this object's: it gets the owner reference, the marks of this operator and
    /// this handler and, where it has none, this object's name and namespace.
    ///
    /// Use it for a child that you create yourself, such as a Job with `generateName`.
    pub fn adopt<C: Resource<Scope: 'static>>(&self, child: &mut C) {
        let (kind, operator) = (Kind::of::<C>(), self.0.host.operator());
        let cluster_scoped = matches!(kind, Some(Kind::Exact(_, Scope::Cluster)));
        let (owner, meta) = (self.object(), child.meta_mut());
        let references = meta.owner_references.get_or_insert_default();
        references.retain(|reference| reference.uid != owner.uid());
        references.push(self.owner_reference());
        meta.labels.get_or_insert_default().insert(owner_label(operator), owner.uid().to_owned());
        meta.annotations
            .get_or_insert_default()
            .insert(handler_annotation(operator), self.id().to_owned());
        if meta.name.is_none() && meta.generate_name.is_none() {
            meta.name = Some(owner.name().to_owned());
        }
        if meta.namespace.is_none() && !cluster_scoped {
            meta.namespace = owner.namespace().map(str::to_owned);
        }
        if let (Some(Kind::Exact(resource, _)), Some(name)) = (kind, &meta.name) {
            self.0.host.adopted(&resource, Name::new(meta.namespace.as_deref(), name));
        }
    }

    /// Whether `object` is this object's child: by its owner reference or, if it has none, as after
    /// a restore or in another namespace, by its marks.
    pub fn is_child(&self, object: &impl Resource) -> bool {
        let (meta, owner) = (object.meta(), self.object());
        if let Some(owners) = meta.owner_references.as_ref().filter(|owners| !owners.is_empty()) {
            return owners.iter().any(|reference| reference.uid == owner.uid());
        }
        let key = Mark::key(self.0.host.operator());
        let mark = meta.annotations.as_ref().and_then(|all| Mark::read(all.get(&key)?));
        let name = Name::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default());
        mark.is_some_and(|mark| mark.owner == Mark::name_of(owner) && mark.is_for(&name))
    }

    /// The name of a related object, which by default is in this object's namespace.
    pub(super) fn place(&self, of: &Type, namespace: Option<&str>, name: &str) -> Name {
        Name::new(namespace.or(self.object().namespace()).filter(|_| of.namespaced), name)
    }
}

/// A named set of children, from [`Context::children`].
///
/// One action declares all that the set holds of one kind. When the call succeeds, any other child
/// of that set and kind is deleted. A set that the call did not reach is left as it is. A daemon,
/// a cleanup and a delete handler prune at once, since they may wait for that.
#[must_use = "nothing happens until an action is awaited"]
pub struct Children<'a> {
    cx: &'a Context,
    name: Option<String>,
    kind: Option<Kind>,
    policy: Policy,
    inputs: Vec<serde_json::Result<Value>>,
}

impl<'a> Children<'a> {
    fn unnamed(cx: &'a Context) -> Self {
        Self { cx, name: None, kind: None, policy: Policy::default(), inputs: Vec::new() }
    }

    /// Sets the kind, for a type like `DynamicObject` that has none. It must be a [`Kind::Exact`].
    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Leaves these children in place when their owner is deleted. A later owner of the same name
    /// takes them back.
    pub fn keep(mut self) -> Self {
        self.policy.keep = true;
        self
    }

    /// Takes over an object that has a child's name already, unless it has a controller.
    pub fn adopt_unowned(mut self) -> Self {
        self.policy.adopt_unowned = true;
        self
    }

    /// Deletes a child and creates it anew when the server refuses to change one of its fields.
    /// The old one stays if the new one would be refused too.
    pub fn replace_if_immutable(mut self) -> Self {
        self.policy.replace_if_immutable = true;
        self
    }

    /// Rolls a workload when `input` changes, by putting a digest of it on the Pod template. Of a
    /// Kubernetes object only the content counts, and not its metadata or status.
    ///
    /// A Secret's uid counts too, so that nobody can guess a password from the digest. You may give
    /// several inputs. A child that has no Pod template is an error.
    pub fn roll_on(mut self, input: &impl Serialize) -> Self {
        self.inputs.push(hearken_json::to_value(input));
        self
    }

    /// [`apply_all`](Self::apply_all), for a set of one.
    ///
    /// # Errors
    /// As for `apply_all`.
    pub async fn apply<C: Watchable + Serialize>(self, child: C) -> Result<Child<C>> {
        self.apply_all([child]).await?.pop().ok_or_else(|| "no child was applied".into())
    }

    /// Makes these the set's children, and gives them as the server has them. One that has no name
    /// or namespace gets its owner's. One that is up to date costs no request.
    ///
    /// One child may be in only one set. If its name is taken:
    ///
    /// | The existing object | What happens |
    /// |---|---|
    /// | Has an owner reference to this owner, as an earlier operator's child does | It is taken over |
    /// | Was restored from a backup with its labels and annotations, but without its owner reference | It is taken back |
    /// | Was our child until `kubectl replace` removed its marks | It is repaired |
    /// | Has no controller, and the set has `.adopt_unowned()` | It is taken over |
    /// | Is anything else | It is left alone. The rest of the set is applied, and the call gets an error |
    ///
    /// On taking a child over, Hearken becomes the only manager of the fields that you apply. If
    /// you later drop one of them, it goes. Fields that you never applied stay.
    ///
    /// A Secret's `stringData` is applied as `data`, so a key that you drop is removed. If the API
    /// server refuses a change because of one of its own defaults, Hearken removes that default. A
    /// Deployment can therefore change its strategy to `Recreate`.
    ///
    /// From the third repair of a child within ten minutes, the owner gets a `Contested` Event that
    /// names the other field manager.
    ///
    /// # Errors
    /// A child could not be applied, or something that this object does not own has its name. The
    /// others are applied all the same. It is also an error to declare a set twice in one call.
    pub async fn apply_all<C: Watchable + Serialize>(
        self,
        children: impl IntoIterator<Item = C>,
    ) -> Result<Vec<Child<C>>> {
        let (cx, set) = (self.cx, self.set::<C>()?);
        let inputs = self.inputs.into_iter().collect::<Result<Vec<_>, _>>()?;
        let stamp = (!inputs.is_empty()).then(|| inputs::digest_of(inputs));
        let mut contents = Vec::new();
        for child in children {
            let meta = child.meta();
            if meta.name.is_none() && meta.generate_name.is_some() {
                return Err(Error::permanent("a child needs a name"));
            }
            let name = meta.name.as_deref().unwrap_or(cx.object().name());
            let mut content = hearken_json::to_value(&child)?;
            if let Some(stamp) = &stamp {
                inputs::stamp(&mut content, cx.0.host.operator(), stamp)?;
            }
            contents.push((cx.place(&set.of, meta.namespace.as_deref(), name), content));
        }
        let related = cx.0.host.related();
        let applied = related.apply(cx, &set, contents).await?;
        applied.into_iter().map(|raw| Child::new(raw, related.is_watched(&set.of))).collect()
    }

    /// Makes the set one child in its owner's namespace, which `make` gives only if there is none
    /// of this name. It is never changed or replaced, so `make` may generate a password.
    ///
    /// # Errors
    /// That of `make`, or as for [`apply_all`](Self::apply_all).
    pub async fn create_once<C: Watchable + Serialize>(
        self,
        name: &str,
        make: impl FnOnce() -> Result<C> + Send,
    ) -> Result<Child<C>> {
        let (cx, set, related) = (self.cx, self.set::<C>()?, self.cx.0.host.related());
        let make = Box::new(|| Ok(hearken_json::to_value(make()?)?));
        let raw = related.create_once(cx, &set, cx.place(&set.of, None, name), make).await?;
        Child::new(raw, related.is_watched(&set.of))
    }

    /// Deletes the set's children now, of all kinds that the reconciler owns. A workload stays
    /// until its Pods are gone.
    ///
    /// Children that are kept are deleted too.
    ///
    /// # Errors
    /// A request failed, or this is neither a reconciler nor its cleanup.
    pub async fn delete(self) -> Result<Deletion> {
        let name = self.set_name()?;
        self.cx.0.host.related().delete(self.cx, &name).await.map(Deletion::new)
    }

    fn set_name(&self) -> Result<String> {
        match &self.name {
            Some(name) if !(1..=SET_NAME_BYTES).contains(&name.len()) => {
                Err("the name of a set of children must have from 1 to 253 bytes".into())
            }
            name => Ok(name.clone().unwrap_or_default()),
        }
    }

    fn set<C: Watchable>(&self) -> Result<Set> {
        match self.kind.clone().or_else(Kind::of::<C>) {
            Some(Kind::Exact(resource, scope)) => {
                let of = Type::new(&resource, scope == Scope::Namespaced);
                Ok(Set { name: self.set_name()?, of, policy: self.policy })
            }
            _ => Err(Error::permanent("children need an exact kind: give one with `of_kind`")),
        }
    }
}

impl fmt::Debug for Children<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Children").field("name", &self.name).finish_non_exhaustive()
    }
}
