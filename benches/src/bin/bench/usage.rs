//! What a process has used, from `/proc`.

use std::{collections::HashMap, ffi::OsString, fs, time::Duration};

use anyhow::{Context as _, Result};
use hearken_testkit::ControlPlane;
use hearken_tests::Process;

/// `USER_HZ` is fixed by the kernel's interface.
const TICK: Duration = Duration::from_millis(10);

/// Long enough to tell from ticks whether a process is at work.
pub(crate) const GLANCE: Duration = Duration::from_millis(300);

/// User and system time so far, of all its threads, living or not.
pub(crate) fn cpu(pid: u32) -> Result<Duration> {
    cpu_in(&read(pid, "stat")?).context("cannot understand /proc/*/stat")
}

/// The CPU time of the two servers.
#[derive(Clone, Copy)]
pub(crate) struct Servers {
    pub(crate) apiserver: Duration,
    pub(crate) etcd: Duration,
}

impl Servers {
    pub(crate) async fn read(plane: &ControlPlane) -> Result<Self> {
        Ok(Self {
            apiserver: cpu(plane.apiserver_pid().await.context("the API server is stopped")?)?,
            etcd: cpu(plane.etcd_pid().await.context("etcd is stopped")?)?,
        })
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self { apiserver: self.apiserver - earlier.apiserver, etcd: self.etcd - earlier.etcd }
    }

    pub(crate) fn sum(self) -> Duration {
        self.apiserver + self.etcd
    }

    /// Whether this is more than their own housekeeping takes in a [`GLANCE`].
    pub(crate) fn is_busy(self) -> bool {
        self.sum() > GLANCE / 3
    }
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// The program's name comes second, in parentheses, and may hold anything.
fn cpu_in(stat: &str) -> Option<Duration> {
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(TICK * times.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

/// Its peak resident set, in MiB.
pub(crate) fn peak(process: &Process) -> Result<f64> {
    mebibytes(&read(process.id(), "status")?, "VmHWM")
}

pub(crate) fn mebibytes(text: &str, name: &str) -> Result<f64> {
    let kibibytes = field(text, name).and_then(|value| value.strip_suffix(" kB"));
    Ok(kibibytes.with_context(|| format!("/proc gives no {name}"))?.parse::<f64>()? / 1024.0)
}

pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// Each living thread's time in nanoseconds, for spans in which ticks are too coarse.
#[derive(Default)]
pub(crate) struct Threads(HashMap<OsString, u64>);

impl Threads {
    pub(crate) fn read(process: &Process) -> Result<Self> {
        let mut times = HashMap::new();
        for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
            let thread = thread?;
            // A thread may end at any moment.
            if let Ok(text) = fs::read_to_string(thread.path().join("schedstat")) {
                times.insert(thread.file_name(), text.split(' ').next().unwrap_or("").parse()?);
            }
        }
        anyhow::ensure!(!times.is_empty(), "this kernel keeps no /proc/*/schedstat");
        Ok(Self(times))
    }

    pub(crate) fn since(&self, earlier: &Self) -> Duration {
        let spent = |(id, now): (_, &u64)| now.saturating_sub(*earlier.0.get(id).unwrap_or(&0));
        Duration::from_nanos(self.0.iter().map(spent).sum())
    }
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proc_is_read_in_the_right_units() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 900 0 3 0 150 25 999 999 20 0 3 0";
        assert_eq!(cpu_in(stat), Some(Duration::from_millis(1750)));
        assert_eq!(mebibytes("VmPeak:\t9 kB\nVmHWM:\t  3584 kB\n", "VmHWM").unwrap(), 3.5);
        let threads = |times: [(&str, u64); 2]| Threads(times.map(|(id, t)| (id.into(), t)).into());
        let (before, after) = (threads([("1", 10), ("2", 500)]), threads([("1", 14), ("3", 2)]));
        assert_eq!(after.since(&before), Duration::from_nanos(6));
    }
}
