//! What happens in a run. Fixed scenarios and random ones have the same words.

use crate::{Child, Kind, Operator};

/// An operator, and what it goes through. A run ends by settling.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// Decides the latencies, the jitter, and which requests a fault strikes.
    pub seed: u64,
    /// The operator.
    pub operator: Operator,
    /// The script. No process runs at its start.
    pub steps: Vec<Step>,
}

/// One line of a script. Times are in milliseconds, and replicas are numbered from 0. A step that
/// does not apply, such as an edit of a Widget that is not there, does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A user does something to the Widget with this name: `a`, `b` or `c`.
    User(&'static str, Action),
    /// A user creates Secret 0 or 1, or changes its value. Secret 1 is in another namespace.
    WriteSecret(u8),
    /// A user deletes that Secret.
    DeleteSecret(u8),
    /// A user creates input 0, 1 or 2, or changes it, and puts it in group 0, 1 or none.
    WriteInput(u8, Option<u8>),
    /// A user deletes that input.
    DeleteInput(u8),
    /// A user does something to a child of the Widget with this name.
    Touch(&'static str, Child, Touch),
    /// Starts a replica, once its last process has ended.
    Start(usize),
    /// The same for one that takes over from the others, which must elect.
    TakeOver(usize),
    /// Asks a replica to shut down, and goes on meanwhile.
    Stop(usize),
    /// Kills a replica.
    Crash(usize),
    /// A fault strikes all replicas for this long, while the script goes on.
    Fault(Fault, u64),
    /// The same for one replica.
    FaultAt(usize, Fault, u64),
    /// The server forgets its history, so a watch that is behind gets a 410.
    Compact,
    /// Time passes.
    Sleep(u64),
    /// Waits until nothing more is owed and nothing moves, and checks what the operator reports.
    /// If no replica is running, it starts one.
    Settle,
    /// Settles, and then checks that nothing moves for this long.
    Idle(u64),
}

/// What a user can do to a Widget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Creates it with this size, with the label, and referring to Secret 0.
    Create(i64),
    /// Creates it without the label.
    CreateUnlabelled(i64),
    /// Sets `spec.size`.
    Resize(i64),
    /// Makes it refer to this Secret.
    Refer(u8),
    /// Adds or removes the label.
    Label(bool),
    /// Sets `status.approved`.
    Approve(bool),
    /// Adds or removes the pause annotation.
    Pause(bool),
    /// Gives the retry annotation a new value.
    Retry,
    /// Adds or removes another party's finalizer.
    Hold(bool),
    /// Sends its name to the reconcilers' `woken_by` streams, in every process.
    Wake,
    /// Deletes it.
    Delete,
    /// Keeps a copy, as `kubectl get -o yaml` does.
    Save,
    /// Creates it from the saved copy.
    ApplySaved,
    /// The same, marked as restored from a backup.
    Restore,
    /// Puts back the saved spec and state annotation, as `kubectl rollout undo` does.
    Undo,
}

/// What a user can do to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    /// Changes the field that the operator applies.
    Drift,
    /// Removes that field.
    Unset,
    /// Applies that field too, with the value that it has.
    Share,
    /// Changes a field that is not the operator's.
    Annotate,
    /// Says that it is ready for the size that it has now, or that it is not.
    Ready(bool),
    /// Keeps its data, and drops the marks and the owner reference, as `kubectl replace` does.
    Replace,
    /// Adds or removes another party's finalizer.
    Hold(bool),
    /// Deletes it.
    Delete,
    /// Deletes it, and creates an object of its name that has no owner.
    Supplant,
    /// The same, and that object has another controller.
    SupplantControlled,
}

/// What can go wrong for a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Half of the writes land, and their reply is lost.
    LostReplies,
    /// Half of the requests get a 429 or a 5xx.
    Errors,
    /// Every write gets a 503.
    WritesFail,
    /// Admission denies every write to a Widget.
    Refusals,
    /// Requests take up to a second each way.
    Latency,
    /// Watches of this kind hold their events back. With [`Step::Compact`], the events are merged.
    Delay(Kind),
    /// The watches that are open now never send anything again.
    Silence,
    /// Open watches break, and no request gets through.
    Cut,
    /// Open watches of Widgets break, and new ones get a 503.
    Deaf,
    /// Every `when` closure panics.
    FiltersPanic,
}
