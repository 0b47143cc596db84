//! The reference operator, on Hearken's public API and default settings.
//!
//! It prints one JSON line on standard output as each handler call starts.

mod children;
mod journal;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::{Parser, ValueEnum};
use hearken::{
    Action, Context, Create, Delete, Error, Kopf, Match, Operator, Reconcile, Registry, Result,
    Resume, Update, Watchable,
};
use hearken_tests::{Widget, loopback_webhooks, v2, widget_crd, widget_versions};
use journal::{Journal, Subject, announce, announced};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

/// Copies each Widget's spec.size to its status.size.
#[derive(Parser)]
struct Cli {
    /// How Widgets are handled
    #[arg(long, default_value = "handlers", global = true)]
    style: Style,
    /// Where the handlers style keeps its state
    #[arg(long, default_value = "annotation", global = true)]
    state: State,
    /// Also handle Secrets that have the label `findme`
    #[arg(long, global = true)]
    secrets: bool,
    /// Keep state as a kopf operator with default settings does
    #[arg(long, global = true)]
    kopf: bool,
    /// Handle Widgets as v2, in which spec.size is spec.replicas, and convert v1
    #[arg(long, global = true)]
    two_versions: bool,
    /// Serve the conversion webhook at https://127.0.0.1:PORT, in place of behind a Service
    #[arg(long, value_name = "PORT", global = true)]
    webhook_port: Option<u16>,
    /// Append a JSON line to FILE at the start and the end of each call
    #[arg(long, value_name = "FILE", global = true)]
    trace: Option<PathBuf>,
    #[command(flatten)]
    hearken: hearken::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Style {
    Handlers,
    Reconcile,
    Observe,
    Children,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum State {
    Annotation,
    Status,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.two_versions && cli.style != Style::Handlers {
        eprintln!("error: --two-versions is only for --style handlers");
        return ExitCode::FAILURE;
    }
    let journal = match Journal::open(cli.trace.as_deref()) {
        Ok(journal) => journal,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
    };
    #[expect(clippy::expect_used, reason = "the definition is a constant")]
    let crd = serde_json::from_value(widget_crd()).expect("the Widget CRD is well formed");
    let mut operator = Operator::new("lab.example.com").crd_definition(crd).state(journal);
    operator = match cli.style {
        Style::Handlers if cli.two_versions => {
            operator.versions(widget_versions()).on(handlers::<v2::Widget>())
        }
        Style::Handlers => operator.on(handlers::<Widget>()),
        Style::Reconcile => operator
            .on(Reconcile::new("reconciled", reconcile).cleanup(announced::<Widget>("delete"))),
        Style::Observe => operator.on(observers()).read_only(),
        Style::Children => operator.on(children::reconciler()),
    };
    if let Some(port) = cli.webhook_port.filter(|_| cli.two_versions) {
        operator = operator.webhooks(loopback_webhooks(port));
    }
    if cli.state == State::Status {
        operator = operator.state_in_status::<Widget>();
    }
    if cli.kopf {
        operator = operator.kopf(Kopf::compatible());
    }
    if cli.secrets {
        operator = operator.on(secrets(cli.style));
    }
    operator.main_with(cli.hearken).await
}

/// A Widget of either version.
trait AnyWidget: Subject + Watchable {
    fn size(&self) -> i64;
    fn behave(&self) -> Option<&str>;
}

impl AnyWidget for Widget {
    fn size(&self) -> i64 {
        self.spec.size
    }

    fn behave(&self) -> Option<&str> {
        self.spec.behave.as_deref()
    }
}

impl AnyWidget for v2::Widget {
    fn size(&self) -> i64 {
        self.spec.replicas
    }

    fn behave(&self) -> Option<&str> {
        self.spec.behave.as_deref()
    }
}

fn handlers<W: AnyWidget>() -> Registry {
    Registry::new()
        .on(Create::<W>::new("created", |widget, cx| copy_size("create", widget, cx)))
        .on(Update::<W>::new("updated", |widget, cx| copy_size("update", widget, cx)))
        .on(Delete::<W>::new("deleted", announced("delete")))
        .on(Resume::<W>::new("resumed", announced("resume")))
        .on(Create::<W>::new("second", second).label("second", Match::PRESENT))
        .on(Update::<W>::new("second", second).label("second", Match::PRESENT))
}

fn observers() -> Registry {
    Registry::new()
        .on(Create::<Widget>::new("created", announced("create")))
        .on(Update::<Widget>::new("updated", announced("update")))
        .on(Delete::<Widget>::new("deleted", announced("delete")))
}

fn secrets(style: Style) -> Registry {
    let registry = Registry::new()
        .on(Create::<Secret>::new("created", announced("create")).label("findme", Match::PRESENT))
        .on(Update::<Secret>::new("updated", announced("update")).label("findme", Match::PRESENT))
        .on(Delete::<Secret>::new("deleted", announced("delete")).label("findme", Match::PRESENT));
    if style == Style::Observe {
        return registry;
    }
    registry
        .on(Resume::<Secret>::new("resumed", announced("resume")).label("findme", Match::PRESENT))
}

async fn copy_size<W: AnyWidget>(handler: &'static str, widget: Arc<W>, cx: Context) -> Result<()> {
    let call = announce(handler, widget.clone(), &cx)?;
    match widget.behave() {
        #[expect(clippy::panic, reason = "the Widget asks for it")]
        Some("panic") => panic!("this Widget asks for a panic"),
        Some("hang") => std::future::pending().await,
        Some("slow") => tokio::time::sleep(Duration::from_secs(2)).await,
        _ => {}
    }
    cx.status(json!({ "size": widget.size() }));
    call.succeed()
}

async fn second<W: AnyWidget>(widget: Arc<W>, cx: Context) -> Result<()> {
    let call = announce("second", widget.clone(), &cx)?;
    if widget.behave() == Some("retry") {
        return Err(Error::retry_after(Duration::from_secs(1), "this Widget asks for a retry"));
    }
    call.succeed()
}

async fn reconcile(widget: Arc<Widget>, cx: Context) -> Result<Action> {
    match widget.status.as_ref().and_then(|status| status.size) {
        None => copy_size("create", widget, cx).await?,
        Some(size) if size != widget.spec.size => copy_size("update", widget, cx).await?,
        Some(_) => {}
    }
    Ok(Action::await_change())
}
