//! One style's namespace: its replicas, their proxies, its writer, and the evidence about them.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    convert::Infallible,
    fs::File,
    io::{BufRead as _, BufReader},
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, bail};
use futures::TryStreamExt as _;
use hearken_testkit::{Balancer, Permission, ServiceAccount, Token, replace_file};
use jiff::Timestamp;
use kube::api::{DynamicObject, WatchEvent};

use super::{
    Soak, Style,
    check::{Finding, check},
    evidence::{Break, Evidence, How, Restore, Stored},
    writer::Writer,
};
use crate::{Lab, Launch, Process, Signal, Widgets, eventually, full_lists, with_logs};

pub(super) struct Site {
    pub(super) style: Style,
    pub(super) writer: Writer,
    pub(super) replicas: Vec<Replica>,
    pub(super) evidence: RefCell<Evidence>,
    /// The lists of all Widgets that the replicas have been given.
    pub(super) lists: Cell<usize>,
    widgets: Widgets,
    account: ServiceAccount,
    token: RefCell<Token>,
    token_file: PathBuf,
    /// The ids of all its processes so far.
    pids: RefCell<HashSet<u32>>,
    /// The trace file, and as much of its last line as has been written.
    trace: RefCell<(BufReader<File>, String)>,
}

pub(super) struct Replica {
    pub(super) balancer: Balancer,
    launch: Launch,
    process: RefCell<Rc<Process>>,
    log_read: Cell<usize>,
}

impl Replica {
    pub(super) fn process(&self) -> Rc<Process> {
        Rc::clone(&self.process.borrow())
    }
}

impl Site {
    pub(super) async fn start(lab: &Lab, soak: &Soak, style: Style) -> Result<Self> {
        let plane = lab.plane();
        let namespace = plane.namespace(style.as_str()).await?;
        let account = plane.service_account(&namespace, "operator").await?;
        account.grant(&namespace, [Permission::all()]).await?;
        let (token, dir) = (account.token().await?, plane.scratch_dir()?);
        let (token_file, trace) = (dir.join("token"), dir.join("trace"));
        replace_file(&token_file, token.expose())?;
        File::create(&trace)?;

        // An observer never elects, so more of them would only be more of the same.
        let leases = soak.has_leases() && style != Style::Observe;
        let (mut replicas, mut newest) = (Vec::new(), 0);
        for _ in 0..if leases { soak.replicas } else { 1 } {
            let balancer = plane.balancer().await?;
            let kubeconfig = plane.kubeconfig().server(balancer.url()).token_file(&token_file);
            let launch =
                lab.operator().kubeconfig(kubeconfig).without_namespace().args(["-n", &namespace]);
            let launch = launch.args(["--style", style.as_str(), "--trace"]).arg(&trace);
            let launch = match leases {
                true => launch.arg("--shards").arg(soak.shards.to_string()),
                false => launch.standalone(),
            };
            let process = Rc::new(launch.spawn()?);
            newest = process.id();
            replicas.push(Replica {
                balancer,
                launch,
                process: process.into(),
                log_read: 0.into(),
            });
        }
        let widgets = Widgets::new(lab.client(), &namespace);
        Ok(Self {
            style,
            writer: Writer::new(widgets.clone(), soak.seed.wrapping_add(style as u64)),
            pids: RefCell::new(replicas.iter().map(|it| it.process().id()).collect()),
            replicas,
            evidence: Evidence { style, leases, newest, ..Evidence::default() }.into(),
            lists: 0.into(),
            widgets,
            account,
            token: token.into(),
            token_file,
            trace: (BufReader::new(File::open(trace)?), String::new()).into(),
        })
    }

    pub(super) fn replica(&self, dice: u8) -> &Replica {
        &self.replicas[usize::from(dice) % self.replicas.len()]
    }

    pub(super) fn token(&self) -> Token {
        self.token.borrow().clone()
    }

    pub(super) async fn issue_token(&self) -> Result<()> {
        let token = self.account.token().await?;
        replace_file(&self.token_file, token.expose())?;
        self.token.replace(token);
        Ok(())
    }

