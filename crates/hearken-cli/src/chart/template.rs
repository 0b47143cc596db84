//! Turns objects into Helm templates.
//!
//! An object is JSON, in which a template's actions have no place. So placeholders stand in for them
//! until it has been printed as YAML.

use std::hash::{BuildHasher as _, RandomState};

use serde_json::{Value, json};

use crate::output::{Result, plain, yaml};

/// Helm deletes this from whatever it has rendered.
const NO_VALUE: &str = "<no value>";

pub(super) struct Templates {
    /// Each placeholder begins with this. It is random, so no text of the user's holds it.
    mark: String,
    slots: Vec<Slot>,
}

enum Slot {
    /// A key or a value, as the template has it.
    Source(String),
    /// The value of this pipeline. If that is empty, the field is left out.
    Optional(String),
}

impl Templates {
    pub(super) fn new() -> Self {
        Self { mark: format!("slot{:016x}", RandomState::new().hash_one(0)), slots: Vec::new() }
    }

    /// Stands for the release's namespace, anywhere in a string.
    pub(super) fn namespace(&self) -> String {
        format!("{}-namespace", self.mark)
    }

    /// Stands for the value of `pipeline`.
    pub(super) fn value(&mut self, pipeline: &str) -> Value {
        self.add(Slot::Source(format!("{{{{ {pipeline} | toJson }}}}"))).into()
    }

    /// The same, for a field that is left out while its value is empty. It must not be the first
    /// field of an item in a list.
    pub(super) fn optional(&mut self, pipeline: &str) -> Value {
        self.add(Slot::Optional(pipeline.to_owned())).into()
    }

    fn add(&mut self, slot: Slot) -> String {
        self.slots.push(slot);
        format!("{0}x{1:06}{0}x", self.mark, self.slots.len() - 1)
    }

    /// One YAML document.
    pub(super) fn render(&mut self, object: Value) -> Result<String> {
        let (object, delimiter) = (self.protect(object), format!("{}x", self.mark));
        let mut template = String::from("---\n");
        for line in yaml(&object)?.lines() {
            let (mut filled, mut condition) = (String::new(), None);
            for (n, piece) in line.split(&delimiter).enumerate() {
                filled += match piece.parse().ok().filter(|_| n % 2 == 1) {
                    None => piece,
                    Some::<usize>(slot) => match &self.slots[slot] {
                        Slot::Source(source) => source,
                        Slot::Optional(pipeline) => {
                            condition = Some(pipeline);
                            "{{ toJson . }}"
                        }
                    },
                };
            }
            let indent = &line[..line.len() - line.trim_start().len()];
            template += &match condition {
                Some(it) => {
                    format!("{indent}{{{{- with {it} }}}}\n{filled}\n{indent}{{{{- end }}}}\n")
                }
                None => filled + "\n",
            };
        }
        Ok(template)
    }

    fn protect(&mut self, value: Value) -> Value {
        match value {
            Value::String(text) => self.protect_text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.protect(item)).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, it)| (self.protect_text(key), self.protect(it)))
                .collect(),
            other => other,
        }
    }

    /// Puts text that Helm would change into double quotes, where YAML has escapes. Helm trims each
    /// document, so that includes a final line break. A namespace needs them too: it may be `123`.
    fn protect_text(&mut self, text: String) -> String {
        let namespace = self.namespace();
        let is_special = ["{{", NO_VALUE, &namespace].iter().any(|it| text.contains(it));
        if !is_special && !text.ends_with(char::is_whitespace) {
            return text;
        }
        let quoted = plain(&json!(text).to_string())
            .replace('\u{feff}', r"\ufeff")
            .replace('\u{fffe}', r"\ufffe")
            .replace('\u{ffff}', r"\uffff")
            .replace(NO_VALUE, r"\u003cno value>")
            .replace("{{", "{{`{{`}}")
            .replace(&namespace, "{{ .Release.Namespace }}");
        self.add(Slot::Source(quoted))
    }
}
