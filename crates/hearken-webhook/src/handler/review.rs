use std::{any::type_name, fmt, sync::Arc};

use http::HeaderMap;
use kube_client::Client;
use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::request::{Request, Surroundings, decode};
use crate::{Denial, Mutation, Operation, UserInfo};

/// One request to admit an object. Clones are cheap, and share their warnings.
///
/// A unit test builds one with [`create`](Self::create), [`update`](Self::update) or
/// [`delete`](Self::delete), and calls the handler:
///
/// ```
/// use hearken_webhook::{Denial, Review};
/// use k8s_openapi::api::core::v1::ConfigMap;
///
/// async fn advise(review: Review<ConfigMap>) -> Result<(), Denial> {
///     if review.object().data.is_none() {
///         review.warn("this map is empty");
///     }
///     Ok(())
/// }
///
/// # futures::executor::block_on(async {
/// let review = Review::create(ConfigMap::default())?.with_dry_run(true);
/// advise(review.clone()).await?;
/// assert_eq!(review.warnings(), ["this map is empty"]);
/// # Ok::<_, Denial>(()) }).unwrap();
/// ```
pub struct Review<K> {
    request: Arc<Request>,
    object: Arc<K>,
    old: Option<Result<Arc<K>, Denial>>,
}

impl<K: DeserializeOwned> Review<K> {
    pub(crate) fn decode(request: Arc<Request>) -> Result<Self, Denial> {
        if request.subject().is_null() {
            return Err(Denial::internal("the request carries no object"));
        }
        let object = Arc::new(decode(request.subject(), "object")?);
        let old = match (&request.new, &request.old) {
            (_, Value::Null) => None,
            (Value::Null, _) => Some(Ok(Arc::clone(&object))),
            (_, old) => Some(decode(old, "old object").map(Arc::new)),
        };
        Ok(Self { request, object, old })
    }
}

impl<K> Review<K> {
    /// The object as it would be stored. On a deletion, the object that would go.
    pub fn object(&self) -> &K {
        &self.object
    }

    /// The object as it is stored now, on an update or a deletion.
    ///
    /// It fails if that object does not fit `K`. Only handlers that ask are held up by this, so
    /// an update can still repair such an object.
    pub fn old_object(&self) -> Result<Option<&K>, Denial> {
        self.old.as_ref().map(|old| old.as_deref().map_err(Denial::clone)).transpose()
    }

    /// [`object`](Self::object) as it was sent, with the fields that `K` does not know.
    pub fn raw_object(&self) -> &Value {
        self.request.subject()
    }

    /// [`old_object`](Self::old_object) as it was sent.
    pub fn raw_old_object(&self) -> Option<&Value> {
        Some(&self.request.old).filter(|old| !old.is_null())
    }

    /// What the request changes, as a JSON Patch from the old raw object to the new: an array of
    /// operations. A missing object counts as null.
    pub fn diff(&self) -> Value {
        serde_json::json!(json_patch::diff(&self.request.old, &self.request.new))
    }

    /// What is being done.
    pub fn operation(&self) -> Operation {
        self.request.operation.clone()
    }

    /// The object's name. It is empty while a name has yet to be generated.
    pub fn name(&self) -> &str {
        &self.request.name
    }

    /// The object's namespace.
    pub fn namespace(&self) -> Option<&str> {
        self.request.namespace.as_deref()
    }

    /// The subresource, such as `status`, or `None` for the main resource.
    pub fn subresource(&self) -> Option<&str> {
        self.request.subresource.as_deref()
    }

    /// Whether nothing will be stored. A handler must then have no side effects.
    pub fn is_dry_run(&self) -> bool {
        self.request.dry_run
    }

    /// Who made the request.
    pub fn user(&self) -> &UserInfo {
        &self.request.user
    }

    /// The API server's id for this call.
    pub fn uid(&self) -> &str {
        &self.request.uid
    }

    /// The operation's options, such as `DeleteOptions`, or null.
    pub fn options(&self) -> &Value {
        &self.request.options
    }

    /// The HTTP headers of the API server's call.
    pub fn headers(&self) -> &HeaderMap {
        &self.request.around.headers
    }

