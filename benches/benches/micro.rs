//! Criterion benchmarks of the hot paths: `cargo xtask bench micro`.

// Private to their crates, and included so that they can stay so.
#[allow(dead_code, unused_imports, reason = "its tests and its other methods are not run here")]
#[path = "../../crates/hearken-watch/src/wire/lines.rs"]
mod lines;
#[allow(dead_code, unused_imports, reason = "its tests and its other methods are not run here")]
#[path = "../../crates/hearken-engine/src/model/wait.rs"]
mod model;
#[allow(dead_code, unused_imports, reason = "its tests and its other methods are not run here")]
#[path = "../../crates/hearken-engine/src/schedule/queue.rs"]
mod queue;

use std::{hint::black_box, iter};

use anyhow::Result;
use criterion::{Criterion, Throughput};
use hearken_registry::diff;
use hearken_tests::Widget;
use hearken_watch::RawObject;
use jiff::Timestamp;
use model::Class;
use queue::Queue;
use serde_json::{Map, Value, json};

/// `model` names it, and the queue does not use it.
type KindId = ();

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    splitting(&mut criterion);
    decoding(&mut criterion)?;
    diffing(&mut criterion);
    queueing(&mut criterion);
    criterion.final_summary();
    Ok(())
}

/// A handled Widget, as the server sends it.
fn widget() -> Value {
    let entries = |prefix: &str, value: Value| -> Map<_, _> {
        (0..20).map(|index| (format!("{prefix}key-{index:02}"), value.clone())).collect()
    };
    json!({
        "apiVersion": "lab.example.com/v1",
        "kind": "Widget",
        "metadata": {
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "finalizers": ["lab.example.com/finalizer"],
            "generation": 1,
            "managedFields": [{
                "apiVersion": "lab.example.com/v1",
                "fieldsType": "FieldsV1",
                "fieldsV1": { "f:spec": { "f:payload": entries("f:", json!({})), "f:size": {} } },
                "manager": "kubectl",
                "operation": "Update",
                "time": "2026-01-01T00:00:00Z",
            }],
            "name": "w-000001",
            "namespace": "default",
            "resourceVersion": "123456",
            "uid": "0b1f5c1e-6f0a-4a53-9d0e-3c2a7d1e8f44",
        },
        "spec": { "payload": entries("", json!("x".repeat(40))), "size": 1 },
        "status": { "size": 1 },
    })
}

fn splitting(criterion: &mut Criterion) {
    let body = format!("{}\n", json!({ "type": "MODIFIED", "object": widget() })).repeat(1000);
    let mut group = criterion.benchmark_group("lines");
    group.throughput(Throughput::Bytes(body.len() as u64));
    for size in [1024, 16 * 1024] {
        group.bench_function(format!("chunks of {size}"), |bencher| {
            bencher.iter(|| {
                let mut lines = lines::Lines::new(usize::MAX);
                body.as_bytes().chunks(size).try_for_each(|chunk| {
                    lines.feed(chunk, |line| {
                        black_box(line);
                    })
                })
            });
        });
    }
    group.finish();
}

fn decoding(criterion: &mut Criterion) -> Result<()> {
    let json = serde_json::to_vec(&widget())?;
    let raw = RawObject::from_json(&json)?;
    // A failure would be timed like any other outcome.
    raw.decode::<Widget>()?;
    let mut group = criterion.benchmark_group("decode");
    group.bench_function("wire to compact", |b| b.iter(|| RawObject::from_json(black_box(&json))));
    group.bench_function("compact to typed", |b| b.iter(|| black_box(&raw).decode::<Widget>()));
    group.bench_function("compact to value", |b| b.iter(|| black_box(&raw).decode::<Value>()));
    group.bench_function("wire to typed, by serde_json", |bencher| {
        bencher.iter(|| serde_json::from_slice::<Widget>(black_box(&json)));
    });
    group.finish();
    Ok(())
}

fn diffing(criterion: &mut Criterion) {
    let (old, mut edited) = (widget(), widget());
    edited["spec"]["payload"]["key-19"] = json!("y");
    let mut group = criterion.benchmark_group("diff");
    for (name, new) in [("unchanged", widget()), ("one entry", edited)] {
        group.bench_function(name, |b| b.iter(|| diff(black_box(Some(&old)), Some(&new))));
    }
    group.finish();
}

fn queueing(criterion: &mut Criterion) {
    const KEYS: usize = 20_000;
    let now = Timestamp::UNIX_EPOCH;
    let drain = |mut queue: Queue| iter::from_fn(|| queue.pop(now)).count();
    let mut group = criterion.benchmark_group("queue");
    group.throughput(Throughput::Elements(KEYS as u64));
    group.bench_function("push, promote and pop", |bencher| {
        bencher.iter(|| {
            let mut queue = Queue::default();
            (0..KEYS).for_each(|key| queue.push(key, Class::Backlog, now));
            (0..KEYS).step_by(10).for_each(|key| queue.push(key, Class::Fresh, now));
            drain(queue)
        });
    });
    group.bench_function("set alarms and pop", |bencher| {
        bencher.iter(|| {
            let mut queue = Queue::default();
            (0..KEYS).for_each(|key| queue.set_alarm(key, now));
            drain(queue)
        });
    });
    group.finish();
}
