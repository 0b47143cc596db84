use super::*;
use crate::{parse, reserved::KEYS};

fn nest(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[test]
fn any_value_can_be_skipped() {
    let reserved = KEYS.map(|key| format!(r#"{{"{key}":"x"}}"#));
    let odd = [&nest(100_000), "1e999", r#"{"\ud800":"\udc00"}"#, r#"{"a":"\u0000","a":2}"#];
    for value in odd.into_iter().chain(reserved.iter().map(String::as_str)) {
        assert_eq!(elements(&format!(" [ {value} ,\n1] ")).unwrap(), [value, "1"]);
        let object = format!(r#"{{"a":0, "\u0061" : {value},"\ud800":1}}"#);
        assert_eq!(members(&object).unwrap()["a"], value);
    }
}

#[test]
fn a_fault_is_given_by_its_column() {
    for (text, column) in [
        ("", 1),
        ("[]", 1),
        ("{1:2}", 2),
        (r#"{"a" 1}"#, 6),
        (r#"{"a":1x}"#, 6),
        (r#"{"a":[1,]}"#, 6),
        (r#"{"a":1"#, 7),
        (r#"{"a":1,}"#, 8),
        ("{} é", 4),
    ] {
        assert_eq!(members(text).unwrap_err().column(), column, "{text}");
    }
}

#[test]
fn a_part_is_accepted_only_if_the_whole_would_parse() {
    for (value, parses) in [(&*nest(126), true), (&nest(127), false), (r#""\ud800""#, false)] {
        let text = format!("[{value}]");
        assert_eq!(parse(&text).is_ok(), parses);
        let checked = Reader::whole(&text, |json| json.array(|item| item.check().map(drop)));
        let built = Reader::whole(&text, |json| json.array(|item| item.parse().map(drop)));
        assert_eq!((checked.is_ok(), built.is_ok()), (parses, parses), "{value}");
    }
}

#[test]
fn text_is_canonical_only_if_printing_gives_it_back() {
    let is_canonical = |text| Reader::whole(text, Reader::check).unwrap().is_canonical;
    for text in ["null", "-10", "[]", r#"{"":{},"a":[true,false,"é"],"b":0}"#] {
        assert!(is_canonical(text), "{text}");
    }
    for text in ["1e2", "[ ]", r#""\/""#, r#"{"b":1,"a":1}"#, r#"{"a":1,"a":1}"#, r#"{"\/":1}"#] {
        assert!(!is_canonical(text), "{text}");
    }
}