    /// The caller's verified certificate in DER, given a [client CA](crate::Webhooks::client_ca).
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        self.request.around.peer.as_deref()
    }

    /// The value of this type that was given to [`Webhooks::state`](crate::Webhooks::state).
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<&T, Denial> {
        self.request.around.state.get().ok_or_else(|| {
            Denial::internal(format!(
                "the webhooks were given no state of type {}",
                type_name::<T>()
            ))
        })
    }

    /// The client that the server runs with. A unit test gives one as state.
    pub fn client(&self) -> Result<Client, Denial> {
        self.state().cloned()
    }

    /// Shows a warning to the author of the request, whether it is allowed or denied.
    pub fn warn(&self, warning: impl Into<String>) {
        // The API server drops a warning that holds a control character.
        let warning = warning.into().replace(char::is_control, " ");
        self.request.around.warnings.lock().push(warning);
    }

    /// The warnings so far.
    pub fn warnings(&self) -> Vec<String> {
        self.request.around.warnings.lock().clone()
    }

    /// Edits a copy of the object, and returns the difference.
    ///
    /// Only what `edit` changes is sent: fields that `K` does not know stay, and its defaults are
    /// not added. Setting a field to the default that it already shows is therefore no change;
    /// [`Mutation::merge`] writes it regardless.
    pub fn edit(&self, edit: impl FnOnce(&mut K)) -> Result<Mutation, Denial>
    where
        K: Clone + Serialize,
    {
        let mut edited = K::clone(&self.object);
        edit(&mut edited);
        Ok(Mutation::edit(hearken_json::to_value(&*self.object)?, hearken_json::to_value(edited)?))
    }

    /// The raw object as it would be after `mutation`.
    pub fn preview(&self, mutation: &Mutation) -> Result<Value, Denial> {
        mutation.apply(self.raw_object())
    }
}

/// Reviews for unit tests. An object is a `K`, or JSON with fields that `K` does not know.
impl<K: Resource + DeserializeOwned> Review<K> {
    /// A request to create `object`. It fails as the server would, if that does not fit `K`.
    pub fn create(object: impl Serialize) -> Result<Self, Denial> {
        Self::build(Operation::Create, (), object)
    }

    /// A request to replace `old` with `new`.
    pub fn update(old: impl Serialize, new: impl Serialize) -> Result<Self, Denial> {
        Self::build(Operation::Update, old, new)
    }

    /// A request to delete `object`.
    pub fn delete(object: impl Serialize) -> Result<Self, Denial> {
        Self::build(Operation::Delete, object, ())
    }

    fn build(kind: Operation, old: impl Serialize, new: impl Serialize) -> Result<Self, Denial> {
        let review = Self::decode(Arc::new(Request {
            uid: String::new(),
            name: String::new(),
            namespace: None,
            subresource: None,
            operation: kind,
            user: UserInfo::default(),
            dry_run: false,
            new: hearken_json::to_value(new)?,
            old: hearken_json::to_value(old)?,
            options: Value::Null,
            around: Surroundings::default(),
        }))?;
        let meta = review.object.meta().clone();
        Ok(review.with(|request| {
            request.name = meta.name.unwrap_or_default();
            request.namespace = meta.namespace;
        }))
    }

    /// Sets who makes the request.
    #[must_use]
    pub fn with_user(self, user: UserInfo) -> Self {
        self.with(|request| request.user = user)
    }

    /// Sets whether it is a dry run.
    #[must_use]
    pub fn with_dry_run(self, dry_run: bool) -> Self {
        self.with(|request| request.dry_run = dry_run)
    }

    /// Sets the subresource.
    #[must_use]
    pub fn with_subresource(self, subresource: impl Into<String>) -> Self {
        self.with(|request| request.subresource = Some(subresource.into()))
    }

    /// Adds shared state.
    #[must_use]
    pub fn with_state<T: Clone + Send + Sync + 'static>(self, state: T) -> Self {
        self.with(|request| drop(Arc::make_mut(&mut request.around.state).insert(state)))
    }

    fn with(mut self, change: impl FnOnce(&mut Request)) -> Self {
        change(Arc::make_mut(&mut self.request));
        self
    }
}

impl<K> Clone for Review<K> {
    fn clone(&self) -> Self {
        Self { request: self.request.clone(), object: self.object.clone(), old: self.old.clone() }
    }
}

/// Leaves out the objects and the headers, which may hold secrets.
impl<K> fmt::Debug for Review<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Review")
            .field("operation", &self.request.operation)
            .field("namespace", &self.request.namespace)
            .field("name", &self.request.name)
            .finish_non_exhaustive()
    }
}
