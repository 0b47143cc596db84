//! Reads watch lines and list pages. Each object is compacted as the parser passes over it.

use hearken_json::{Malformed, Reader};
use kube_core::Status;
use serde::Deserialize;

use crate::{
    RawObject, TroubleKind,
    compact::{Compactor, Scanned},
    cursor::{Frame, Page},
    failure::Failure,
};

pub(super) fn frame(line: &[u8], compactor: &mut Compactor) -> Frame {
    let line = hearken_json::text(line);
    let (mut kind, mut object) = (None, None);
    let read = Reader::whole(&line, |event| {
        event.object(|key, value| {
            match &*key.name {
                "type" => kind = hearken_json::string(value.skip()?),
                "object" => object = Some(compactor.scan(value)?),
                _ => _ = value.skip()?,
            }
            Ok(())
        })
    });
    if let Err(fault) = read {
        return Frame::Failed(malformed(fault));
    }
    let bookmark = |object: Scanned<'_>, ends_list| Frame::Bookmark {
        version: object.metadata.version.into_owned(),
        ends_list,
    };
    match (kind.as_deref(), object) {
        (Some(kind @ ("ADDED" | "MODIFIED" | "DELETED")), Some(object)) => {
            match identified(compactor, &object) {
                Some(object) if kind == "DELETED" => Frame::Deleted(object),
                Some(object) => Frame::Applied(object),
                None => bookmark(object, false),
            }
        }
        (Some("BOOKMARK"), Some(object)) => bookmark(object, compactor.ends_list()),
        _ => Frame::Failed(error(&line)),
    }
}

/// Reads an `ERROR` event, or the bare `Status` that a server may write in its place.
fn error(line: &str) -> Failure {
    #[derive(Deserialize)]
    struct Wrapped {
        object: Status,
    }
    let wrapped = hearken_json::from_str(line).map(|Wrapped { object }| object);
    match wrapped.or_else(|_| hearken_json::from_str(line)) {
        Ok(status) if status.code != 0 || status.is_failure() => Failure::from_status(&status),
        _ => malformed("a line is not a watch event"),
    }
}

pub(super) fn page(body: &[u8], compactor: &mut Compactor) -> Result<Page, Failure> {
    #[derive(Deserialize)]
    struct Meta {
        #[serde(rename = "resourceVersion")]
        version: Option<String>,
        #[serde(rename = "continue")]
        token: Option<String>,
    }
    let body = hearken_json::text(body);
    let (mut meta, mut objects) = ("{}", None);
    let read = Reader::whole(&body, |list| {
        list.object(|key, value| {
            match &*key.name {
                "metadata" => meta = value.skip()?,
                "items" => objects = Some(items(value, compactor)?),
                _ => _ = value.skip()?,
            }
            Ok(())
        })
    });
    read.map_err(malformed)?;
    let Meta { version, token } = hearken_json::from_str(meta)
        .map_err(|_| malformed("its metadata is not that of a list"))?;
    Ok(Page {
        // Any other JSON, from a proxy say, must not pass for an empty list.
        objects: objects.ok_or_else(|| malformed("missing field `items`"))?,
        version: version.unwrap_or_default(),
        token: token.unwrap_or_default(),
    })
}

fn items(json: &mut Reader<'_>, compactor: &mut Compactor) -> Result<Vec<RawObject>, Malformed> {
    let mut objects = Vec::new();
    // Go writes an empty slice as `null`.
    if json.is_null() {
        return json.skip().map(|_| objects);
    }
    json.array(|item| {
        let object = compactor.scan(item)?;
        objects.extend(identified(compactor, &object));
        Ok(())
    })?;
    Ok(objects)
}

/// An object without a name cannot be tracked, and must not stop the others.
fn identified(compactor: &mut Compactor, object: &Scanned<'_>) -> Option<RawObject> {
    compactor.finish(object).inspect_err(|error| tracing::warn!("skipping an object: {error}")).ok()
}

fn malformed(reason: impl ToString) -> Failure {
    Failure::new(TroubleKind::Malformed, &reason.to_string())
}

#[cfg(test)]
#[path = "parse_tests.rs"]
mod tests;
