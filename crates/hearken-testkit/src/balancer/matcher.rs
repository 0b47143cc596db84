use std::{fmt, sync::Arc};

use super::Request;

type Condition = Arc<dyn Fn(&Request) -> bool + Send + Sync>;

/// The requests that a rule hits. All its conditions must hold.
///
/// Unless told otherwise, it takes every such request from now on, and none that is already open.
///
/// ```
/// # use hearken_testkit::Matcher;
/// let second_page = Matcher::list().has_query("continue").times(1);
/// let secrets_being_watched = Matcher::watch().resource("secrets").only_open();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Matcher {
    conditions: Vec<Condition>,
    pub(super) skip: usize,
    pub(super) times: usize,
    pub(super) open: bool,
    pub(super) future: bool,
}

impl Matcher {
    /// Every request.
    pub fn any() -> Self {
        Self { conditions: Vec::new(), skip: 0, times: usize::MAX, open: false, future: true }
    }

    /// Requests for which [`Request::is_watch`] holds.
    pub fn watch() -> Self {
        Self::any().when(Request::is_watch)
    }

    /// Requests for which [`Request::is_list`] holds.
    pub fn list() -> Self {
        Self::any().when(Request::is_list)
    }

    /// Requests for which [`Request::is_write`] holds.
    pub fn write() -> Self {
        Self::any().when(Request::is_write)
    }

    /// Only requests with this method.
    pub fn method(self, method: &str) -> Self {
        let method = method.to_ascii_uppercase();
        self.when(move |request| request.method() == method)
    }

    /// Only requests whose path contains `text`.
    pub fn path_contains(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.when(move |request| request.path().contains(&text))
    }

    /// Only requests for this plural, such as `secrets`.
    pub fn resource(self, plural: impl Into<String>) -> Self {
        let plural = plural.into();
        self.when(move |request| request.resource() == Some(&plural))
    }

    /// Only requests in which the query parameter `key` has this value.
    pub fn query(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let (key, value) = (key.into(), Some(value.into()));
        self.when(move |request| request.query(&key) == value)
    }

    /// Only requests that have the query parameter `key`.
    pub fn has_query(self, key: impl Into<String>) -> Self {
        let key = key.into();
        self.when(move |request| request.query(&key).is_some())
    }

    /// Only requests that bear this token.
    pub fn token(self, token: &str) -> Self {
        let fingerprint = crate::account::fingerprint(token.as_bytes());
        self.when(move |request| request.token_fingerprint() == Some(&fingerprint))
    }

    /// Only requests for which `condition` holds. It must not block or call the balancer.
    pub fn when(mut self, condition: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Arc::new(condition));
        self
    }

    /// Lets the first `count` matching requests pass.
    pub fn skip(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// Hits at most `count` requests.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    /// Also hits the responses that are open now, if the [`Fault`](crate::Fault) acts on a body.
    ///
    /// With `times(1)` this is the open response or, between two watches, the next one.
    pub fn including_open(mut self) -> Self {
        (self.open, self.future) = (true, true);
        self
    }

    /// Hits only the responses that are open now, if the [`Fault`](crate::Fault) acts on a body.
    pub fn only_open(mut self) -> Self {
        (self.open, self.future) = (true, false);
        self
    }

    /// Whether `request` meets the conditions, whatever the counts.
    pub fn matches(&self, request: &Request) -> bool {
        self.conditions.iter().all(|condition| condition(request))
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matcher")
            .field("skip", &self.skip)
            .field("times", &self.times)
            .field("open", &self.open)
            .field("future", &self.future)
            .finish_non_exhaustive()
    }
}
