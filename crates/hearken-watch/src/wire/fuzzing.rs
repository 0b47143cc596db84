//! The parsers' entry points for the fuzz targets.

use kube_core::{ApiResource, GroupVersionKind};

use super::{lines::Lines, parse};
use crate::{RawObject, compact::Compactor, cursor::Frame};

/// The `apiVersion` of the objects that are watched.
pub const API_VERSION: &str = "v1";
/// Their kind.
pub const KIND: &str = "Pod";

/// What one line of a watch says.
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of the protocol")]
pub enum Line {
    Changed { object: RawObject, deleted: bool },
    Bookmark { version: String },
    Failed,
}

/// What one page of a list says.
#[expect(missing_docs, reason = "the names are those of the protocol")]
pub struct Page {
    pub objects: Vec<RawObject>,
    pub version: String,
    pub token: String,
}

/// Reads each complete line of a body that arrives in these chunks.
pub fn lines<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Line> {
    let (mut lines, mut compactor, mut read) = (Lines::new(usize::MAX), compactor(), Vec::new());
    for chunk in chunks {
        _ = lines.feed(chunk, |line| {
            read.push(match parse::frame(line, &mut compactor) {
                Frame::Applied(object) => Line::Changed { object, deleted: false },
                Frame::Deleted(object) => Line::Changed { object, deleted: true },
                Frame::Bookmark { version, .. } => Line::Bookmark { version },
                Frame::Failed(_) => Line::Failed,
            });
        });
    }
    read
}

/// Reads a page, unless it is malformed.
pub fn page(body: &[u8]) -> Option<Page> {
    let page = parse::page(body, &mut compactor()).ok()?;
    Some(Page { objects: page.objects, version: page.version, token: page.token })
}

fn compactor() -> Compactor {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", API_VERSION, KIND));
    Compactor::new(&resource).keep_managed_fields(true)
}
