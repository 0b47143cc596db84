//! All the handlers of an operator, and what is wrong with them.

use std::sync::Arc;

use crate::{Cause, Handler, Kind, Storage};

/// A list of handlers. It is a plain value: build it anywhere, and merge one into another.
#[derive(Debug)]
pub struct Registry<A> {
    handlers: Vec<Arc<Handler<A>>>,
    mistakes: Vec<String>,
}

/// Something that adds handlers to a [`Registry`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be registered as it is",
    label = "not a handler",
    note = "say when the function runs, as in `Create::<Widget>::new(\"id\", function)`"
)]
pub trait Register<A> {
    /// Adds the handlers.
    fn register(self, registry: &mut Registry<A>);
}

impl<A> Register<A> for Handler<A> {
    fn register(self, registry: &mut Registry<A>) {
        registry.handlers.push(Arc::new(self));
    }
}

impl<A> Register<A> for Registry<A> {
    fn register(self, registry: &mut Registry<A>) {
        registry.handlers.extend(self.handlers);
        registry.mistakes.extend(self.mistakes);
    }
}

impl<A> Default for Registry<A> {
    fn default() -> Self {
        Self { handlers: Vec::new(), mistakes: Vec::new() }
    }
}

impl<A> Registry<A> {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a handler, or all of another registry.
    #[must_use]
    pub fn on(mut self, handler: impl Register<A>) -> Self {
        handler.register(&mut self);
        self
    }

    /// Notes a mistake that was found while a handler was being described.
    pub fn report(&mut self, mistake: impl Into<String>) {
        self.mistakes.push(mistake.into());
    }

    /// The handlers, in the order that they were added and will run.
    pub fn handlers(&self) -> &[Arc<Handler<A>>] {
        &self.handlers
    }

    /// Every mistake in the set-up, one sentence each.
    pub fn mistakes(&self) -> Vec<String> {
        let mut found = self.mistakes.clone();
        for (position, handler) in self.handlers.iter().enumerate() {
            let clash = self.handlers[..position].iter().find_map(|other| clash(other, handler));
            let all = handler.mistakes().into_iter().chain(clash);
            found.extend(all.map(|mistake| format!("{handler}: {mistake}")));
        }
        found
    }

    /// The further mistakes if state is kept in `storage`.
    pub fn mistakes_with(&self, storage: &dyn Storage) -> Vec<String> {
        storage.mistakes(&mut self.handlers.iter().map(|handler| handler.outline()))
    }
}

fn clash<A>(earlier: &Handler<A>, later: &Handler<A>) -> Option<String> {
    if earlier.kind.to_string() != later.kind.to_string() {
        return None;
    }
    if (earlier.cause, &earlier.id) == (later.cause, &later.id) {
        return Some("its id is already taken".to_owned());
    }
    if earlier.cause == Cause::Index || later.cause == Cause::Index {
        return None;
    }
    if earlier.read_only != later.read_only {
        return Some(format!("either both it and {:?} are read-only, or neither", earlier.id));
    }
    match (&earlier.kind, &later.kind) {
        (Kind::Exact(one, _), Kind::Exact(two, _)) if one.version != two.version => Some(format!(
            "it uses version {} but {:?} uses {}, and they would overwrite each other's state",
            two.version, earlier.id, one.version
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handler(cause: Cause, id: &str) -> Handler<()> {
        Handler::new(Kind::named("widgets"), cause, id, ())
    }

    #[test]
    fn every_mistake_is_listed() {
        let mut labelled = handler(Cause::Delete, "has space");
        labelled.filter.label("a,b", "1").label("n", 1);
        let registry = Registry::new()
            .on(handler(Cause::Create, "a"))
            .on(handler(Cause::Update, "a"))
            .on(Registry::new().on(handler(Cause::Create, "a")).on(labelled));
        insta::assert_snapshot!(registry.mistakes().join("\n"), @r#"
        create handler "a" for widgets: its id is already taken
        delete handler "has space" for widgets: an id has 1 to 253 ASCII characters, without spaces, quotes or backslashes
        delete handler "has space" for widgets: bad label key "a,b"
        delete handler "has space" for widgets: "n" can never equal 1: give a string
        "#);
    }
}
