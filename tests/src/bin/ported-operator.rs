//! The port of `tests/kopf/widgets.py`, with the same ids, output and environment variables.

use std::{env, io::Write as _, process::ExitCode, sync::Arc, time::Duration};

use hearken::{
    Context, Create, Delete, Error, Field, Kopf, KopfPlace, Match, Operator, Result, Resume, Update,
};
use hearken_tests::Widget;
use serde_json::{Value, json};

const LONG_ID: &str = "a_handler_with_a_name_that_is_much_too_long_for_an_annotation";

#[tokio::main]
async fn main() -> ExitCode {
    let kopf = if env::var_os("ADOPT").is_some() { Kopf::adopt() } else { Kopf::compatible() };
    let kopf = match env::var("STORAGE").as_deref() {
        Ok("prefix") => kopf
            .finalizer("example.com/widgets")
            .prefix("kopf.a-rather-long-operator-name.example.com")
            .ignoring("spec.ignored"),
        Ok("status") => kopf.progress_in(KopfPlace::Status).diff_base_in(KopfPlace::Status),
        _ => kopf,
    };
    Operator::new("lab.example.com")
        .kopf(kopf)
        .on(Create::<Widget>::new("created", created))
        .on(Update::<Widget>::new("updated", updated))
        .on(Create::<Widget>::new("second", fallible).label("second", Match::PRESENT))
        .on(Update::<Widget>::new("second", fallible).label("second", Match::PRESENT))
        .on(Create::<Widget>::new("stepped", stepped).label("steps", Match::PRESENT))
        .on(Field::<Widget>::new(LONG_ID, "spec.colour", painted))
        .on(Field::<Widget>::new("phased", "status.phase", plain))
        .on(Delete::<Widget>::new("deleted", plain))
        .on(Delete::<Widget>::new("released", fallible))
        .on(Resume::<Widget>::new("resumed", plain))
        .main()
        .await
}

fn announce(handler: &str, cx: &Context) -> Result<()> {
    let spec = |value: Value| value.get("spec").cloned().unwrap_or(value);
    let line = json!({
        "handler": handler,
        "id": cx.id(),
        "cause": cx.cause().as_str(),
        "name": cx.raw()["metadata"]["name"],
        "retry": cx.failures(),
        "old": cx.old::<Value>()?.known().map(spec),
        "new": cx.current::<Value>()?.map(spec),
    });
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

fn fail_if_stuck(cx: &Context) -> Result<()> {
    if env::var_os("STUCK").is_some() && cx.raw()["metadata"]["labels"]["stuck"].is_string() {
        return Err(Error::retry_after(Duration::from_secs(3), "stuck"));
    }
    Ok(())
}

async fn plain(_: Arc<Widget>, cx: Context) -> Result<()> {
    announce(cx.id(), &cx)
}

async fn fallible(_: Arc<Widget>, cx: Context) -> Result<()> {
    announce(cx.id(), &cx)?;
    fail_if_stuck(&cx)
}

async fn created(widget: Arc<Widget>, cx: Context) -> Result<()> {
    cx.status(json!({ "size": widget.spec.size }));
    announce("created", &cx)
}

async fn updated(widget: Arc<Widget>, cx: Context) -> Result<()> {
    cx.status(json!({ "size": widget.spec.size }));
    announce("updated", &cx)
}

async fn stepped(_: Arc<Widget>, cx: Context) -> Result<()> {
    let one = async { announce("stepped/one", &cx).map(|()| "from one".to_owned()) };
    let result: String = cx.step("one", one).await?;
    cx.status(json!({ "stepped/one": result }));
    cx.step("two", async { announce("stepped/two", &cx).and_then(|()| fail_if_stuck(&cx)) }).await
}

async fn painted(_: Arc<Widget>, cx: Context) -> Result<()> {
    cx.result(cx.current::<Value>()?);
    announce("painted", &cx)
}