    pub(super) async fn kill(&self, replica: &Replica) -> Result<()> {
        let old = replica.process();
        old.signal(Signal::KILL)?;
        let kill = Break { pid: old.id(), at: Timestamp::now(), how: How::Killed };
        self.evidence.borrow_mut().breaks.push(kill);
        old.exited().await?;
        self.succeed(replica, old, self.spawn(replica)?).await
    }

    /// As a Deployment does it: the old one stops once the new one is ready.
    pub(super) async fn replace(&self, replica: &Replica) -> Result<()> {
        let (old, new) = (replica.process(), self.spawn(replica)?);
        new.ready().await?;
        old.stop().await?;
        self.succeed(replica, old, new).await
    }

    /// The trace knows a process by its id, and a busy machine soon gives an id out again.
    fn spawn(&self, replica: &Replica) -> Result<Process> {
        loop {
            let process = replica.launch.spawn()?;
            if self.pids.borrow_mut().insert(process.id()) {
                return Ok(process);
            }
        }
    }

    async fn succeed(&self, replica: &Replica, old: Rc<Process>, new: Process) -> Result<()> {
        self.read_log(replica)?;
        self.evidence.borrow_mut().newest = new.id();
        replica.process.replace(new.into());
        replica.log_read.set(0);
        // The last words of a hundred processes would bury a failure's own.
        with_logs(async move {
            drop(old);
            Ok(())
        })
        .await
    }

    /// The witness: notes every version of every Widget, with a plain watch that passes no proxy.
    pub(super) async fn witness(&self) -> Infallible {
        loop {
            // It fails when the server is down. What it misses then, the next list makes up for.
            let _ = self.follow().await;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn follow(&self) -> Result<()> {
        let note = |object: &DynamicObject, gone: bool| {
            let mut stored = Stored::read(object, self.style);
            stored.cleaned |= gone;
            self.evidence.borrow_mut().history.push(stored);
        };
        let list = self.widgets.api().list(&Default::default()).await?;
        list.iter().for_each(|object| note(object, false));
        let from = list.metadata.resource_version.unwrap_or_default();
        let mut events = Box::pin(self.widgets.api().watch(&Default::default(), &from).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => note(&object, false),
                WatchEvent::Deleted(object) => note(&object, true),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(_) => break,
            }
        }
        Ok(())
    }

    async fn objects(&self) -> Result<Vec<Stored>> {
        // The first tries after a restart may meet connections that died with the server.
        let list = || async { Ok(self.widgets.api().list(&Default::default()).await.ok()) };
        let list = eventually("the Widgets can be listed", list).await?;
        Ok(list.iter().map(|object| Stored::read(object, self.style)).collect())
    }

    /// Notes what a restore has left. The operators must still be shut out.
    pub(super) async fn note_restore(&self, at: Timestamp) -> Result<()> {
        let objects = self.objects().await?;
        let mut evidence = self.evidence.borrow_mut();
        evidence.history.extend(objects.iter().cloned());
        evidence.restores.push(Restore { at, objects });
        Ok(())
    }

    /// What is wrong, or not yet right.
    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let objects = self.objects().await?;
        let (reader, line) = &mut *self.trace.borrow_mut();
        while reader.read_line(line)? > 0 && line.ends_with('\n') {
            self.evidence.borrow_mut().trace(&std::mem::take(line))?;
        }
        let lists = full_lists().resource("widgets");
        for replica in &self.replicas {
            if let Some(status) = replica.process().status()? {
                bail!("the {} operator ended with {status}", self.style.as_str());
            }
            self.read_log(replica)?;
            let mut requests = replica.balancer.take_requests();
            requests.retain(|request| lists.matches(request) && request.status() == Some(200));
            self.lists.update(|count| count + requests.len());
        }
        Ok(check(&self.evidence.borrow(), &objects))
    }

    /// Only the replica itself knows when its clock ended a Lease.
    fn read_log(&self, replica: &Replica) -> Result<()> {
        let process = replica.process();
        let log = process.log();
        for line in &log[replica.log_read.replace(log.len())..] {
            if line.contains("cancelled work") {
                let at = line.split(' ').next().unwrap_or_default().parse()?;
                let loss = Break { pid: process.id(), at, how: How::LostLease };
                self.evidence.borrow_mut().breaks.push(loss);
            }
        }
        Ok(())
    }
}
