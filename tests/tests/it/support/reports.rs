//! What an operator inside the test says about itself: its log, probes, metrics and explanations.

use std::{cell::RefCell, io, sync::Once};

use anyhow::{Context as _, ensure};
use hearken::Operator;
use hearken_tests::{Lab, Probes, Result, eventually, throughout, until};
use parking_lot::Mutex;

use super::{Journal, SOON, answers, event, with_probes};

thread_local! {
    /// Each test has a thread of its own, on which its operators run too.
    static LOG: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

/// A subscriber for each thread would lose lines, since tracing remembers for the whole process
/// that nobody listened to one.
struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Ok(Some(log)) = LOG.try_with(|log| log.borrow().clone()) {
            let line = String::from_utf8_lossy(line);
            eprint!("{line}");
            log.note(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Reports<'a> {
    lab: &'a Lab,
    pub(crate) probes: Probes,
    pub(crate) log: Journal,
}

/// Gives the operator probes and explanations, and keeps what this thread logs from now on.
pub(crate) fn with_reports(lab: &Lab, operator: Operator) -> Result<(Operator, Reports<'_>)> {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER
        .call_once(|| tracing_subscriber::fmt().with_ansi(false).with_writer(|| ThreadLog).init());
    let log = Journal::default();
    LOG.set(Some(log.clone()));
    let (operator, probes) = with_probes(operator.serve_explanations())?;
    Ok((operator, Reports { lab, probes, log }))
}

impl Reports<'_> {
    /// The log's lines so far that contain all of `words`.
    pub(crate) fn lines(&self, words: &[&str]) -> Vec<String> {
        let mut lines = self.log.lines();
        lines.retain(|line| words.iter().all(|word| line.contains(word)));
        lines
    }

    pub(crate) async fn logged(&self, words: &[&str]) -> Result<()> {
        until(format!("the log says {words:?}"), || !self.lines(words).is_empty()).await
    }

    /// How many objects are in this state now.
    pub(crate) async fn count(&self, state: &str) -> Result<Option<f64>> {
        let metrics = self.probes.metrics().await?;
        Ok(metrics.sum("hearken_object_states", &[&format!("state=\"{state}\"")]))
    }

    /// Waits until this many objects are in this state.
    pub(crate) async fn counted(&self, state: &str, objects: u32) -> Result<()> {
        let last = Mutex::new(None);
        let wait = eventually(format!("{objects} objects are in the state {state}"), || async {
            let count = self.count(state).await?;
            *last.lock() = count;
            Ok((count == Some(objects.into())).then_some(()))
        });
        wait.await.with_context(|| format!("the last count was {:?}", last.lock()))
    }

    /// Waits until the explanation of a Widget contains all of `words`, and returns it.
    pub(crate) async fn explained(&self, name: &str, words: &[&str]) -> Result<String> {
        let path = format!("/explain/widget/{}/{name}", self.lab.namespace());
        let last = Mutex::new(String::new());
        let wait = eventually(format!("{name} is explained with {words:?}"), || async {
            let page = self.probes.get(&path).await?.body;
            last.lock().clone_from(&page);
            Ok(words.iter().all(|word| page.contains(word)).then_some(page))
        });
        wait.await.with_context(|| format!("the last explanation was:\n{}", last.lock()))
    }

    /// Waits for all four signs of one Widget's trouble, none of which may be an alarm. `words`
    /// must be in the Event, the log and the explanation.
    pub(crate) async fn reported(
        &self,
        name: &str,
        (reason, state): (&str, &str),
        words: &[&str],
    ) -> Result<()> {
        event(self.lab, name, &[&[reason], words].concat()).await?;
        self.logged(words).await?;
        self.counted(state, 1).await?;
        self.explained(name, &[&["waits:"], words].concat()).await?;
        self.stays_ready().await
    }

    /// Waits until `/readyz` passes, and fails if that does not last.
    pub(crate) async fn stays_ready(&self) -> Result<()> {
        answers(self.probes, "/readyz", 200, "").await?;
        throughout(SOON * 10, || self.probes.expect("/readyz")).await
    }

    /// Fails if the log holds `text`.
    pub(crate) fn never_logged(&self, text: &str) -> Result<()> {
        let lines = self.lines(&[text]);
        ensure!(lines.is_empty(), "the log has {lines:?}");
        Ok(())
    }
}
