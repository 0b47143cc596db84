//! Counts the words of each Note.

use std::{process::ExitCode, sync::Arc};

use hearken::{Context, Create, Operator, Result};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Note", namespaced, status = "NoteStatus")]
struct NoteSpec {
    text: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct NoteStatus {
    words: usize,
}

#[tokio::main]
async fn main() -> ExitCode {
    Operator::new("notes.example.com").crd::<Note>().on(Create::new("count", count)).main().await
}

async fn count(note: Arc<Note>, cx: Context) -> Result<()> {
    cx.status(NoteStatus { words: note.spec.text.split_whitespace().count() });
    Ok(())
}
