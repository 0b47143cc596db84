//! Whether each expected call was made, and only once.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use hearken_tests::Call;

/// How many calls came beyond one for each that is expected. A call that is missing is an error.
pub(crate) fn repeats<'a>(
    calls: &[Call],
    expected: impl Iterator<Item = (&'a str, String, i64)>,
) -> Result<f64> {
    let made: HashSet<_> =
        calls.iter().map(|call| (&*call.handler, &*call.name, call.size)).collect();
    let mut count = 0;
    for (handler, name, size) in expected {
        let found = made.contains(&(handler, &name, Some(size)));
        ensure!(found, "a call was lost: {handler} for {name:?} with size {size}");
        count += 1;
    }
    Ok((calls.len() - count) as f64)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_repeat_does_not_make_up_for_a_loss() {
        let call = |name: &str| Call {
            handler: "create".into(),
            kind: String::new(),
            namespace: String::new(),
            name: name.into(),
            size: Some(1),
            line: serde_json::Value::Null,
            at: Instant::now(),
        };
        let expected = || ["a", "b"].into_iter().map(|name| ("create", name.to_owned(), 1));
        assert_eq!(repeats(&["a", "b"].map(call), expected()).unwrap(), 0.0);
        assert_eq!(repeats(&["a", "b", "a"].map(call), expected()).unwrap(), 1.0);
        assert!(repeats(&["a", "a"].map(call), expected()).is_err());
    }
}
