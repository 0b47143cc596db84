//! The watch's lines, its pages, and compaction.

use hearken_watch::{
    RawObject,
    fuzzing::{self, API_VERSION, KIND, Line},
};
use serde_json::{Value, json};

use crate::plain;

/// Compaction keeps all that an object says, and a second pass changes nothing.
pub fn compact(input: &[u8]) {
    let (text, compacted) = (String::from_utf8_lossy(input), RawObject::from_json(input).ok());
    if let Some(sent) = plain::parse(&text) {
        assert_eq!(compacted.as_ref().map(Seen::of), Seen::expected(&sent, false));
    }
    let Some(object) = compacted else { return };
    assert!(plain::is_json(&text) && plain::is_json(object.json()));
    let again = RawObject::from_json(object.json().as_bytes()).unwrap();
    assert_eq!(again.json(), object.json());
    assert_eq!(again, object.with_managed_fields(""));
    if let Ok(decoded) = object.decode::<Value>() {
        assert_eq!(Some(decoded), plain::parse(object.json()), "a Value is misread");
    }
}

/// Each line says what a plain parse says, however the body is cut into chunks.
pub fn lines(input: &[u8]) {
    let body = [input, b"\n"].concat();
    let lines = fuzzing::lines([&*body]);
    assert_eq!(fuzzing::lines(body.chunks(1 + input.len() % 61)), lines);

    let sent = Vec::from_iter(input.split(|byte| *byte == b'\n').map(String::from_utf8_lossy));
    assert_eq!(lines.len(), sent.len());
    for (line, text) in lines.iter().zip(sent) {
        assert!(plain::is_json(&text) || *line == Line::Failed);
        let Some(event) = plain::parse(&text) else { continue };
        let (kind, object) = (event["type"].as_str(), event.get("object"));
        let expected = object.and_then(|object| Seen::expected(object, true));
        let is_change = matches!(kind, Some("ADDED" | "MODIFIED" | "DELETED"));
        match line {
            Line::Changed { object, deleted } => {
                assert!(is_change && *deleted == (kind == Some("DELETED")));
                assert_eq!(Some(Seen::of(object)), expected);
            }
            Line::Bookmark { version } => {
                assert!(kind == Some("BOOKMARK") || (is_change && expected.is_none()));
                assert_eq!(*version, text_of(&object.unwrap()["metadata"]["resourceVersion"]));
            }
            Line::Failed => assert!(object.is_none() || !(is_change || kind == Some("BOOKMARK"))),
        }
    }
}

/// A page says what a plain parse says, and no JSON in one item costs the page another.
pub fn pages(input: &[u8]) {
    let (text, page) = (String::from_utf8_lossy(input), fuzzing::page(input));
    if !plain::is_json(&text) {
        return assert!(page.is_none());
    }
    let around =
        [br#"{"items":[{"metadata":{"name":"a"},"spec":"#, input, b"},", input, b",", LAST];
    let around = fuzzing::page(&around.concat()).expect("one item fails the page").objects;
    assert!(matches!(&around[..], [a, .., z] if (a.name(), z.name()) == ("a", "z")));

    let Some(list) = plain::parse(&text) else { return };
    // An `items` that is no array fails the page, even if a later one would replace it.
    let page = page.or_else(|| {
        let may_repeat = text.matches(r#""items""#).count() > 1 || text.contains(r"\u00");
        may_repeat.then(|| fuzzing::page(list.to_string().as_bytes())).flatten()
    });
    let (items, metadata) = (list.get("items"), &list["metadata"]);
    let Some(page) = page else {
        let is_usual = |key| metadata[key].is_string();
        let has_items = items.is_some_and(|items| items.is_array() || items.is_null());
        let repeats = |key| text.matches(key).count() > 1;
        let keys = ["resourceVersion", "continue"];
        return assert!(
            !has_items || !keys.into_iter().all(is_usual) || keys.into_iter().any(repeats)
        );
    };
    let items = items.unwrap().as_array().into_iter().flatten();
    let expected = Vec::from_iter(items.filter_map(|item| Seen::expected(item, true)));
    assert_eq!(Vec::from_iter(page.objects.iter().map(Seen::of)), expected);
    assert_eq!(page.version, text_of(&metadata["resourceVersion"]));
    assert_eq!(page.token, text_of(&metadata["continue"]));
}

const LAST: &[u8] = br#"{"metadata":{"name":"z"}}]}"#;

/// All that can be asked of a `RawObject`.
#[derive(Debug, PartialEq)]
struct Seen {
    json: Option<Value>,
    identity: [String; 4],
    managed_fields: Option<Value>,
}

impl Seen {
    fn of(object: &RawObject) -> Self {
        let namespace = object.namespace().unwrap_or_default();
        let identity = [namespace, object.name(), object.uid(), object.resource_version()];
        Self {
            json: plain::parse(object.json()),
            identity: identity.map(String::from),
            managed_fields: plain::parse(object.managed_fields()),
        }
    }

    /// What should become of `sent`. A watch knows the type of its objects.
    fn expected(sent: &Value, is_watched: bool) -> Option<Self> {
        let mut json = sent.clone();
        let metadata = json.get_mut("metadata")?.as_object_mut()?;
        let managed_fields = metadata.remove("managedFields").filter(Value::is_array);
        let identity = ["namespace", "name", "uid", "resourceVersion"];
        let identity = identity.map(|key| text_of(&sent["metadata"][key]));
        let is_typed = sent.get("apiVersion").is_some() && sent.get("kind").is_some();
        if is_watched && (!is_typed || sent["kind"] == "PartialObjectMetadata") {
            (json["apiVersion"], json["kind"]) = (json!(API_VERSION), json!(KIND));
        }
        let [namespace, name, ..] = &identity;
        let is_usable = (is_typed || is_watched) && !name.is_empty() && !namespace.contains('/');
        is_usable.then_some(Self { json: Some(json), identity, managed_fields })
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
